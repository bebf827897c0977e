"""The replay server: an HTTP proxy with no code to dial out. `Passthrough` forwards calls.

Each connection gets a thread, and h11 does the parsing. An asynchronous framework would
take longer to import than a short replay takes to run.
"""

import select
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import h11

from retape import startup
from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.model import Exchange, Headers, Request, header
from retape.replayer.net import client_hello, protocols
from retape.replayer.net.access import AccessControl, RefusedError
from retape.replayer.net.authority import Authority, distrust_warning
from retape.replayer.net.callers import Callers
from retape.replayer.net.routes import Address, address
from retape.replayer.net.sockets import quick_ack, until_disconnect
from retape.replayer.server.connection import ESTABLISHED, ClientConnection, RawHeaders
from retape.replayer.server.passthrough import Passthrough
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player
from retape.replayer.server.timing import Timing

_OPENING_BYTES = 16 * 1024
_SILENCE_S = 3
_UNANSWERED = "a request got no answer"

type Relay = Callable[[ClientConnection, Played, Request], bool]
"""Carries out a call that a what-if sends live. Returns whether the connection stays open."""


type ProtocolHandler = Callable[[ClientConnection, Request], bool | None]
"""Serves a request of a protocol that runs over HTTP, such as MCP; None for any other request."""


def _decoded(headers: RawHeaders) -> Headers:
    return tuple((name.decode(), value.decode(errors="replace")) for name, value in headers)


def _readdressed(head: h11.Request, url: str, headers: Headers) -> h11.Request:
    """`head` as a client of the real service would have sent it."""
    return h11.Request(
        method=head.method,
        target="/" + url.partition("//")[2].partition("/")[2],
        headers=[(name.encode(), value.encode()) for name, value in headers],
        http_version=head.http_version,
    )


