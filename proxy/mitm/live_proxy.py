"""Runs mitmproxy in a thread, on a socket that is already bound."""

import asyncio
import logging
import socket
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import closing

from mitmproxy import http, tls
from mitmproxy.addons import next_layer, proxyserver
from mitmproxy.connection import Client
from mitmproxy.proxy import server_hooks

from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.limits import BODY_BYTES
from retape.proxy.mitm import patches
from retape.proxy.mitm.access_addon import AccessAddon
from retape.proxy.mitm.origin_tls import OriginTls
from retape.proxy.mitm.routing import RoutingRecorder
from retape.proxy.mitm.silent_tunnels import SilentTunnels
from retape.proxy.mitm.upstream import Upstream
from retape.proxy.outbound.policy import OutboundPolicy
from retape.proxy.outbound.tunnel import Tunnel
from retape.proxy.writers import Writers
from retape.replayer.net.access import AccessControl
from retape.replayer.net.authority import Authority, distrust_warning
from retape.replayer.net.callers import Callers
from retape.replayer.net.routes import Routes
from retape.replayer.net.sockets import is_disconnect, quick_ack
from retape.replayer.shim_log import ShimLog

_DRAIN_S = 0.5
_LOG = logging.getLogger("mitmproxy")
_LOG.addHandler(logging.NullHandler())


class _ErrorHandler(logging.Handler):
    """mitmproxy only logs an exception in an addon or a layer. This handler fails the run."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        super().__init__(logging.ERROR)
        self._diagnostics = diagnostics

    def emit(self, record: logging.LogRecord) -> None:
        self.report(record.exc_info[1] if record.exc_info else None)

    def report(self, error: BaseException | None) -> None:
        if isinstance(error, Exception) and not is_disconnect(error):
            self._diagnostics.fail("a call may not have been recorded", error)


class LiveProxy:
    """Forwards calls to the real services, and records those routed to the cassette."""

    def __init__(
        self,
        listener: socket.socket,
        authority: Authority,
        outbound: OutboundPolicy,
        writers: Writers,
        routes: Routes,
        diagnostics: Diagnostics,
        access: AccessControl | None = None,
        shim_log: ShimLog | None = None,
    ) -> None:
        _ = outbound.proxies  # Rejects an unusable proxy variable before any call.
        self._listener = listener
        self._authority = authority
        self._diagnostics = diagnostics
        self._callers = Callers(shim_log or ShimLog())
        self._errors = _ErrorHandler(diagnostics)
        self._access = [AccessAddon(access, diagnostics)] if access else []
        self._recorder = RoutingRecorder(writers, routes, outbound, self._detach, diagnostics)
        self._tls = OriginTls(outbound, self._hang_up)
        self._silent = SilentTunnels(Tunnel(outbound), self._detach, diagnostics)
        self._upstream = Upstream(outbound, listener.getsockname()[1])
        self._ca_bundle = authority.bundle(outbound.ca_files, with_ours=False)
        self._clients: dict[object, asyncio.StreamWriter] = {}
        self._servers: dict[str, asyncio.StreamWriter] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._submit(self._start()).result()

    def stop(self) -> None:
        self._submit(self._stop()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_DRAIN_S)

    def _run(self) -> None:
        with closing(self._loop):
            self._loop.run_forever()

    def _submit[T](self, work: Coroutine[object, object, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _start(self) -> None:
        _LOG.propagate = False  # mitmproxy's log quotes URLs unredacted.
        _LOG.addHandler(self._errors)
        self._loop.set_exception_handler(
            lambda _, context: self._errors.report(context.get("exception"))
        )
        self._loop.set_task_factory(asyncio.eager_task_factory)
        # mitmproxy writes this file on first use, and never replaces a truncated copy.
        parameters = self._authority.folder / "mitmproxy-dhparam.pem"
        if parameters.exists() and b"-----END" not in parameters.read_bytes():
            parameters.unlink(missing_ok=True)
        engine = patches.new_master(str(self._authority.folder))
        manager = self._manager = proxyserver.Proxyserver()  # type: ignore[no-untyped-call]
        addons = self._tls, self._recorder, self._silent, next_layer.NextLayer(), self._upstream
        engine.addons.add(manager, *self._access, *addons, self)  # type: ignore[no-untyped-call]
        engine.options.update(  # type: ignore[no-untyped-call]
            server=False,
            # Otherwise a refused connection fires no request hook, and is not recorded.
            connection_strategy="lazy",
            http2=False,
            ssl_verify_upstream_trusted_ca=str(self._ca_bundle),
            stream_large_bodies=str(BODY_BYTES),
            tcp_timeout=7 * 24 * 3600,
            validate_inbound_headers=False,
        )
        await engine.running()
        handle_stream = patches.stream_handler(manager)

        async def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            peer, connection = writer.get_extra_info("peername"), writer.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._clients[peer] = writer
            try:
                await handle_stream(reader, writer)
            finally:
                del self._clients[peer]
                writer.close()

        self._server = await asyncio.start_server(
            accepted, sock=self._listener, backlog=socket.SOMAXCONN
        )

    async def _stop(self) -> None:
        self._server.close()
        deadline = self._loop.time() + _DRAIN_S
        while self._recorder.busy and self._loop.time() < deadline:
            await asyncio.sleep(0.005)
        self._recorder.close()
        # Recording is complete, so errors from cancelling mitmproxy's tasks are ignored.
        _LOG.removeHandler(self._errors)
        self._loop.set_exception_handler(lambda *_: None)
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_DRAIN_S)
        for writer in self._servers.values():
            writer.transport.abort()
        await asyncio.sleep(0)  # A transport closes its socket on the loop's next turn.

    def _detach(self, flow: http.HTTPFlow) -> socket.socket:
        client = self._clients[flow.client_conn.peername]
        connection: socket.socket = client.get_extra_info("socket").dup()
        client.transport.abort()
        connection.setblocking(True)
        return connection

    def _hang_up(self, client: Client) -> None:
        handler = self._manager.connections.get(client.id)
        for peer in list(handler.transports) if handler else ():
            if writer := self._servers.get(peer.id):
                writer.transport.abort()

    # Hooks that mitmproxy calls.

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        flow.metadata["caller"] = self._callers.take(flow.client_conn.peername[1])
        if client := self._clients.get(flow.client_conn.peername):
            quick_ack(client.get_extra_info("socket"))

    def server_connected(self, data: server_hooks.ServerConnectionHookData) -> None:
        """Tracks the connection, which mitmproxy can leave open when its task is cancelled."""
        handler = self._manager.connections.get(data.client.id)
        writer = handler and handler.transports[data.server].writer
        if isinstance(writer, asyncio.StreamWriter):
            self._servers[data.server.id] = writer

    def server_disconnected(self, data: server_hooks.ServerConnectionHookData) -> None:
        if writer := self._servers.pop(data.server.id, None):
            writer.close()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if "does not trust" in (data.conn.error or "") or "may indicate" in (data.conn.error or ""):
            host = data.conn.sni or (data.context.server.address or ("a host",))[0]
            self._diagnostics.warn(distrust_warning(host, self._authority))
