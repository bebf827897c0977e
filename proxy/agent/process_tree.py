"""Ends an agent together with the processes that it started.

The agent shares retape's process group, and so may the user's shell, so no group is signalled.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

_GRACE_S = 2


def end(root: int) -> None:
    """Asks each process to end, and kills those that are still running after a short wait.

    The calling process is spared, so it may pass its own id to end all that it started.
    """
    running = descendants({root}) - {os.getpid()}
    _send(signal.SIGTERM, running)
    deadline = time.monotonic() + _GRACE_S
    # A process that has ended leaves the set for good, so its id cannot be signalled after reuse.
    while (running := descendants(running)) and time.monotonic() < deadline:
        time.sleep(0.02)
    _send(signal.SIGKILL, running)


def _send(number: int, pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def descendants(roots: set[int]) -> set[int]:
    """Those of `roots` that are running, and all their running descendants."""
    parents = _parents()
    found = roots & parents.keys()
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def _parents() -> dict[int, int]:
    """The parent of each process that is not a zombie."""
    if sys.platform != "linux":
        command = ["/bin/ps", "-A", "-o", "pid=,state=,ppid="]
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
        rows = [line.split() for line in listed.splitlines()]
    else:
        rows = []
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
                rows.append([name.encode(), *file.read().rpartition(b")")[2].split()[:2]])
    return {int(row[0]): int(row[2]) for row in rows if len(row) == 3 and row[1][:1] != b"Z"}
