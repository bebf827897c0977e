"""The addon that records the calls routed to the cassette, and forwards the rest."""

import socket
from collections.abc import Callable
from contextlib import suppress

from mitmproxy import http
from mitmproxy.proxy import layer, layers

from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.model import Exchange, Failure, Request
from retape.proxy.mitm import patches
from retape.proxy.mitm.recorder import Recorder
from retape.proxy.outbound import policy
from retape.proxy.outbound.tunnel import Tunnel
from retape.proxy.writers import Writers
from retape.replayer.net import protocols
from retape.replayer.net.routes import Address, Routes, address


class RoutingRecorder(Recorder):
    def __init__(
        self,
        writers: Writers,
        routes: Routes,
        outbound: policy.OutboundPolicy,
        detach: Callable[[http.HTTPFlow], socket.socket],
        diagnostics: Diagnostics,
    ) -> None:
        """`detach` takes a flow's client socket away from mitmproxy."""
        super().__init__(writers, diagnostics)
        self._routes = routes
        self._tunnel = Tunnel(outbound)
        self._outbound = outbound
        self._detach = detach
        self._deferred: list[tuple[Address, Exchange | None, str]] = []

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error:  # Refused by AccessAddon.
            return
        target = address(f"//{Address(flow.request.host, flow.request.port)}")
        route = self._routes.tunnel(target)
        if route == "cassette":
            return
        # mitmproxy waits for the client's first bytes, but some servers send first.
        client = self._detach(flow)
        flow.kill()  # type: ignore[no-untyped-call]

        def forward() -> None:
            with client, suppress(OSError):  # The client sees a 502 or a closed socket.
                self._tunnel.forward_tunnel(client, target, route == "own")

        self._diagnostics.debug(f"CONNECT {target}: {route}, not recorded")
        self._diagnostics.start_thread(f"the tunnel to {target} was cut off", forward)

    def next_layer(self, choice: layer.NextLayer) -> None:
        """Forwards unrecordable protocols as raw TCP. mitmproxy would break or not report them."""
        context = choice.context
        protocol = protocols.unsupported(choice.data_client())  # type: ignore[no-untyped-call]
        if not (protocol and context.server.address):
            return
        target = Address(*context.server.address[:2])
        self._defer(target, None, protocols.warning(target, protocol, replaying=False))
        choice.layer = layers.TCPLayer(context, ignore=True)
        if not context.client.tls and (proxy := self._outbound.proxy("https", *target)):
            context.server.via = proxy.scheme, policy.location(proxy)  # type: ignore[assignment]
            choice.layer = patches.through_upstream_proxy(context, choice.layer)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not (flow.response or flow.error):
            super().requestheaders(flow)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        # The agent's server may have begun to listen since the request was routed.
        with self._guard(flow):
            if (call := self._open.get(flow.id)) and self._routes.owns(address(call.head.url)):
                self._drop(call)
        super().responseheaders(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        call = self._open.get(flow.id)
        if call and flow.error and not flow.response and flow.client_conn.connected:
            target, reason = address(call.head.url), flow.error.msg
            with self._guard(flow):
                if self._routes.may_be_starting(target):
                    exchange = self._exchange(call, Failure("disconnect", reason))
                    self._defer(target, exchange, f"{call.head.method} {target.host}: {reason}")
                    self._drop(call)
        super().error(flow)

    def _route(self, head: Request) -> str:
        return self._routes.request(head.method, head.url, head.headers)

    def _defer(self, target: Address, exchange: Exchange | None, warning: str) -> None:
        """Defers a failure until `close`, which drops it if `target` became the agent's server."""
        if exchange or self._routes.may_be_starting(target):
            self._deferred.append((target, exchange, warning))
        elif not self._routes.has_owned(target):
            self._diagnostics.warn(warning)

    def close(self) -> None:
        super().close()
        for target, exchange, warning in self._deferred:
            if not self._routes.has_owned(target):
                self._diagnostics.warn(warning)
                if exchange:
                    writer = self._writers.take("")
                    try:
                        writer.add(exchange)
                    except Exception as fault:
                        self._diagnostics.fail(f"a call to {target} was not recorded", fault)
                        writer.lose(None)
                    self._writers.release(writer)
