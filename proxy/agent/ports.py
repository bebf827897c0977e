"""Finds out whether a loopback port is one that the agent's own processes listen on."""

import os
import subprocess
import time
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING

from retape.proxy.agent.process_tree import descendants

if TYPE_CHECKING:
    from retape.replayer.net.routes import PortOwner

_LISTENING = "0A"
_CACHE_S = 0.5


class Ports:
    def __init__(self, root: int | None, proxy_url: str = "") -> None:
        """`root` is the agent's process id. With None, no port is the agent's.

        An orphaned server of the agent is recognised by `proxy_url` in its environment.
        """
        self.root = root
        self._marker = f"={proxy_url}\0".encode() if proxy_url else None
        self._paths: dict[str, str] = {}
        self._foreign: set[str] = set()
        self._own: dict[int, set[str]] = {}
        self._foreign_until: dict[int, float] = {}

    def holder(self, port: int) -> "PortOwner":
        """Returns "agent" only if every socket on `port`, at any address, is the agent's."""
        # Only "other" is cached: a stale "agent" could send a replayed call to another program.
        if self.root is None or time.monotonic() < self._foreign_until.get(port, 0):
            return "other"
        try:
            lookup = self._by_proc if os.path.exists("/proc/net/tcp") else by_lsof
            owned = lookup(self.root, port)
        except OSError:
            return "other"
        if all(owned):
            return "agent" if owned else "nobody"
        self._foreign_until[port] = time.monotonic() + _CACHE_S
        return "other"

    def _by_proc(self, root: int, port: int) -> list[bool]:
        # Listing all sockets takes milliseconds; checking a known descriptor takes microseconds.
        if (known := self._own.get(port)) and all(_readlink(self._paths[s]) == s for s in known):
            return [True]
        sockets = _listening(root, port)
        if sockets - self._foreign:
            self._paths |= {
                link: path
                for pid in self._processes(root)
                for path in glob(f"/proc/{pid}/fd/*")
                if (link := _readlink(path)) in sockets
            }
            self._foreign |= sockets - self._paths.keys()
        self._own[port] = set() if sockets & self._foreign else sockets
        return [name not in self._foreign for name in sockets]

    def _processes(self, root: int) -> set[int]:
        roots = {root}
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(OSError):
                if self._marker and self._marker in Path(f"/proc/{pid}/environ").read_bytes():
                    roots.add(pid)
        return descendants(roots - {os.getpid()} | {root})


def by_lsof(root: int, port: int) -> list[bool]:
    """For each process that listens on `port`, whether it is in the tree of `root`."""
    command = ["lsof", "-nPt", f"-iTCP:{port}", "-sTCP:LISTEN"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    pids = [int(word) for word in done.stdout.split() if word.isdigit()]
    tree = descendants({root}) if pids else set()
    return [pid in tree for pid in pids]


def _listening(root: int, port: int) -> set[str]:
    """The sockets that listen on `port` in the network namespace of process `root`."""
    sockets = set()
    suffix = f":{port:04X}"
    for table in ("tcp", "tcp6"):
        with (
            suppress(FileNotFoundError),
            open(f"/proc/{root}/net/{table}", encoding="ascii") as rows,
        ):
            for row in rows:
                if suffix in row:
                    fields = row.split()
                    if fields[3] == _LISTENING and fields[1].endswith(suffix):
                        sockets.add(f"socket:[{fields[9]}]")
    return sockets


def _readlink(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
