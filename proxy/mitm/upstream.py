"""The addon that sends a request directly or through the user's proxy."""

import asyncio
from contextlib import suppress

from mitmproxy import connection, http
from mitmproxy.net.http.url import hostport
from mitmproxy.proxy import server_hooks

from retape.proxy.outbound.policy import PROXY_HEADERS, OutboundPolicy, credentials, location

_OWN_ADDRESSES = ("127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1")


class Upstream:
    def __init__(self, outbound: OutboundPolicy, own_port: int) -> None:
        self._outbound = outbound
        self._own_port = own_port

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        for name in PROXY_HEADERS:
            request.headers.pop(name, None)
        if request.headers.get("upgrade", "").lower() == "h2c":
            # The offer of HTTP/2 is optional, and without it the call can be recorded.
            for name in ("upgrade", "http2-settings", "connection"):
                request.headers.pop(name, None)
        proxy = self._outbound.proxy(request.scheme, request.host, request.port)
        via = None
        if proxy and flow.metadata.get("route") != "own":
            if request.scheme == proxy.scheme == "http" and "upgrade" not in request.headers:
                # Proxies often refuse CONNECT to port 80, so plain HTTP is not tunnelled.
                request.authority = request.host_header or hostport(
                    "http", request.host, request.port
                )
                request.data.host, request.data.port = location(proxy)
                request.headers.update(credentials(proxy))
            else:
                via = (proxy.scheme, location(proxy))
        if flow.server_conn.via != via:
            flow.server_conn = connection.Server(address=(request.host, request.port))
            flow.server_conn.via = via  # type: ignore[assignment]

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        for proxy in self._outbound.proxies.values():
            if location(proxy) == flow.server_conn.address:
                flow.request.headers.update(credentials(proxy))

    async def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        assert data.server.address
        host, port = data.server.address[:2]
        if port == self._own_port:
            # A request to the proxy itself would loop. Resolving catches every alias.
            with suppress(OSError):
                found = await asyncio.get_running_loop().getaddrinfo(host, port)
                if any(address[0] in _OWN_ADDRESSES for *_, address in found):
                    data.server.error = "the request is addressed to retape's own port"
