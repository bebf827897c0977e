"""Tells whether an agent has dealt with all that it was sent. Only Linux shows that."""

import os
from collections.abc import Container
from contextlib import suppress

from retape.startup import lazy_pattern

_RUNNING = lazy_pattern(rb"\nState:\s+[RD]")


def is_visible(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/task")


def is_idle(pid: int, ignored_threads: Container[int]) -> bool:
    """Whether every thread of the process and its descendants is asleep.

    Threads are read one by one, and one may wake another meanwhile, so two readings must agree.
    """
    first = _context_switches(pid, ignored_threads)
    return first is not None and first == _context_switches(pid, ignored_threads)


def _context_switches(root: int, ignored_threads: Container[int]) -> list[bytes] | None:
    """The counts of each thread, or None if a thread is running."""
    counts, pids = [], [root]
    while pids:
        folder = f"/proc/{pids.pop()}/task"
        with suppress(OSError):  # The process has ended.
            for thread in os.listdir(folder):
                if int(thread) not in ignored_threads:
                    status = _read(f"{folder}/{thread}/status")
                    if _RUNNING.search(status):
                        return None
                    counts.append(status.partition(b"\nvoluntary_ctxt_switches")[2])
                    pids += map(int, _read(f"{folder}/{thread}/children").split())
    return counts


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(1 << 16)
    return b""