class ReplayServer:
    def __init__(
        self,
        player: Player,
        authority: Authority,
        passthrough: Passthrough,
        pace: bool = False,
        relay: Relay | None = None,
        access: AccessControl | None = None,
        handlers: Sequence[ProtocolHandler] = (),
        agent_pid: Callable[[], int | None] = lambda: None,
    ) -> None:
        self._player = player
        self._diagnostics = player.diagnostics
        self._authority = authority
        self._passthrough = passthrough
        self._pace = pace
        self._relay = relay
        self._access = access
        self._handlers = handlers
        self._callers = Callers(player.shim_log)
        self._timing = Timing(player, agent_pid)
        self._refused_tunnels: set[str] = set()
        self._lock = threading.Lock()

    def handle(self, connection: socket.socket) -> None:
        """Serves one client's connection to its end. Any internal error fails the run."""
        # The error is reported before the connection closes, and so before the agent can end.
        with connection, self._diagnostics.failing_on_error(_UNANSWERED), until_disconnect():
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(ClientConnection(connection, timing=self._timing), "")

    def _serve(self, client: ClientConnection, origin: str) -> None:
        try:
            while (head := client.head()) and self._respond(client, head, origin):
                pass
        except h11.RemoteProtocolError:  # The error's text quotes the request, secrets included.
            self._diagnostics.warn(protocols.BAD_REQUEST)

    def _respond(self, client: ClientConnection, head: h11.Request, origin: str) -> bool:
        """Handles one request. Returns whether the connection stays open, as its helpers do."""
        method, target = head.method.decode(), head.target.decode(errors="replace")
        headers = _decoded(head.headers.raw_items())
        url = origin + target if target.startswith("/") else target
        try:
            if method == "CONNECT" and not origin:
                if self._access:
                    self._access.connect(headers)
                self._open_tunnel(client.socket, target)
                return False
            if self._access:
                url, headers, _ = self._access.admit(url, headers, "" if origin else None)
                head = _readdressed(head, url, headers)
        except RefusedError as refusal:
            return self._send_refusal(client, method, refusal)
        try:
            route = self._passthrough.routes.request(method, url, headers)
        except Exception as error:
            return client.play(self._player.fail(method, url, error), method, pace=False)
        if route in ("own", "passthrough"):
            return self._passthrough.forward(route, client, head, url)
        if route == "ignore":
            for _ in client.iter_body():
                pass
            return client.play(self._passthrough.stub(method, url, headers), method, pace=False)
        try:
            body = client.body(head)
        except LimitError as error:
            return client.play(self._player.refuse(method, url, f"{error}."), method, pace=False)
        headers += _decoded(client.trailers)
        return self._answer(client, head, Request(method, url, headers, body), body)

    def _answer(
        self, client: ClientConnection, head: h11.Request, request: Request, body: bytes
    ) -> bool:
        parts = request.method, request.url, request.headers, body
        caller = self._callers.take(client.port)
        for handler in self._handlers:
            if (keep_open := handler(client, request)) is not None:
                return keep_open
        miss = partial(self._player.answer, *parts)
        if self._passthrough.defer_miss(address(request.url), miss, request):
            return False
        may_dial = bool(self._relay) and not header(request.headers, "upgrade")
        answer = self._player.decide(*parts, may_dial, caller)
        if isinstance(answer, Played):
            assert self._relay
            self._timing.order.stop_expecting()
            return self._relay(client, answer, request)
        if answer.response and answer.response.status == 101:
            protocol = header(answer.response.headers, "upgrade") or "websocket"
            if protocol.lower() == "websocket":
                startup.websocket.serve(client, head, answer, self._player, self._pace)
                return False
            answer = self._player.refuse(request.method, request.url, protocols.upgraded(protocol))
        if answer.error and answer.error.kind == "disconnect" and not self._player.what_if:
            self._diagnostics.warn(
                f"{request.method} {address(request.url).host} failed as it did in the recording: "
                f"{answer.error.message or 'the connection closed'}"
            )
        return client.play(answer, request.method, self._pace)

    def _send_refusal(self, client: ClientConnection, method: str, refusal: RefusedError) -> bool:
        for _ in client.iter_body():
            pass
        self._diagnostics.warn(str(refusal))
        if refusal.miss:
            self._player.refuse(method, f"http://unknown.invalid{refusal.miss}", str(refusal))
        return client.play(Exchange(Request(method, ""), refusal.response), method, pace=False)

    def _open_tunnel(self, connection: socket.socket, target: str) -> None:
        destination = address(f"//{target}")
        route = self._passthrough.routes.tunnel(destination)
        if route in ("own", "passthrough"):
            self._passthrough.forward_tunnel(route, connection, destination)
            return
        connection.sendall(ESTABLISHED)
        if self._awaits_greeting(connection, destination):
            self._refuse_protocol(protocols.SERVER_FIRST, destination)
            return
        opening = connection.recv(_OPENING_BYTES, socket.MSG_PEEK)
        if self._refuse_unsupported(opening, destination):
            return
        if not opening.startswith(protocols.TLS_HANDSHAKE):
            self._serve(
                ClientConnection(connection, timing=self._timing),
                f"http://{target.removesuffix(':80')}",
            )
            return
        host = destination.host
        context = self._tls_context(host, client_hello.faster_curve(opening))
        try:
            secure = context.wrap_socket(connection, server_side=True)
        except (ssl.SSLError, ConnectionError) as error:
            # Node and asyncio hang up without the alert that would say why.
            if isinstance(error, ssl.SSLEOFError | ConnectionError) or "ALERT" in str(error):
                self._diagnostics.warn(distrust_warning(host, self._authority))
            return
        with secure, self._diagnostics.failing_on_error(_UNANSWERED), until_disconnect():
            quick_ack(secure)  # The request waits for an ack of the handshake's last message.
            opening = secure.recv(_OPENING_BYTES)
            if not self._refuse_unsupported(opening, destination):
                self._serve(
                    ClientConnection(secure, opening, self._timing),
                    f"https://{target.removesuffix(':443')}",
                )

    def _awaits_greeting(self, connection: socket.socket, destination: Address) -> bool:
        """Whether a client stays silent in a tunnel to a server that is not known to speak HTTP."""
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        if destination.port in (80, 443) or poll.poll(1000 * _SILENCE_S):
            return False
        recorded = (address(exchange.request.url) for exchange in self._player.cassette.exchanges)
        return destination not in recorded

    def _tls_context(self, host: str, curve: str | None) -> ssl.SSLContext:
        for renew in (False, True):
            with suppress(ssl.SSLError):
                return _load_tls_context(self._authority.leaf(host, renew), curve)
        raise RetapeError(
            f"the certificate for {host} cannot be loaded. Remove {self._authority.folder}."
        )

    def _refuse_unsupported(self, opening: bytes, destination: Address) -> bool:
        """Whether a tunnel carries an unsupported protocol, which is then refused."""
        if protocol := protocols.unsupported(opening):
            self._refuse_protocol(protocol, destination)
        return bool(protocol)

    def _refuse_protocol(self, protocol: str, destination: Address) -> None:
        """Counts one miss for each host."""
        text = protocols.warning(destination, protocol, replaying=True)

        def miss() -> None:
            with self._lock:
                if text not in self._refused_tunnels:
                    self._refused_tunnels.add(text)
                    self._diagnostics.warn(text)
                    self._player.refuse("CONNECT", f"tcp://{destination}", text)

        ignored = self._passthrough.routes.tunnel(destination) == "ignore"
        if not ignored and not self._passthrough.defer_miss(destination, miss):
            miss()


@lru_cache(256)
def _load_tls_context(leaf: Path, curve: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(leaf)
    context.set_alpn_protocols(["http/1.1"])
    context.num_tickets = 0
    if curve:
        context.set_ecdh_curve(curve)
    return context
