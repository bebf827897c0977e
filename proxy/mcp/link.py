"""How `retape mcp` finds its run, and the line protocol between the two.

MCP clients clear a server's environment, so the wrapper finds the run by process ancestry: a run
listens in a private folder named for its process id. Keep imports light: they delay the agent.
"""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

from retape.proxy.agent.process import parent_pid
from retape.replayer.run_files import TEMP_FOLDERS, PrivateSocket

# Each line starts with one of these type bytes. The wrapper's first line is a JSON handshake.
CLIENT = b"c"
"""A message from or to the MCP client."""
SERVER = b"s"
"""A message from or to the real server."""
START = b"+"
"""To the wrapper: start the real server as a child, with the given environment."""
EXEC = b"="
"""To the wrapper: exec the real server, with the given environment."""
CLOSE = b"."
"""To the run: the client closed its output. To the wrapper: close the server's input."""
EXIT = b"x"
"""To the run: the server's exit status. To the wrapper: the status to exit with."""

_SOCKET = "mcp.sock"


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, kind: bytes, line: bytes = b"") -> None:
        """Thread-safe. Write errors are ignored: the reader detects a closed connection."""
        with self._lock, suppress(OSError):
            self._connection.sendall(kind + line.removesuffix(b"\n") + b"\n")

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        with suppress(OSError), self._connection.makefile("rb") as lines:
            yield from ((line[:1], line[1:]) for line in lines if line.endswith(b"\n"))


class WrapperSocket(PrivateSocket):
    """The Unix socket on which a run accepts `retape mcp` wrappers."""

    def __init__(self, ancestor: int | None = None) -> None:
        """The run serves the descendants of process `ancestor`, by default its own."""
        pid = os.getpid()
        folder = f"retape-run-{ancestor or pid}-{os.urandom(6).hex()}"
        super().__init__(folder + (f"-{pid}" if ancestor not in (None, pid) else ""), _SOCKET)


def find() -> tuple[Link, list[int]] | None:
    """A link to the nearest ancestor that is a run, and the ids of the processes between.

    Raises OSError if that run cannot be reached.
    """
    sockets = list(_run_sockets())
    between: list[int] = []
    pid = os.getppid() if sockets else 0
    while pid and pid not in between:
        for server, path in (rest for owner, *rest in sockets if owner == str(pid)):
            connection = socket.socket(socket.AF_UNIX)
            # A killed run leaves a dead socket or an empty folder.
            with suppress(ConnectionRefusedError, FileNotFoundError):
                connection.connect(path)
                if _peer_is(connection, server):
                    return Link(connection), between
            connection.close()
        between.append(pid)
        pid = parent_pid(pid)
    return None


def _run_sockets() -> Iterator[tuple[str, str, str]]:
    """For each run: the id of the agent's ancestor, the id of the run's process, and the path."""
    # Checks the folder's owner: a user id in its name would differ in a user namespace.
    for temp_dir in TEMP_FOLDERS:
        with suppress(OSError), os.scandir(temp_dir) as entries:
            for entry in (entry for entry in entries if entry.name.startswith("retape-run-")):
                with suppress(OSError):
                    stat = entry.stat(follow_symlinks=False)
                    if stat.st_uid == os.geteuid() and stat.st_mode & 0o170077 == 0o040000:
                        ancestor, *rest = entry.name.split("-")[2:]
                        yield ancestor, rest[1] if rest[1:] else ancestor, f"{entry.path}/{_SOCKET}"


def _peer_is(connection: socket.socket, pid: str) -> bool:
    """Checks the peer, because containers that share /tmp can have the same process ids."""
    if sys.platform != "linux":
        return True
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return str(int.from_bytes(peer[:4], sys.byteorder)) == pid
