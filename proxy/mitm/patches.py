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
    from mitmproxy import http, master, options
    from mitmproxy.addons import next_layer, proxyserver, tlsconfig  # noqa: F401
    from mitmproxy.proxy import context, events, layer, mode_servers
    from mitmproxy.proxy.layers import http as http_layer
    from mitmproxy.proxy.layers.http._events import RequestHeaders
    from mitmproxy.proxy.layers.http._http1 import Http1Client
    from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy

_INTERIM = re.compile(rb"HTTP/1\.[01] 1(?!01)\d\d\b.*?\n\r?\n", re.DOTALL)


class _InterimSkippingClient(Http1Client):
    """Skips a 100, 102 or 103, which mitmproxy treats as final, leaving the agent waiting."""

    def read_headers(self, event: events.ConnectionEvent) -> layer.CommandGenerator[None]:
        while interim := _INTERIM.match(bytes(self.buf)):
            self.buf.maybe_extract_at_most(interim.end())
        return super().read_headers(event)


class _BarePathStream(http_layer.HttpStream):
    """Notes that a request named no host, before mitmproxy copies the Host header."""

    def state_wait_for_request_headers(self, event: RequestHeaders) -> layer.CommandGenerator[None]:
        vars(event.request)["bare_path"] = not event.request.host
        yield from super().state_wait_for_request_headers(event)


vars(http_layer).update(Http1Client=_InterimSkippingClient, HttpStream=_BarePathStream)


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
