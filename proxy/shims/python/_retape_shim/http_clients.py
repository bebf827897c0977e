"""Sends the HTTP clients that ignore the proxy variables through retape.

The shim patches the place where each client opens a connection, never `socket` or `ssl`, which
other protocols share. Host names go to the proxy unresolved.

RETAPE_SHIM_PROXY (a URL) and RETAPE_SHIM_CA (a file) are read at each connection. While the first
is unset, the patches change nothing.
"""

from __future__ import annotations

import sys
from _weakrefset import WeakSet  # Already loaded, unlike `weakref`.
from io import FileIO

from .imports import on_import
from .settings import setting

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Address = tuple[str, int]

_MARK = "_retape_shim"
_UNPATCHED = (
    "its calls may go live. Give the client the proxy in HTTPS_PROXY, or replay with --isolate."
)
_SOCKS_TYPES = (1, 2)  # PySocks's numbers for SOCKS4 and SOCKS5.
_connections: WeakSet[Any] = WeakSet()


def disconnect() -> None:
    """Closes pooled connections, so that each client reconnects with the current settings."""
    for connection in list(_connections):
        try:
            if hasattr(connection, "get_extra_info"):  # httpcore's pool notices the shutdown.
                connection.get_extra_info("socket").shutdown(2)
            else:
                connection.close()
        except (AttributeError, OSError):
            continue
    _connections.clear()


def proxy_address() -> Address | None:
    host, _, port = setting("RETAPE_SHIM_PROXY").rpartition("/")[2].rpartition(":")
    return (host, int(port)) if host else None


def _trust(context: Any) -> None:
    """Adds retape's CA to an SSL context, once."""
    file = setting("RETAPE_SHIM_CA")
    if file and context is not None and proxy_address() and getattr(context, _MARK, None) != file:
        context.load_verify_locations(cafile=file)
        setattr(context, _MARK, file)


def _holds_our_ca(bundle: Any) -> bool:
    """Whether a CA file starts with retape's. Comparing is much quicker than loading the CA."""
    if not isinstance(bundle, str):  # FileIO would take False for standard input, and close it.
        return False
    try:  # Not `open`, which a test may have replaced with a mock.
        with FileIO(setting("RETAPE_SHIM_CA")) as ours, FileIO(bundle) as theirs:
            certificate = ours.readall()
            return theirs.read(len(certificate)) == certificate
    except (OSError, TypeError, ValueError):
        return False


def _connect_request(host: str, port: int) -> bytes:
    name = f"[{host.strip('[]')}]" if ":" in host else host.encode("idna").decode()
    return f"CONNECT {name}:{port} HTTP/1.1\r\nHost: {name}:{port}\r\n\r\n".encode()


class _Reply:
    """The proxy's reply to CONNECT. No data follows, since an HTTP client sends first."""

    def __init__(self, error: Callable[[str], Exception]) -> None:
        self._error = error
        self._data = b""

    def completed_by(self, data: bytes) -> bool:
        self._data += data
        if data and b"\r\n\r\n" not in self._data:
            return False
        status = self._data.partition(b"\r\n")[0].decode("latin-1")
        if not data or status.split()[1:2] != ["200"]:
            raise self._error(f"retape opened no tunnel: {status or 'it hung up'}")
        return True


def _tunnel(sock: Any, host: str, port: int, error: Callable[[str], Exception]) -> None:
    try:
        sock.sendall(_connect_request(host, port))
        reply = _Reply(error)
        while not reply.completed_by(sock.recv(4096)):
            pass
    except BaseException:
        sock.close()
        raise


