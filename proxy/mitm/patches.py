"""Every use of mitmproxy's internals. Importing this module applies the patches.

pyproject.toml pins mitmproxy to one major version for these patches, and
tests/proxy/mitm/test_patches.py fails when a release of mitmproxy moves what they rely on.
"""

import asyncio
import re
import sys
import warnings
from collections.abc import Awaitable, Callable
from importlib.util import find_spec, module_from_spec

import h11
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer

from retape.replayer.net import protocols


def _defer_default_addons() -> None:
    """Keeps `mitmproxy.addons` from importing every addon, and with them Flask and an LDAP client.

    Those imports double a recording's start-up time. Only `default_addons` needs them, so they
    load when that function is first accessed.
    """
    name = "mitmproxy.addons"
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or spec.loader is None:
        return
    package, loader = module_from_spec(spec), spec.loader

    def load(attribute: str) -> object:
        if attribute != "default_addons":
            raise AttributeError(attribute)
        loader.exec_module(package)
        return vars(package)[attribute]

    vars(package)["__getattr__"] = load
    sys.modules[name] = vars(sys.modules["mitmproxy"])["addons"] = package


_defer_default_addons()

# Warnings from mitmproxy's imports would fail a test suite that treats warnings as errors.
with warnings.catch_warnings(action="ignore"):
    from mitmproxy import connection, http, master, options
    from mitmproxy.addons import next_layer, proxyserver, tlsconfig  # noqa: F401
    from mitmproxy.proxy import commands, context, events, layer, mode_servers
    from mitmproxy.proxy.layers import http as http_layer
    from mitmproxy.proxy.layers import tls as tls_layer
    from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
    from mitmproxy.proxy.layers.http._events import (
        ErrorCode,
        RequestHeaders,
        RequestTrailers,
        ResponseProtocolError,
        ResponseTrailers,
    )
    from mitmproxy.proxy.layers.http._http1 import Http1Client, Http1Connection, Http1Server
    from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy

_INTERIM = re.compile(rb"[\r\n]+|HTTP/1\.[01] 1(?!01)\d\d\b.*?\n\r?\n", re.DOTALL)
_LAST_CHUNK = b"0\r\n\r\n"


class _WithTrailers(Http1Connection):
    """Reads and sends HTTP/1 trailers, on which mitmproxy raises, leaving the agent waiting."""

    _trailers_to_send = b""

    def read_body(self, event: events.Event) -> layer.CommandGenerator[None]:
        reader = self.body_reader
        if isinstance(reader, ChunkedReader) and not isinstance(reader, _TrailerReader):
            message = self.request if isinstance(self, Http1Server) else self.response
            assert message
            self.body_reader = _TrailerReader(message)
        return super().read_body(event)

    def send(self, event: HttpEvent) -> layer.CommandGenerator[None]:
        if isinstance(event, RequestTrailers | ResponseTrailers):
            self._trailers_to_send = bytes(event.trailers)
            return
        # The event that follows the trailers is the end of their message.
        trailers, self._trailers_to_send = self._trailers_to_send, b""
        for command in super().send(event):
            if trailers and isinstance(command, commands.SendData) and command.data == _LAST_CHUNK:
                command.data, trailers = b"0\r\n%s\r\n" % trailers, b""
            yield command


class _TrailerReader(ChunkedReader):
    """Moves the trailers from the end of a body to its message."""

    def __init__(self, message: http.Message) -> None:
        super().__init__()
        self._message = message

    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        event = super().__call__(buf)
        if isinstance(event, h11.EndOfMessage) and event.headers:
            fields = event.headers.raw_items()
            self._message.trailers = http.Headers((bytes(k), bytes(v)) for k, v in fields)
            return h11.EndOfMessage()
        return event


class _Server(_WithTrailers, Http1Server):
    """The connection to the agent."""


class _Client(_WithTrailers, Http1Client):
    """The connection to an origin. Left to itself, mitmproxy would keep the agent waiting after a
    100, 102 or 103, which it treats as final, and after an answer that is not HTTP."""

    def read_headers(self, event: events.ConnectionEvent) -> layer.CommandGenerator[None]:
        while interim := _INTERIM.match(bytes(self.buf)):
            self.buf.maybe_extract_at_most(interim.end())
        problem = vars(self.conn).get("tls_error") if not self.buf else None
        problem = problem or protocols.not_a_response(bytes(self.buf))
        if problem and self.stream_id:
            self.state = self.done
            yield commands.CloseConnection(self.conn)
            code = ErrorCode.GENERIC_SERVER_ERROR
            yield ReceiveHttp(ResponseProtocolError(self.stream_id, problem, code))
        else:
            yield from super().read_headers(event)


def _receive_tls_data(self: tls_layer.ServerTLSLayer, data: bytes) -> layer.CommandGenerator[None]:
    """Ends a connection on a TLS error after the handshake, which mitmproxy only logs.

    In TLS 1.3, that is when an origin refuses a client for its certificate.
    """
    error = ""
    for command in tls_layer.TLSLayer.receive_data(self, data):
        if isinstance(command, commands.Log) and command.message.startswith("TLS Error"):
            error = vars(self.conn)["tls_error"] = command.message
        yield command
    if error:
        self.conn.state &= ~connection.ConnectionState.CAN_READ
        yield from self.event_to_child(events.ConnectionClosed(self.conn))


class _BarePathStream(http_layer.HttpStream):
    """Notes that a request named no host, before mitmproxy copies the Host header."""

    def state_wait_for_request_headers(self, event: RequestHeaders) -> layer.CommandGenerator[None]:
        vars(event.request)["bare_path"] = not event.request.host
        yield from super().state_wait_for_request_headers(event)


vars(http_layer).update(Http1Client=_Client, Http1Server=_Server, HttpStream=_BarePathStream)
tls_layer.ServerTLSLayer.receive_data = _receive_tls_data  # type: ignore[assignment,method-assign]


def has_bare_path(request: http.Request) -> bool:
    """Whether the request line held only a path, as from a client that uses a base URL."""
    return bool(vars(request)["bare_path"])


def new_master(confdir: str) -> master.Master:
    """A master that does not pass the log records of the whole process to its addons."""
    engine = master.Master(options.Options(confdir=confdir))
    engine._legacy_log_events.uninstall()
    return engine


def stream_handler(
    manager: proxyserver.Proxyserver,
) -> Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]:
    """Serves a connection that retape accepted. mitmproxy has no public way to adopt a socket."""
    return mode_servers.RegularInstance.make("regular", manager).handle_stream


def through_upstream_proxy(connection: context.Context, inner: layer.Layer) -> layer.Layer:
    """`inner` inside a CONNECT tunnel, which mitmproxy by itself opens only for HTTP."""
    stack = HttpUpstreamProxy.make(connection, send_connect=True)
    stack /= inner
    return stack[0]
