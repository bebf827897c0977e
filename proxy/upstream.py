"""The addon that decides how a request leaves: directly, or through the user's own proxy."""

import base64
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from mitmproxy import connection, http
from mitmproxy.proxy import server_hooks

from retape.cassettes.errors import RetapeError

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class Upstream:
    def __init__(self, environ: Mapping[str, str], own_port: int) -> None:
        def variable(name: str) -> str:
            return environ.get(name) or environ.get(name.upper()) or ""

        self._own_port = own_port
        self._bypass = {"no": variable("no_proxy")}
        self._proxies = {
            scheme: _parse(value)
            for scheme in ("http", "https")
            if (value := variable(f"{scheme}_proxy") or variable("all_proxy"))
        }

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        # These were meant for us, and the origin would not have seen them.
        for name in ("proxy-connection", "proxy-authorization"):
            request.headers.pop(name, None)
        proxy = self._proxies.get(request.scheme)
        via = None
        if proxy and not proxy_bypass_environment(f"{request.host}:{request.port}", self._bypass):
            port = proxy.port or (443 if proxy.scheme == "https" else 80)
            via = ("https" if proxy.scheme == "https" else "http", (proxy.hostname or "", port))
        if flow.server_conn.via != via:
            flow.server_conn = connection.Server(address=(request.host, request.port))
            flow.server_conn.via = via  # type: ignore[assignment]

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        assert flow.server_conn.address
        for proxy in self._proxies.values():
            if proxy.username and proxy.hostname == flow.server_conn.address[0]:
                pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
                flow.request.headers["Proxy-Authorization"] = b"Basic " + base64.b64encode(pair)

    def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        assert data.server.address
        host, port = data.server.address[:2]
        if port == self._own_port and host in _LOOPBACK:
            data.server.error = "the request is addressed to retape's own port"


def _parse(value: str) -> SplitResult:
    try:
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    raise RetapeError(
        "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// or https:// URL, and retape can "
        "chain to no other kind. Correct it or unset it."
    )