def _http_client(module: Any) -> None:
    original, put = module.HTTPConnection.connect, module.HTTPConnection.putrequest

    def putrequest(self: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
        self._retape_for_a_proxy = self.default_port == 80 and str(url).startswith("http://")
        return put(self, method, url, *args, **options)

    def connect(self: Any) -> Any:
        _connections.add(self)
        proxy = proxy_address()
        if not proxy:
            return original(self)
        dial = self._create_connection
        # In every patch: if the client has its own proxy, retape replaces that proxy.
        for_a_proxy = self._tunnel_host or getattr(self, "_retape_for_a_proxy", False)

        def dial_proxy(address: Address, *args: Any, **options: Any) -> Any:
            sock = dial(proxy, *args, **options)
            if address != proxy and not for_a_proxy:
                _tunnel(sock, *address, ConnectionError)
            return sock

        _trust(getattr(self, "_context", None))
        self._create_connection = dial_proxy
        try:
            return original(self)
        finally:
            self._create_connection = dial

    module.HTTPConnection.connect = connect
    module.HTTPConnection.putrequest = putrequest


def _httplib2(module: Any) -> None:
    """httplib2 replaces http.client's `connect` with one that needs PySocks to use a proxy."""

    def patch(connection_class: Any) -> None:
        original = connection_class.connect

        def connect(self: Any) -> Any:
            _connections.add(self)
            proxy, own = proxy_address(), self.proxy_info
            if not proxy or getattr(own, "proxy_type", None) in _SOCKS_TYPES:
                return original(self)
            if own and (own.proxy_host, own.proxy_port) == proxy:
                self.proxy_info = None  # The connection may be used again after the run.
            return super(connection_class, self).connect()

        connection_class.connect = connect

    patch(module.HTTPConnectionWithTimeout)
    patch(module.HTTPSConnectionWithTimeout)


def _urllib3(module: Any) -> None:
    original, wrap = module.HTTPConnection._new_conn, module.ssl_wrap_socket

    def new_conn(self: Any) -> Any:
        _connections.add(self)
        proxy = proxy_address()
        if not proxy:
            return original(self)
        address = self._dns_host, self.port
        self._dns_host, self.port = proxy
        try:
            sock = original(self)
        finally:
            self._dns_host, self.port = address
        # urllib3 switches Nagle's algorithm on behind a proxy, which stalls a call for 40 ms.
        sock.setsockopt(6, 1, 1)  # IPPROTO_TCP, TCP_NODELAY
        if address != proxy and not getattr(self, "proxy", None):
            _tunnel(sock, self.host, self.port, lambda why: module.NewConnectionError(self, why))
        return sock

    def ssl_wrap_socket(*args: Any, **options: Any) -> Any:
        if not _holds_our_ca(options.get("ca_certs")):  # urllib3 loads that file itself.
            _trust(options.get("ssl_context"))
        return wrap(*args, **options)

    module.HTTPConnection._new_conn = new_conn
    module.ssl_wrap_socket = ssl_wrap_socket


def _aiohttp(module: Any) -> None:
    make_url = sys.modules["yarl"].URL
    original, get_context = module.TCPConnector.connect, module.TCPConnector._get_ssl_context

    async def connect(self: Any, req: Any, *args: Any, **options: Any) -> Any:
        if proxy_address():
            req.update_proxy(make_url(setting("RETAPE_SHIM_PROXY")), None, None)
            if req.url.scheme == "ws":  # A request line to a proxy must use http://.
                req.url = req.url.with_scheme("http")
        return await original(self, req, *args, **options)

    def get_ssl_context(self: Any, req: Any) -> Any:
        context = get_context(self, req)
        _trust(context)
        return context

    module.TCPConnector.connect = connect
    module.TCPConnector._get_ssl_context = get_ssl_context


class _Backend:
    """Replaces httpcore's network backend while a connection opens."""

    def __init__(self, backend: Any, request: Any, error: Callable[[str], Exception]) -> None:
        self._backend = backend
        self._error = error
        self._for_a_proxy = not request.url.target.startswith((b"/", b"*"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def connect_tcp(self, host: str, port: int, **options: Any) -> Any:
        proxy = proxy_address() or (host, port)
        stream = self._backend.connect_tcp(*proxy, **options)
        if (host, port) != proxy and not self._for_a_proxy:
            reply, timeout = _Reply(self._error), options.get("timeout")
            try:
                stream.write(_connect_request(host, port), timeout)
                while not reply.completed_by(stream.read(4096, timeout)):
                    pass
            except BaseException:
                stream.close()
                raise
        return _trust_on_tls(stream)


class _AsyncBackend(_Backend):
    async def connect_tcp(self, host: str, port: int, **options: Any) -> Any:
        proxy = proxy_address() or (host, port)
        stream = await self._backend.connect_tcp(*proxy, **options)
        if (host, port) != proxy and not self._for_a_proxy:
            reply, timeout = _Reply(self._error), options.get("timeout")
            try:
                await stream.write(_connect_request(host, port), timeout)
                while not reply.completed_by(await stream.read(4096, timeout)):
                    pass
            except BaseException:
                await stream.aclose()
                raise
        return _trust_on_tls(stream)


def _trust_on_tls(stream: Any) -> Any:
    original = stream.start_tls

    def start_tls(ssl_context: Any, *args: Any, **options: Any) -> Any:
        _trust(ssl_context)
        return original(ssl_context, *args, **options)

    stream.start_tls = start_tls
    return stream


def _httpcore(module: Any) -> None:
    original = module.HTTPConnection._connect

    def connect(self: Any, request: Any) -> Any:
        backend = self._network_backend
        if proxy_address():
            self._network_backend = _Backend(backend, request, module.ConnectError)
        try:
            stream = original(self, request)
            _connections.add(stream)
            return stream
        finally:
            self._network_backend = backend

    module.HTTPConnection._connect = connect


def _async_httpcore(module: Any) -> None:
    original = module.AsyncHTTPConnection._connect

    async def connect(self: Any, request: Any) -> Any:
        backend = self._network_backend
        if proxy_address():
            self._network_backend = _AsyncBackend(backend, request, module.ConnectError)
        try:
            stream = await original(self, request)
            _connections.add(stream)
            return stream
        finally:
            self._network_backend = backend

    module.AsyncHTTPConnection._connect = connect


_PATCHES = {
    "http.client": _http_client,
    "httplib2": _httplib2,
    "urllib3.connection": _urllib3,
    "aiohttp.connector": _aiohttp,
    "httpcore._sync.connection": _httpcore,
    "httpcore._async.connection": _async_httpcore,
    "httpcore2._sync.connection": _httpcore,
    "httpcore2._async.connection": _async_httpcore,
}


def install() -> None:
    for name, patch in _PATCHES.items():
        on_import(name, patch, _UNPATCHED)
