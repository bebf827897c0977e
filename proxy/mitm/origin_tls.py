"""The addon that sets up TLS, and names the cause when a connection to an origin fails."""

import asyncio
from collections.abc import Callable

from mitmproxy import connection, ctx, http, tls
from mitmproxy.addons import tlsconfig
from OpenSSL import SSL

from retape.proxy.outbound.policy import OutboundPolicy
from retape.proxy.outbound.tls import HANDSHAKE_S, STALLED
from retape.replayer.net.routes import Address


class OriginTls(tlsconfig.TlsConfig):
    """Must precede the recorder, which stores the error message that this addon rewrites."""

    name = "tlsconfig"

    def __init__(
        self, outbound: OutboundPolicy, hang_up: Callable[[connection.Client], None]
    ) -> None:
        """`hang_up` closes the connections to origins that were opened for a client."""
        self._outbound = outbound
        self._hang_up = hang_up
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._stalled: set[str] = set()
        self._asked_for_certificate: set[Address] = set()

    def tls_start_server(self, tls_start: tls.TlsData) -> None:
        assert isinstance(tls_start.conn, connection.Server) and tls_start.conn.address
        target, client = Address(*tls_start.conn.address[:2]), tls_start.context.client
        # mitmproxy's option cannot tell ports apart, so it is set for each connection.
        file = self._outbound.certificate(*target)
        if ctx.options.client_certs != (wanted := file and str(file)):
            ctx.options.client_certs = wanted
        try:
            super().tls_start_server(tls_start)
        except RuntimeError:
            # mitmproxy could not load a file. The policy raises an error that says which, and why.
            self._outbound.check_ca_files()
            self._outbound.context_for(*target)
            raise

        def note_request(secure: SSL.Connection, _where: int, _result: int) -> None:
            if b"certificate request" in secure.get_state_string():
                self._asked_for_certificate.add(target)

        def give_up() -> None:
            self._stalled.add(client.id)
            self._hang_up(client)

        assert tls_start.ssl_conn
        tls_start.ssl_conn.set_info_callback(note_request)
        self._stop_timer(client)
        self._timers[client.id] = asyncio.get_running_loop().call_later(HANDSHAKE_S, give_up)

    def tls_established_server(self, data: tls.TlsData) -> None:
        self._stop_timer(data.context.client)

    def tls_failed_server(self, data: tls.TlsData) -> None:
        self._stop_timer(data.context.client)

    def client_disconnected(self, client: connection.Client) -> None:
        self._stop_timer(client)
        self._stalled.discard(client.id)

    def error(self, flow: http.HTTPFlow) -> None:
        if flow.response or not flow.error:
            return
        target = Address(flow.request.host, flow.request.port)
        if flow.client_conn.id in self._stalled:
            flow.error.msg = STALLED
        elif flow.request.scheme == "https":
            asked = target in self._asked_for_certificate
            flow.error.msg = self._outbound.explain(flow.error.msg, target, asked)
        elif flow.error.msg == "server closed connection":
            flow.error.msg += " without an answer. If that port expects TLS, use https://"

    def _stop_timer(self, client: connection.Client) -> None:
        if timer := self._timers.pop(client.id, None):
            timer.cancel()
