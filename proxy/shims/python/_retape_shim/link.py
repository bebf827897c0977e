"""A connection to the run, through the socket in RETAPE_SHIM_SOCKET. Messages are lines of JSON.

Import this module only when that variable is set, since it loads `json` and `socket`.
"""

from __future__ import annotations

import json
import socket

from .settings import setting

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from typing import Any


class Link:
    """Raises OSError if the run cannot be reached."""

    def __init__(self, kind: str, **fields: Any) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)  # The agent may have set a default timeout.
        self._lines = self._socket.makefile("rb")
        try:
            self._socket.connect(setting("RETAPE_SHIM_SOCKET"))
            self.send(kind=kind, **fields)
        except BaseException:
            self.close()
            raise

    def send(self, **fields: Any) -> None:
        self._socket.sendall(json.dumps(fields).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        line = self._lines.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError("retape's run has ended")
        message: dict[str, Any] = json.loads(line)
        return message

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def __enter__(self) -> Link:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
