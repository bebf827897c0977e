"""Runs jobs in forked processes, so that the engine is loaded once for all of them.

Each worker has a session of its own, so Ctrl-C reaches only the parent. The parent then closes a
pipe that every worker watches, and each worker ends the processes that it started. The pipe also
closes if the parent is killed.
"""

import gc
import os
import selectors
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import NamedTuple, NoReturn

from retape.proxy.agent import process_tree

type Job = Callable[[threading.Event], bytes]
"""Runs in a worker, with no input or output. The event is set once the run is interrupted."""

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Finished(NamedTuple):
    number: int
    """The job's position in the list."""
    data: bytes
    """What the job returned. It is whole only if `status` is 0."""
    status: int


class Workers:
    """Inside this context, a signal stops the workers and does not interrupt the caller."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.signal = 0
        """The signal that interrupted the run, if one did."""
        self._pids: set[int] = set()

    def __enter__(self) -> "Workers":
        self._watched, write_end = os.pipe()
        self._held = os.fdopen(write_end, "wb", buffering=0)
        self._handlers = {
            number: signal.signal(number, self._stop)
            for number in _STOPPING
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()
        os.close(self._watched)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(self, jobs: Sequence[Job]) -> Iterator[Finished]:
        """Yields each job as it ends. After a signal, no further job starts."""
        waiting = deque(enumerate(jobs))
        gc.freeze()  # A collection in a worker would copy every page that holds a loaded object.
        with selectors.DefaultSelector() as selector:
            while True:
                while waiting and not self.signal and len(self._pids) < self._limit:
                    number, job = waiting.popleft()
                    pid, pipe = self._start(job)
                    selector.register(pipe, selectors.EVENT_READ, (number, pid, bytearray()))
                if not self._pids:
                    return
                for key, _ in selector.select():
                    number, pid, data = key.data
                    if chunk := os.read(key.fd, 1 << 16):
                        data += chunk
                        continue
                    selector.unregister(key.fd)
                    os.close(key.fd)
                    self._pids.remove(pid)
                    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                    yield Finished(number, bytes(data), status)

    def _stop(self, number: int, _: FrameType | None) -> None:
        """A second signal kills the workers at once."""
        for pid in self._pids if self.signal else ():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        self.signal = number
        self._held.close()

    def _start(self, job: Job) -> tuple[int, int]:
        read_end, write_end = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
        try:
            if (pid := os.fork()) == 0:
                self._work(job, read_end, write_end, mask)
            self._pids.add(pid)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(write_end)
        return pid, read_end

    def _work(self, job: Job, read_end: int, write_end: int, mask: set[int]) -> NoReturn:
        status = 1
        try:
            os.setsid()
            os.close(read_end)
            self._held.close()
            for number in self._handlers:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            with open(os.devnull, "r+b") as nothing:
                for descriptor in (0, 1, 2):
                    os.dup2(nothing.fileno(), descriptor)
            interrupted, ending = threading.Event(), threading.Lock()
            threading.Thread(target=self._watch, args=(interrupted, ending), daemon=True).start()
            data = job(interrupted)
            ending.acquire()  # A process that ignores SIGTERM is still to be killed.
            with open(write_end, "wb") as pipe:
                pipe.write(data)
            status = 0
        finally:
            os._exit(status)

    def _watch(self, interrupted: threading.Event, ending: "threading.Lock") -> None:
        os.read(self._watched, 1)
        interrupted.set()
        while True:  # The agent may not have started yet.
            with ending:
                process_tree.end(os.getpid())
            time.sleep(0.2)
