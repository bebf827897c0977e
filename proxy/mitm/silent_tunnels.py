"""The addon that serves a tunnel whose client waits for the server to speak, as in SMTP.

mitmproxy dials only after the client's first bytes. When those do not come, this addon dials, and
forwards the tunnel unrecorded if the server speaks. If the client speaks first after all, the
extra connection is closed unused.
"""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from mitmproxy import connection, http
from mitmproxy.proxy import layer

from retape.cassettes.diagnostics import Diagnostics
from retape.proxy.outbound.tunnel import Tunnel, splice
from retape.replayer.net import protocols
from retape.replayer.net.routes import Address

_SILENCE_S = 1
_POLL_S = 0.05


class SilentTunnels:
    def __init__(
        self,
        tunnel: Tunnel,
        detach: Callable[[http.HTTPFlow], socket.socket],
        diagnostics: Diagnostics,
    ) -> None:
        self._tunnel = tunnel
        self._detach = detach
        self._diagnostics = diagnostics
        self._silent: dict[str, tuple[asyncio.TimerHandle, threading.Event]] = {}

    def http_connected(self, flow: http.HTTPFlow) -> None:
        loop, ended = asyncio.get_running_loop(), threading.Event()
        timer = loop.call_later(
            _SILENCE_S,
            self._diagnostics.start_thread,
            "a tunnel was cut off",
            lambda: self._listen(flow, loop, ended),
        )
        self._silent[flow.client_conn.id] = timer, ended

    def next_layer(self, choice: layer.NextLayer) -> None:
        self._end_silence(choice.context.client)

    def client_disconnected(self, client: connection.Client) -> None:
        self._end_silence(client)

    def _end_silence(self, client: connection.Client) -> bool:
        if waiting := self._silent.pop(client.id, None):
            waiting[0].cancel()
            waiting[1].set()
        return bool(waiting)

    def _listen(
        self, flow: http.HTTPFlow, loop: asyncio.AbstractEventLoop, ended: threading.Event
    ) -> None:
        """Runs in a thread, until the server or the client speaks or leaves."""
        target = Address(flow.request.host, flow.request.port)

        async def take_client() -> socket.socket | None:
            return self._detach(flow) if self._end_silence(flow.client_conn) else None

        def client_if_silent() -> socket.socket | None:
            if ended.is_set() or loop.is_closed():
                return None
            return asyncio.run_coroutine_threadsafe(take_client(), loop).result()

        try:
            with self._tunnel.dial(target) as server:
                server.settimeout(_POLL_S)
                greeting = None
                while greeting is None and not (ended.is_set() or loop.is_closed()):
                    with suppress(TimeoutError):
                        greeting = server.recv(65_536)
                server.settimeout(None)
                if client := client_if_silent():
                    with client:
                        if greeting:
                            text = protocols.warning(target, protocols.SERVER_FIRST, False)
                            self._diagnostics.warn(text)
                            splice(client, server, b"", greeting)
        except OSError as error:
            if client := client_if_silent():
                self._diagnostics.warn(f"CONNECT {target}: {error.strerror or error}")
                client.close()
