"""The proxy of a process that records and replays its own calls, one cassette after another.

Its port stays the same for the life of the process, since a client may keep the address that it
saw in the environment. Between cassettes it forwards everything untouched.
"""

import os
import select
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Network, Settings
from retape.proxy.agent import process
from retape.proxy.shims.python._retape_shim import own_process
from retape.replayer.net.sockets import ConnectionHandler
from retape.runner.replaying import Replay
from retape.runner.setup import Endpoint, Options, Setup


class InProcessProxy:
    def __init__(self) -> None:
        self.listener = process.listen()
        self.listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        forward_all = Settings(network=Network(passthrough=("*",)))
        self._idle_setup = Setup(None, Options(stored=False), forward_all)
        self._handler: ConnectionHandler | None = None
        self._reserved = threading.Lock()
        self._switching = threading.Lock()
        """Held while a connection is given its handler, and while the handler changes."""
        self._accepting = threading.Event()
        self._accepting.set()
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def reserved(self, variables: Mapping[str, str | None]) -> Iterator[None]:
        """Sets the environment `variables`, and reserves the listener for one run. The run either
        accepts connections itself or passes a handler to `serve`."""
        if not self._reserved.acquire(blocking=False):
            raise RetapeError(
                "a recording or replay is already open in this process. End it first."
            )
        restore = ExitStack()
        try:
            with self._switched(accepting=False):
                restore.enter_context(own_process.variables_set(variables))
            yield
        finally:
            with self._switched(accepting=True):
                restore.close()
            self._reserved.release()

    def serve(self, handler: ConnectionHandler) -> None:
        """Gives each connection to `handler`, until the reservation ends."""
        with self._switching:
            self._handler = handler
            self._accepting.set()

    @contextmanager
    def _switched(self, accepting: bool) -> Iterator[None]:
        """Takes the handler away, runs the block, and ends the handler's connections."""
        with self._switching:
            # A call made during a replay must not reach the forwarder by waiting in the backlog.
            with suppress(OSError):
                while self._handler:
                    self.listener.accept()[0].close()
            self._handler = None
            (self._accepting.set if accepting else self._accepting.clear)()
            yield
            for connection in list(self._connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        poll = select.poll()
        poll.register(self.listener, select.POLLIN)
        while self._accepting.wait() and poll.poll():
            with self._switching, suppress(OSError):
                if self._accepting.is_set():
                    connection, _ = self.listener.accept()
                    connection.setblocking(True)
                    duplicate = connection.dup()  # Starting TLS takes the original socket over.
                    self._connections.add(duplicate)
                    work = connection, duplicate, self._handler
                    threading.Thread(target=self._handle, args=work, daemon=True).start()

    def _handle(
        self, connection: socket.socket, duplicate: socket.socket, handler: ConnectionHandler | None
    ) -> None:
        """A run's handler reports its own errors. Between runs, there is no run to fail."""
        with duplicate:
            try:
                (handler or self._forwarder)(connection)
            finally:
                self._connections.discard(duplicate)

    @cached_property
    def _forwarder(self) -> ConnectionHandler:
        """The handler used between runs: a replay with no cassette that passes every host
        through."""
        handlers: list[ConnectionHandler] = []
        Replay(self._idle_setup, Endpoint(self.listener, self.url, {}, hand_over=handlers.append))
        return handlers[0]


@cache
def _proxy_for_process(pid: int) -> InProcessProxy:
    return InProcessProxy()


def shared() -> InProcessProxy:
    """This process's proxy. A forked child has none of its parent's threads, and makes another."""
    return _proxy_for_process(os.getpid())
