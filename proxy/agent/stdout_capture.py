"""Keeps a copy of the agent's standard output while passing it on unchanged."""

import os
import select
import subprocess
import sys
import threading
import time
from contextlib import suppress

from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.limits import MIB, OUTPUT_BYTES, OUTPUT_MARGIN_BYTES
from retape.proxy.agent.process import shell_environ

_STDOUT = 1
_LINGER_S = 0.2
"""How long a helper of the agent, such as `tee`, may go on writing after the agent has ended."""


class StdoutCapture:
    """The agent gets a pipe even at a terminal, so that it prints the same there as in CI."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.is_cut = False
        """Whether the agent wrote more than `data` holds."""
        self._copied: threading.Event | None = None
        self._read_end, self.write_end = os.pipe()
        self._wake_read, self._wake_write = os.pipe()
        self._open = {self._read_end, self.write_end, self._wake_read, self._wake_write}

    def __enter__(self) -> "StdoutCapture":
        return self

    def __exit__(self, *_: object) -> None:
        self._close(self.write_end, self._wake_write)
        if self._copied is None:
            self._close(self._read_end, self._wake_read)

    def variables(self) -> dict[str, str]:
        """Some libraries wrap text to the terminal on stdin or stderr, unless its size is set."""
        pipe = str(os.fstat(self.write_end).st_ino)
        return {"COLUMNS": "80", "LINES": "24", "RETAPE_SHIM_STDOUT": pipe}

    def start(self, diagnostics: Diagnostics) -> None:
        """Call it once the agent has started."""
        self._close(self.write_end)
        self._copied = copied = threading.Event()
        diagnostics.start_thread("copying the agent's output", lambda: self._copy(copied))

    def finish(self) -> None:
        """Takes the rest of the output. Call it once the agent has ended."""
        self._close(self._wake_write)
        if self._copied:
            self._copied.wait()

    def _close(self, *descriptors: int) -> None:
        for descriptor in self._open.intersection(descriptors):
            self._open.remove(descriptor)
            os.close(descriptor)

    def _copy(self, copied: threading.Event) -> None:
        try:
            while self._wake_read not in _ready(self._read_end, self._wake_read):
                if not self._copy_once():
                    return
            # One read empties the pipe, so a slow reader of our own output loses nothing here.
            deadline = time.monotonic() + _LINGER_S
            while (left := deadline - time.monotonic()) > 0 and _ready(self._read_end, wait_s=left):
                if not self._copy_once():
                    return
            self._hand_over()
        finally:
            self._close(self._read_end, self._wake_read)
            copied.set()

    def _copy_once(self) -> bool:
        """False at the end of the output, or once nothing reads retape's own output."""
        data = self._read()
        try:
            _write(data)
        except OSError:
            # The pipe is closed next, so the agent's next write fails as it would without retape.
            if _ready(self._read_end, wait_s=0):
                self._read()
            return False
        return bool(data)

    def _read(self) -> bytes:
        data = os.read(self._read_end, MIB)
        room = OUTPUT_BYTES + OUTPUT_MARGIN_BYTES - len(self.data)
        self.data += data[:room]
        self.is_cut |= len(data) > room
        return data

    def _hand_over(self) -> None:
        """Lets a process that outlives the agent go on writing, even after retape has ended."""
        with suppress(OSError):
            subprocess.run(
                ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"],
                stdin=self._read_end,
                stderr=subprocess.DEVNULL,
                env=shell_environ(),
            )


def _ready(*descriptors: int, wait_s: float | None = None, event: int = select.POLLIN) -> set[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, event)
    return {descriptor for descriptor, _ in poller.poll(None if wait_s is None else wait_s * 1000)}


def _write(data: bytes) -> None:
    # If retape was started with no standard output, the descriptor belongs to something else.
    rest = memoryview(data if sys.__stdout__ else b"")
    while rest:
        try:
            rest = rest[os.write(_STDOUT, rest) :]
        except BlockingIOError:  # Node makes a stream non-blocking for all who share it.
            _ready(_STDOUT, event=select.POLLOUT)
