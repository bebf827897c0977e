"""Forwards unrecorded traffic to its destination."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import SplitResult, urlsplit

import h11

from retape.cassettes.limits import HEAD_BYTES
from retape.proxy.outbound import policy
from retape.proxy.outbound.policy import OutboundPolicy
from retape.replayer.net import protocols
from retape.replayer.net.routes import Address, address
from retape.replayer.net.sockets import until_disconnect
from retape.replayer.server.connection import ESTABLISHED, ClientConnection

_READ_BYTES = 256 * 1024
_DIAL_S = 30
_PROXY_HEADERS = {name.encode() for name in policy.PROXY_HEADERS}


class Tunnel:
    """Each method raises OSError if the destination cannot be reached."""

    def __init__(
        self,
        outbound: OutboundPolicy,
        new_socket: Callable[[int], socket.socket] = socket.socket,
    ) -> None:
        """`new_socket` creates a socket in the agent's network namespace."""
        self._outbound = outbound
        self._new_socket = new_socket

    def dial(self, target: Address, own: bool = False) -> socket.socket:
        """The connection that a CONNECT request asks for."""
        return self._dial(target, own, None if own else self._outbound.proxy("https", *target))

    def forward_tunnel(self, client: socket.socket, target: Address, own: bool) -> None:
        """Serves a CONNECT request until the tunnel closes."""
        try:
            server = self.dial(target, own)
        except OSError:
            client.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
            raise
        with server:
            splice(client, server, b"", ESTABLISHED)

    def forward(self, client: ClientConnection, head: h11.Request, url: str, own: bool) -> bool:
        """Serves one request. Returns whether the client's connection stays open."""
        parts, target = urlsplit(url), address(url)
        headers = [h for h in head.headers.raw_items() if h[0].lower() not in _PROXY_HEADERS]
        if b"host" not in dict(head.headers):
            headers.append((b"Host", str(target).encode()))
        path = url.removeprefix(f"{parts.scheme}://{parts.netloc}") or "/"
        proxy = None if own else self._outbound.proxy(parts.scheme, *target)
        with ExitStack() as stack:
            if proxy and parts.scheme == "http" and b"upgrade" not in dict(head.headers):
                # Proxies often refuse CONNECT to port 80, so plain HTTP is not tunnelled.
                server = stack.enter_context(self._dial_proxy(proxy))
                path, headers = url, headers + policy.credentials(proxy)
            else:
                server = stack.enter_context(self._dial(target, own, proxy))
            if parts.scheme == "https":
                with self._explaining(target):
                    context = self._outbound.context_for(*target)
                    server = stack.enter_context(_start_tls(context, server, target.host))
            request = h11.Request(method=head.method, target=path, headers=headers)
            with until_disconnect(), suppress(h11.RemoteProtocolError), self._explaining(target):
                return _relay(client, request, server)
        return False

    def _dial(self, target: Address, own: bool, proxy: SplitResult | None) -> socket.socket:
        if own:
            return self._dial_own(target)
        if not proxy:
            return _connect(target)
        server = self._dial_proxy(proxy)
        lines = [f"CONNECT {target} HTTP/1.1".encode(), f"Host: {target}".encode()]
        lines += [b": ".join(header) for header in policy.credentials(proxy)]
        with ExitStack() as on_error:
            on_error.enter_context(server)
            server.sendall(b"\r\n".join([*lines, b"", b""]))
            # A byte at a time, because what follows the head belongs to the client.
            reply = b""
            while not reply.endswith(b"\r\n\r\n") and len(reply) < HEAD_BYTES:
                if not (more := server.recv(1)):
                    break
                reply += more
            if reply[9:10] != b"2":
                raise OSError("your proxy refused the tunnel")
            on_error.pop_all()
        return server

    def _dial_own(self, target: Address) -> socket.socket:
        # No DNS lookup is made, so the connection cannot leave the machine.
        named = target.host.endswith("localhost")
        for host in ("127.0.0.1", "::1") if named else (target.host,):
            server = self._new_socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
            if not server.connect_ex((host, target.port)):
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return server
            server.close()
        raise OSError("connection refused")

    def _dial_proxy(self, proxy: SplitResult) -> socket.socket:
        host, port = policy.location(proxy)
        server = _connect((host, port))
        if proxy.scheme == "https":
            return _start_tls(self._outbound.tls_context, server, host)
        return server

    @contextmanager
    def _explaining(self, target: Address) -> Iterator[None]:
        try:
            yield
        except ssl.SSLError as error:
            reason = self._outbound.explain(str(error), target)
            if reason == str(error):
                raise
            raise OSError(reason) from None


def _start_tls(context: ssl.SSLContext, server: socket.socket, host: str) -> socket.socket:
    if isinstance(server, ssl.SSLSocket):
        raise OSError("an entry with a path cannot go through an https:// proxy")
    return context.wrap_socket(server, server_hostname=host)


def _connect(target: tuple[str, int]) -> socket.socket:
    server = socket.create_connection(target, _DIAL_S)
    server.settimeout(None)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def _relay(client: ClientConnection, request: h11.Request, server: socket.socket) -> bool:
    http = h11.Connection(h11.CLIENT, max_incomplete_event_size=HEAD_BYTES)
    server.sendall(http.send(request))
    for part in client.iter_body():
        server.sendall(http.send(h11.Data(part)))
    server.sendall(http.send(h11.EndOfMessage(headers=client.trailers)))
    while True:
        awaits_head = http.their_state is h11.SEND_RESPONSE
        if awaits_head and (problem := protocols.not_a_response(http.trailing_data[0])):
            raise OSError(problem)
        try:
            event = http.next_event()
        except h11.RemoteProtocolError:  # The error's text quotes the response.
            raise OSError("the response was cut off or is not valid HTTP/1.1") from None
        if event is h11.NEED_DATA:
            http.receive_data(server.recv(_READ_BYTES))
        elif isinstance(event, h11.InformationalResponse):
            if event.status_code == 101:
                client.send(event)
                splice(client.socket, server, client.http.trailing_data[0], http.trailing_data[0])
                return False
        elif isinstance(event, h11.Response):
            # h11 sends only HTTP/1.1, whatever the server's version.
            headers = event.headers.raw_items()
            client.send(
                h11.Response(status_code=event.status_code, headers=headers, reason=event.reason)
            )
        elif isinstance(event, h11.Data):
            client.send(event)
        elif isinstance(event, h11.EndOfMessage):
            client.end(event.headers.raw_items())
            return client.next_cycle()
        else:
            return False


def splice(client: socket.socket, server: socket.socket, up: bytes, down: bytes) -> None:
    upward = threading.Thread(target=_copy, args=(client, server, up), daemon=True)
    upward.start()
    _copy(server, client, down)
    upward.join()


def _copy(source: socket.socket, sink: socket.socket, first: bytes) -> None:
    how = socket.SHUT_RDWR
    with suppress(OSError):
        if first:
            sink.sendall(first)
        while data := source.recv(_READ_BYTES):
            sink.sendall(data)
        how = socket.SHUT_WR
    with suppress(OSError):
        # SSLSocket's own method would switch the other direction to plain text.
        socket.socket.shutdown(sink, how)
