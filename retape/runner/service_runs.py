"""The runs that `retape serve --record` has open, each with a cassette of its own."""

import gc
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

import attrs

from retape.cassettes.errors import file_errors
from retape.cassettes.files import unfinished
from retape.cassettes.files.writer import Writer
from retape.history import store
from retape.runner.recording import Recorded, Recording
from retape.runner.setup import Endpoint, Setup

_MAX_STEM_LENGTH = 60


@attrs.define(eq=False)
class _OpenRun:
    label: str
    recording: Recording
    began: float
    last_used: float
    open_calls: int = 0


class ServiceRuns:
    """Thread-safe. Runs end in the thread that calls `sweep`, so no call waits for one."""

    def __init__(
        self,
        setup: Setup,
        endpoint: Endpoint,
        ended: Callable[[Recorded], None],
        idle_s: float,
        roll_s: float | None = None,
    ) -> None:
        """Calls with no run label go to `setup.cassette`, unless `roll_s` is set.

        Every other run gets a cassette in a folder named after `setup.cassette`. Such a run ends
        after `idle_s` seconds without a call, or once it is `roll_s` seconds old.
        """
        assert setup.cassette
        self.begun = 0
        self._setup, self._endpoint, self._path = setup, endpoint, setup.cassette
        self._ended = ended
        self._idle_s, self._roll_s = idle_s, roll_s
        self._current: dict[str, _OpenRun] = {}
        self._unfinished: dict[Writer, _OpenRun] = {}
        self._names: set[str] = set()
        """The unfinished runs' file names, in lower case, as some file systems ignore case."""
        self._folder = self._path.with_suffix("")
        self._claim = unfinished.Claim(self._folder)
        self._lock = threading.Lock()

    def take(self, label: str) -> Writer:
        """Where to record a call that starts now. The run stays open until `release`."""
        now = time.monotonic()
        with self._lock:
            run = self._current.get(label)
            if run is None or self._is_due_to_roll(run, now):
                run = _OpenRun(label, self._begin(self._cassette_path(label)), now, now)
                self._current[label] = self._unfinished[run.recording.writer] = run
                self.begun += 1
            run.open_calls += 1
            return run.recording.writer

    def release(self, writer: Writer) -> None:
        with self._lock:
            run = self._unfinished[writer]
            run.open_calls -= 1
            run.last_used = time.monotonic()
        if error := writer.write_error:
            self._setup.diagnostics.warn(
                f"cannot write {writer.target}: {error.strerror}. Its latest calls wait in memory, "
                "and are lost unless they can be written when the run ends."
            )

    def sweep(self, everything: bool = False) -> None:
        """Ends the runs that are idle or due to roll over; with `everything`, all runs."""
        now = time.monotonic()
        with self._lock:
            over = [r for r in self._unfinished.values() if everything or self._is_over(r, now)]
            for run in over:
                if self._current.get(run.label) is run:
                    del self._current[run.label]
        if over:
            while over:
                self._end(over.pop(0))
            # A long run's objects form reference cycles that only a full collection frees.
            gc.collect()
        if everything:
            self._claim.release()

    def _begin(self, path: Path) -> Recording:
        if path == self._path:
            return Recording(self._setup, self._endpoint, path)
        # Open runs may be more than the process may have open files, so they keep none open.
        with file_errors("write", path):
            self._claim.take()
        recording = Recording(self._setup, self._endpoint, path)
        recording.writer.close_between_writes()
        self._names.add(path.name.lower())
        return recording

    def _end(self, run: _OpenRun) -> None:
        """Saves the run's cassette and trace. A failure is reported to the diagnostics."""
        writer = run.recording.writer
        with self._setup.diagnostics.failing_on_error(
            f"{writer.target} or its trace was not saved"
        ):
            self._ended(run.recording.finish(None))
        with self._lock:
            del self._unfinished[writer]
            self._names.discard(writer.target.name.lower())

    def _is_due_to_roll(self, run: _OpenRun, now: float) -> bool:
        return self._roll_s is not None and now - run.began >= self._roll_s

    def _is_over(self, run: _OpenRun, now: float) -> bool:
        if run.open_calls or run.recording.writer.target == self._path:
            return False
        return now - run.last_used >= self._idle_s or self._is_due_to_roll(run, now)

    def _cassette_path(self, label: str) -> Path:
        if not label and self._roll_s is None:
            return self._path
        path = self._folder / f"{_stem(label)}.jsonl"
        if not label or os.path.lexists(path) or path.name.lower() in self._names:
            return path.with_stem(f"{path.stem}.{store.new_id()}")
        return path


def _stem(label: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", label)[:_MAX_STEM_LENGTH].strip("-")
    if safe == label:
        return safe or "unlabelled"
    return f"{safe or 'run'}-{hashlib.sha256(label.encode(errors='replace')).hexdigest()[:8]}"
