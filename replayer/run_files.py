"""Where a run keeps the files and sockets by which its agent reaches it."""

import os
import socket
from contextlib import suppress
from typing import Self

TEMP_FOLDERS = ("/tmp", "/var/tmp")
"""Not TMPDIR, which an MCP wrapper does not inherit, and which an overlay may hide."""


def stop_accepting(listener: socket.socket) -> None:
    """Call before closing `listener`. On Linux, closing leaves a thread waiting in `accept`, and
    after a signal that thread would accept from the next socket to get the same descriptor."""
    with suppress(OSError):  # macOS cannot shut a listening socket, and need not.
        listener.shutdown(socket.SHUT_RDWR)


class PrivateSocket:
    """A listening Unix socket, in a new folder that only this user can enter."""

    def __init__(self, folder_name: str, name: str) -> None:
        self.listener: socket.socket | None = None
        """None if no temporary folder is writable."""
        self.path = ""
        for temp in TEMP_FOLDERS:
            with suppress(OSError):
                os.mkdir(f"{temp}/{folder_name}", 0o700)
                self.path = f"{temp}/{folder_name}/{name}"
                self.listener = socket.create_server(
                    self.path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN
                )
                return
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.listener:
            stop_accepting(self.listener)
            self.listener.close()
        if self.path:
            with suppress(OSError):
                os.unlink(self.path)
            with suppress(OSError):
                os.rmdir(os.path.dirname(self.path))
