"""How `retape mcp` finds its run, and the lines that the two exchange.

MCP clients scrub a server's environment, so only ancestry is left: a run listens in a private
folder named for its process id. Light enough to use before the agent starts.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

# Each line starts with one of these. The first line is a greeting, in JSON.
CLIENT = b"c"
"""A message from the client, or for it."""
SERVER = b"s"
"""A message from the real server, or for it."""
START = b"+"
"""To the wrapper: start the real server, with this environment. Nothing else starts it."""
LEAVE = b"="
"""To the wrapper: become the real server, with this environment."""
CLOSE = b"."
"""To the run: the client has closed its end. To the wrapper: close the server's."""
EXIT = b"x"
"""To the run: the server ended with this status. To the wrapper: end with it."""

# Not TMPDIR, which the wrapper does not inherit.
_PLACES = ("/tmp", "/var/tmp")
_SOCKET = "mcp.sock"


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, kind: bytes, line: bytes = b"") -> None:
        """Thread-safe. That the other side has gone shows in the reading."""
        with self._lock, suppress(OSError):
            self._connection.sendall(kind + line.removesuffix(b"\n") + b"\n")

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        with suppress(OSError), self._connection.makefile("rb") as lines:
            yield from ((line[:1], line[1:]) for line in lines if line.endswith(b"\n"))


class WrapperSocket:
    """A run's socket. Wrappers wait in its backlog until it is served."""

    def __init__(self) -> None:
        self.listener: socket.socket | None = None
        """None where no temporary folder can be written."""
        self._folder = ""
        for place in _PLACES:
            folder = f"{place}/retape-run-{os.getpid()}-{os.urandom(6).hex()}"
            with suppress(OSError):
                os.mkdir(folder, 0o700)
                self._folder = folder
                self.listener = socket.create_server(
                    f"{folder}/{_SOCKET}", family=socket.AF_UNIX, backlog=socket.SOMAXCONN
                )
                return
            self.close()

    def __enter__(self) -> "WrapperSocket":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.listener:
            with suppress(OSError):
                self.listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread that accepts.
            self.listener.close()
        if folder := self._folder:
            self._folder = ""
            with suppress(OSError):
                os.unlink(f"{folder}/{_SOCKET}")
            with suppress(OSError):
                os.rmdir(folder)


def find() -> tuple[Link, list[int]] | None:
    """A link to the nearest run among this process's ancestors, and the processes between.

    Raises OSError if there is one that cannot be reached.
    """
    doors = list(_doors())
    between: list[int] = []
    pid = os.getppid() if doors else 0
    while pid and pid not in between:
        for path in (path for owner, path in doors if owner == str(pid)):
            connection = socket.socket(socket.AF_UNIX)
            # These two are what a killed run leaves behind.
            with suppress(ConnectionRefusedError, FileNotFoundError):
                connection.connect(path)
                if _is_process(connection, pid):
                    return Link(connection), between
            connection.close()
        between.append(pid)
        pid = _parent(pid)
    return None


def _doors() -> Iterator[tuple[str, str]]:
    # By owner and not by a user id in the name, since a user namespace changes the number.
    for place in _PLACES:
        with suppress(OSError), os.scandir(place) as entries:
            for entry in (entry for entry in entries if entry.name.startswith("retape-run-")):
                with suppress(OSError):
                    about = entry.stat(follow_symlinks=False)
                    if about.st_uid == os.geteuid() and about.st_mode & 0o170077 == 0o040000:
                        yield entry.name.split("-")[2], f"{entry.path}/{_SOCKET}"


def _is_process(connection: socket.socket, pid: int) -> bool:
    """Containers that share /tmp use the same process ids."""
    if sys.platform != "linux":
        return True
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(peer[:4], sys.byteorder) == pid


def _parent(pid: int) -> int:
    with suppress(OSError, ValueError):
        if sys.platform == "linux":
            with open(f"/proc/{pid}/stat", "rb") as file:
                return int(file.read().rpartition(b")")[2].split()[1])
        command = ["/bin/ps", "-o", "ppid=", "-p", str(pid)]
        return int(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout)
    return 0
