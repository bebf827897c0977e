"""Accepts the agent's connections, and tells a peer's disconnect from an internal error."""

import errno
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from retape.cassettes.diagnostics import Diagnostics

type ConnectionHandler = Callable[[socket.socket], None]


def quick_ack(connection: socket.socket) -> None:
    """Acknowledges at once: behind a proxy, urllib3 sends nothing more until it has the ACK."""
    if hasattr(socket, "TCP_QUICKACK"):
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def is_disconnect(error: BaseException) -> bool:
    """Whether an exception only means that the other end of a connection went away."""
    ended = isinstance(error, ConnectionError | TimeoutError | ssl.SSLError)
    # macOS gives EINVAL for an option that is set on a socket which its peer has reset.
    return ended or (isinstance(error, OSError) and error.errno in (errno.ENOTCONN, errno.EINVAL))


@contextmanager
def until_disconnect() -> Iterator[None]:
    """Ends the block quietly when the peer goes away. Any other exception passes through."""
    try:
        yield
    except OSError as error:
        if not is_disconnect(error):
            raise


def accept_connections(
    listener: socket.socket, handle: ConnectionHandler, diagnostics: Diagnostics
) -> None:
    """Gives each connection a thread, in the background, until the listener is shut or closed."""

    def accept() -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError as error:
                if error.errno in (errno.EBADF, errno.EINVAL):
                    return
                time.sleep(0.01)  # Most likely no descriptor is free until a connection ends.
            else:
                diagnostics.start_thread("a connection was cut off", partial(handle, connection))

    diagnostics.start_thread("connections are no longer accepted", accept)
