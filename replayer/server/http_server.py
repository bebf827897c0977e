"""The replay server: an HTTP proxy with no code to dial out. What may leave goes to `Passthrough`.

It gives each connection a thread, and leaves parsing to h11. An asynchronous framework would
take longer to import than a short replay takes to run.
"""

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
from retape.replayer.net import protocols
from retape.replayer.net.access import AccessControl, RefusedError
from retape.replayer.net.authority import Authority, distrust_warning
from retape.replayer.net.routes import Address, address
from retape.replayer.net.sockets import quick_ack, until_disconnect
from retape.replayer.server.connection import ESTABLISHED, ClientConnection
from retape.replayer.server.passthrough import Passthrough
from retape.replayer.server.player import Played, Player

_OPENING_BYTES = 16 * 1024
_UNANSWERED = "a request got no answer"

type Relay = Callable[[ClientConnection, Played, Request], bool]
"""Carries out a call that a what-if sends live. Returns whether the connection lives on."""


type ProtocolHandler = Callable[[ClientConnection, Request], bool | None]
"""Serves a request of a protocol that runs over HTTP, such as MCP; None for any other request."""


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
    ) -> None:
        self._player = player
        self._diagnostics = player.diagnostics
        self._authority = authority
        self._passthrough = passthrough
        self._pace = pace
        self._relay = relay
        self._access = access
        self._handlers = handlers
        self._refused_tunnels: set[str] = set()
        self._lock = threading.Lock()

    def handle(self, connection: socket.socket) -> None:
        """Serves one client's connection to its end. Any error of ours fails the run."""
        # The error is reported before the connection closes, and so before the agent can end.
        with connection, self._diagnostics.failing_on_error(_UNANSWERED), until_disconnect():
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._converse(ClientConnection(connection), "")

    def _converse(self, wire: ClientConnection, origin: str) -> None:
        try:
            while (head := wire.head()) and self._respond(wire, head, origin):
                pass
        except h11.RemoteProtocolError:  # Its text quotes the request, secrets included.
            self._diagnostics.warn("a request was cut off or is not HTTP/1.1, and got no answer.")

    def _respond(self, wire: ClientConnection, head: h11.Request, origin: str) -> bool:
        """Deals with one request. Returns whether the connection lives on, as do those below."""
        method, target = head.method.decode(), head.target.decode(errors="replace")
        headers = tuple(
            (name.decode(), value.decode(errors="replace"))
            for name, value in head.headers.raw_items()
        )
        url = origin + target if target.startswith("/") else target
        try:
            if method == "CONNECT" and not origin:
                if self._access:
                    self._access.connect(headers)
                self._open_tunnel(wire.socket, target)
                return False
            if self._access:
                url, headers, _ = self._access.admit(url, headers, "" if origin else None)
                head = _readdressed(head, url, headers)
        except RefusedError as refusal:
            return self._turn_away(wire, method, refusal)
        try:
            route = self._passthrough.routes.request(method, url, headers)
        except Exception as error:
            return wire.play(self._player.fail(method, url, error), method, pace=False)
        if route in ("own", "passthrough"):
            return self._passthrough.forward(route, wire, head, url)
        if route == "ignore":
            for _ in wire.parts():
                pass
            return wire.play(self._passthrough.receipt(method, url, headers), method, pace=False)
        try:
            body = wire.body(head)
        except LimitError as error:
            return wire.play(self._player.refuse(method, url, f"{error}."), method, pace=False)
        return self._answer(wire, head, Request(method, url, headers, body), body)

    def _answer(
        self, wire: ClientConnection, head: h11.Request, request: Request, body: bytes
    ) -> bool:
        parts = request.method, request.url, request.headers, body
        for handler in self._handlers:
            if (alive := handler(wire, request)) is not None:
                return alive
        if self._passthrough.hold(address(request.url), partial(self._player.answer, *parts)):
            return False
        may_dial = bool(self._relay) and not header(request.headers, "upgrade")
        answer = self._player.decide(*parts, may_dial)
        if isinstance(answer, Played):
            assert self._relay
            return self._relay(wire, answer, request)
        if answer.response and answer.response.status == 101:
            startup.websocket.converse(wire, head, answer, self._player, self._pace)
            return False
        return wire.play(answer, request.method, self._pace)

    def _turn_away(self, wire: ClientConnection, method: str, refusal: RefusedError) -> bool:
        for _ in wire.parts():
            pass
        self._diagnostics.warn(str(refusal))
        if refusal.miss:
            self._player.refuse(method, f"http://unknown.invalid{refusal.miss}", str(refusal))
        return wire.play(Exchange(Request(method, ""), refusal.response), method, pace=False)

    def _open_tunnel(self, connection: socket.socket, target: str) -> None:
        place = address(f"//{target}")
        route = self._passthrough.routes.tunnel(place)
        if route in ("own", "passthrough"):
            self._passthrough.carry(route, connection, place)
            return
        connection.sendall(ESTABLISHED)
        opening = connection.recv(_OPENING_BYTES, socket.MSG_PEEK)
        if self._refuses(opening, place):
            return
        if not opening.startswith(protocols.TLS_HANDSHAKE):
            self._converse(ClientConnection(connection), f"http://{target.removesuffix(':80')}")
            return
        host = place.host
        context = self._tls_context(host)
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
            if not self._refuses(opening, place):
                self._converse(
                    ClientConnection(secure, opening), f"https://{target.removesuffix(':443')}"
                )

    def _tls_context(self, host: str) -> ssl.SSLContext:
        for renew in (False, True):
            with suppress(ssl.SSLError):
                return _context(self._authority.leaf(host, renew))
        raise RetapeError(
            f"the certificate for {host} cannot be loaded. Remove {self._authority.folder}."
        )

    def _refuses(self, opening: bytes, place: Address) -> bool:
        """Whether a tunnel carries what no cassette can hold. That is one miss for each host."""
        if not (protocol := protocols.foreign(opening)):
            return False
        text = protocols.warning(place, protocol, replaying=True)

        def miss() -> None:
            with self._lock:
                if text not in self._refused_tunnels:
                    self._refused_tunnels.add(text)
                    self._diagnostics.warn(text)
                    self._player.refuse("CONNECT", f"tcp://{place}", text)

        if self._passthrough.routes.tunnel(place) != "ignore" and not self._passthrough.hold(
            place, miss
        ):
            miss()
        return True


@lru_cache(256)
def _context(leaf: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(leaf)
    context.set_alpn_protocols(["http/1.1"])
    context.num_tickets = 0
    return context
