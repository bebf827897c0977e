"""The one place to which a run's warnings, retape's own errors and debug lines are reported.

Nothing is printed as it happens. The text may quote a value that proves to be a secret later in
the run, so whoever ends the run takes the messages, redacts them and shows them.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, NamedTuple

from retape import startup
from retape.cassettes.errors import RetapeError

_REMEMBERED = 1000
"""How many distinct texts are remembered, so that a repeated warning or error is shown once."""


class Notice(NamedTuple):
    level: Literal["debug", "warning", "error"]
    text: str


class Diagnostics:
    """Thread-safe. With RETAPE_DEBUG set in `environ`, debug lines and tracebacks are kept too."""

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self.debugging = is_debugging(environ or {})
        self.first_error = ""
        """What first went wrong in retape itself, not yet redacted. The run has then failed."""
        self._waiting: deque[Notice] = deque()
        self._seen: set[str] = set()
        self._lock = threading.Lock()
        self._started = time.monotonic()

    @property
    def warned(self) -> bool:
        """Whether there has been a warning or an error."""
        return bool(self._seen)

    def debug(self, text: str) -> None:
        if self.debugging:
            self._waiting.append(Notice("debug", f"{time.monotonic() - self._started:.3f}s {text}"))

    def warn(self, text: str) -> None:
        self._add(Notice("warning", text))

    def fail(self, what: str, error: BaseException) -> None:
        """Fails the run. `what` names the work that failed, as in "a call was not recorded"."""
        text = f"{what}: {describe(error)}"
        self.first_error = self.first_error or text
        if self._add(Notice("error", text)) and self.debugging:
            self._waiting.append(
                Notice("debug", "".join(startup.traceback.format_exception(error)))
            )

    @contextmanager
    def failing_on_error(self, what: str) -> Iterator[None]:
        """Reports an exception in the block with `fail`, and carries on after the block."""
        try:
            yield
        except Exception as error:
            self.fail(what, error)

    def start_thread(self, what: str, work: Callable[[], object]) -> None:
        """Runs `work` in the background. An exception there fails the run."""
        threading.Thread(target=self.failing_on_error(what)(work), daemon=True).start()

    def take(self, redact: Callable[[str], str]) -> list[Notice]:
        """The notices that have not been taken before, in order."""
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        return [Notice(level, redact(text)) for level, text in waiting]

    def _add(self, notice: Notice) -> bool:
        with self._lock:
            if notice.text in self._seen:
                return False
            if len(self._seen) >= _REMEMBERED:
                self._seen.clear()
            self._seen.add(notice.text)
            self._waiting.append(notice)
            return True


def is_debugging(environ: Mapping[str, str]) -> bool:
    return environ.get("RETAPE_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off")


def describe(error: BaseException) -> str:
    """What went wrong. An unforeseen exception's own text is left out: it may quote a secret."""
    if isinstance(error, RetapeError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    frames = startup.traceback.extract_tb(error.__traceback__)[-1:]
    place = "".join(f" in {os.path.basename(f.filename)}, line {f.lineno}" for f in frames)
    return (
        f"internal error: {type(error).__name__}{place}. "
        "Please report it; RETAPE_DEBUG=1 adds the traceback."
    )
