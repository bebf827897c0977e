"""The proxy of a process that records and replays its own calls, one cassette after another.

Its port stays the same for the life of the process, since a client may keep the address that it
saw in the environment. Between cassettes it forwards everything untouched.
"""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Network, Settings
from retape.proxy.agent import process
from retape.proxy.shims.python import _retape_shim
from retape.replayer.net.authority import Authority, home
from retape.runner import replaying

type Attendant = Callable[[socket.socket], None]


class InProcessProxy:
    def __init__(self) -> None:
        self.authority = Authority(home(os.environ))
        self.listener = process.listen()
        self.listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self._environ = dict(os.environ)
        self._attendant: Attendant | None = None
        self._idle: Attendant | None = None
        self._busy = threading.Lock()
        self._switching = threading.Lock()
        """Held while a connection is given its attendant, and while that changes."""
        self._accepting = threading.Event()
        self._accepting.set()
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def connect(
        self, attendant: Attendant | None, variables: Mapping[str, str | None]
    ) -> Iterator[None]:
        """Sends this process's calls to `attendant`; with None, to the listener's other user."""
        if not self._busy.acquire(blocking=False):
            raise RetapeError(
                "a recording or replay is already open in this process. End it first."
            )
        saved = {name: os.environ.get(name) for name in variables}
        try:
            _retape_shim.pinned.update(variables)
            self._switch(attendant, variables, accepting=attendant is not None)
            yield
        finally:
            _retape_shim.pinned.clear()
            self._switch(None, saved, accepting=True)
            self._busy.release()

    def _switch(
        self, attendant: Attendant | None, variables: Mapping[str, str | None], accepting: bool
    ) -> None:
        with self._switching:
            # A call made during a replay must not reach the forwarder by waiting in the backlog.
            with suppress(OSError):
                while self._attendant:
                    self.listener.accept()[0].close()
            self._attendant = attendant
            (self._accepting.set if accepting else self._accepting.clear)()
            for name, value in variables.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
            # A pooled connection would go on leading where it led before.
            _retape_shim.disconnect()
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
                    handle = connection.dup()  # Starting TLS takes the original over.
                    self._connections.add(handle)
                    work = connection, handle, self._attendant
                    threading.Thread(target=self._attend, args=work, daemon=True).start()

    def _attend(
        self, connection: socket.socket, handle: socket.socket, attendant: Attendant | None
    ) -> None:
        with handle:
            try:
                (attendant or self._forwarder())(connection)
            finally:
                self._connections.discard(handle)

    def _forwarder(self) -> Attendant:
        if self._idle is None:
            settings = Settings(network=Network(passthrough=("*",)))
            replay = replaying.Replay(None, settings, self._environ, loose=False)
            self._idle = replay.server(self.url, self.authority).attend
        return self._idle


@cache
def _of(pid: int) -> InProcessProxy:
    return InProcessProxy()


def shared() -> InProcessProxy:
    """This process's own. A forked child has none of its parent's threads, so it makes another."""
    return _of(os.getpid())
