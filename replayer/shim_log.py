"""The file in which the shims inside the agent tell a run what they see.

Each line is one event: its kind and its fields, separated by tabs. A shim writes an event before
the agent can send anything that depends on it. A replay's agent waits for this module to load.
"""

import os
import threading
from contextlib import suppress

from retape.replayer.run_files import TEMP_FOLDERS


class ShimLog:
    """Thread-safe. The log has no events until its context is entered."""

    def __init__(self) -> None:
        self.path: str | None = None
        """None outside the context, or if no temporary folder is writable."""
        self._descriptor: int | None = None
        self._partial_line = b""
        self._events: dict[str, list[list[str]]] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> "ShimLog":
        for folder in TEMP_FOLDERS:
            path = f"{folder}/retape-log-{os.getpid()}-{os.urandom(6).hex()}"
            with suppress(OSError):
                self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
                self.path = path
                break
        return self

    def __exit__(self, *_: object) -> None:
        """Removes the file. The events that it held stay readable."""
        with self._lock:
            self._read()
            if self._descriptor is not None and self.path:
                os.close(self._descriptor)
                with suppress(OSError):
                    os.unlink(self.path)
            self._descriptor = self.path = None

    def events(self, kind: str, start: int = 0) -> list[list[str]]:
        """The fields of each event of this kind so far, less the first `start` events."""
        with self._lock:
            self._read()
            return self._events.get(kind, [])[start:]

    def _read(self) -> None:
        while self._descriptor is not None and (data := os.read(self._descriptor, 1 << 20)):
            *lines, self._partial_line = (self._partial_line + data).split(b"\n")
            for line in lines:
                kind, *fields = line.decode(errors="replace").split("\t")
                self._events.setdefault(kind, []).append(fields)
