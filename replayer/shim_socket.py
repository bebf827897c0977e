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
from retape.replayer.run_files import PrivateSocket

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


class ShimSocket(PrivateSocket):
    listener: socket.socket

    def __init__(self) -> None:
        super().__init__(f"retape-shim-{os.getpid()}-{os.urandom(6).hex()}", "shim.sock")
        if self.listener is None:
            raise RetapeError("tools cannot be served, since /tmp is not writable. Make it so.")


def dispatch(handlers: Mapping[str, Handler], accepted: socket.socket) -> None:
    """Serves one connection. It is closed when its handler returns, or if its kind has none."""
    connection = ShimConnection(accepted)
    try:
        with suppress(ConnectionError):
            if (first := connection.receive()) and first.get("kind") in handlers:
                handlers[first["kind"]](first, connection)
    finally:
        connection.close()
