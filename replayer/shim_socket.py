"""The Unix socket on which the Python shim asks a run for a tool's or a function's result.

Each message is one line of JSON. The `kind` in a connection's first message chooses its handler.
"""

import json
import os
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from retape.cassettes.errors import RetapeError
from retape.cassettes.limits import LINE_BYTES

# Not TMPDIR, which may lie in a folder that the agent sees through an overlay.
_TEMP_FOLDERS = ("/tmp", "/var/tmp")

type Message = dict[str, Any]
type Handler = Callable[[Message, ShimConnection], None]


class ShimConnection:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._lines = connection.makefile("rb")
        self._lock = threading.Lock()

    def send(self, message: Message) -> None:
        with self._lock:
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Message | None:
        """The next message, or None once the agent's process has closed the connection."""
        line = self._lines.readline(LINE_BYTES)
        return json.loads(line) if line.endswith(b"\n") else None

    def close(self) -> None:
        self._lines.close()
        self.socket.close()


class ShimSocket:
    def __init__(self) -> None:
        for folder in _TEMP_FOLDERS:
            self._folder = f"{folder}/retape-shim-{os.getpid()}-{os.urandom(6).hex()}"
            with suppress(OSError):
                os.mkdir(self._folder, 0o700)
                break
        else:
            raise RetapeError("tools cannot be served, since /tmp is not writable. Make it so.")
        self.path = f"{self._folder}/shim.sock"
        self.listener = socket.create_server(
            self.path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN
        )

    def __enter__(self) -> "ShimSocket":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread that accepts.
        self.listener.close()
        with suppress(OSError):
            os.unlink(self.path)
            os.rmdir(self._folder)


def dispatch(handlers: Mapping[str, Handler], accepted: socket.socket) -> None:
    """Serves one connection. It is closed when its handler returns, or if its kind has none."""
    connection = ShimConnection(accepted)
    try:
        with suppress(ConnectionError):
            if (first := connection.receive()) and first.get("kind") in handlers:
                handlers[first["kind"]](first, connection)
    finally:
        connection.close()
