"""Runs mitmproxy in a thread, on a socket that is already bound."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import closing

import retape.proxy.mitm.patches  # noqa: F401 (it must come first)

# isort: split
from mitmproxy import http, master, options, tls
from mitmproxy.addons import next_layer, proxyserver, tlsconfig
from mitmproxy.proxy import mode_servers, server_hooks

from retape.cassettes.files.writer import Writer
from retape.cassettes.limits import BODY_BYTES
from retape.proxy.agent import environment
from retape.proxy.mitm.admission import Admission
from retape.proxy.mitm.recorder import OneRun, Runs
from retape.proxy.mitm.routing import RoutingRecorder
from retape.proxy.mitm.upstream import Upstream, skip_interim_responses
from retape.proxy.outbound.policy import OutboundPolicy
from retape.proxy.outbound.tunnel import Tunnel
from retape.replayer.net.access import AccessControl
from retape.replayer.net.authority import Authority, distrust_warning
from retape.replayer.net.routes import Routes
from retape.replayer.server.connection import quick_ack

_DRAIN_S = 0.5


class LiveProxy:
    """Forwards to the real services, and records with `writer` what `routes` leave to it."""

    def __init__(
        self,
        listener: socket.socket,
        authority: Authority,
        environ: Mapping[str, str],
        writer: Writer | Runs,
        routes: Routes,
        gate: AccessControl | None = None,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        """Warnings go to `warn`, or else gather in `warnings`."""
        self.warnings: dict[str, None] = {}
        self._warn = warn or self._gather
        self._admission = [Admission(gate, self._warn)] if gate else []
        runs = OneRun(writer) if isinstance(writer, Writer) else writer
        self._listener = listener
        self._authority = authority
        chain, tunnel = OutboundPolicy(environ), Tunnel(environ, authority)
        self._recorder = RoutingRecorder(runs, routes, tunnel, chain, self._detach, self._warn)
        self._upstream = Upstream(chain, listener.getsockname()[1])
        self._trusted = authority.bundle(environment.upstream_bundles(environ), with_ours=False)
        self._clients: dict[object, asyncio.StreamWriter] = {}
        self._services: dict[str, asyncio.StreamWriter] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._call(self._start()).result()

    def stop(self) -> None:
        self._call(self._stop()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(_DRAIN_S)

    def _run(self) -> None:
        with closing(self._loop):
            self._loop.run_forever()

    def _call[T](self, work: Coroutine[object, object, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _start(self) -> None:
        # What matters reaches the user as a warning. The log quotes URLs unredacted.
        logging.getLogger("mitmproxy").propagate = False
        logging.getLogger("mitmproxy").addHandler(logging.NullHandler())
        self._loop.set_exception_handler(lambda *_: None)
        self._loop.set_task_factory(asyncio.eager_task_factory)

        skip_interim_responses()
        engine = master.Master(options.Options(confdir=str(self._authority.folder)))
        engine._legacy_log_events.uninstall()
        manager = self._manager = proxyserver.Proxyserver()  # type: ignore[no-untyped-call]
        addons = self._recorder, next_layer.NextLayer(), tlsconfig.TlsConfig(), self._upstream
        engine.addons.add(manager, *self._admission, *addons, self)  # type: ignore[no-untyped-call]
        engine.options.update(  # type: ignore[no-untyped-call]
            server=False,
            # Otherwise a refused connection fires no request hook, and is not recorded.
            connection_strategy="lazy",
            http2=False,
            ssl_verify_upstream_trusted_ca=str(self._trusted),
            stream_large_bodies=str(BODY_BYTES),
            tcp_timeout=7 * 24 * 3600,
            validate_inbound_headers=False,
        )
        await engine.running()
        instance = mode_servers.RegularInstance.make("regular", manager)

        async def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            peer, connection = writer.get_extra_info("peername"), writer.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._clients[peer] = writer
            try:
                await instance.handle_stream(reader, writer)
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
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_DRAIN_S)
        for writer in self._services.values():
            writer.transport.abort()
        await asyncio.sleep(0)  # A transport closes its socket on the loop's next turn.

    def _detach(self, flow: http.HTTPFlow) -> socket.socket:
        client = self._clients[flow.client_conn.peername]
        connection: socket.socket = client.get_extra_info("socket").dup()
        client.transport.abort()
        connection.setblocking(True)
        return connection

    def _gather(self, text: str) -> None:
        self.warnings[text] = None

    # Hooks that mitmproxy calls.

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if client := self._clients.get(flow.client_conn.peername):
            quick_ack(client.get_extra_info("socket"))

    def server_connected(self, data: server_hooks.ServerConnectionHookData) -> None:
        """mitmproxy leaves a connection open when its task is cancelled at the wrong moment."""
        handler = self._manager.connections.get(data.client.id)
        writer = handler and handler.transports[data.server].writer
        if isinstance(writer, asyncio.StreamWriter):
            self._services[data.server.id] = writer

    def server_disconnected(self, data: server_hooks.ServerConnectionHookData) -> None:
        if writer := self._services.pop(data.server.id, None):
            writer.close()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if "does not trust" in (data.conn.error or "") or "may indicate" in (data.conn.error or ""):
            host = data.conn.sni or (data.context.server.address or ("a host",))[0]
            self._warn(distrust_warning(host, self._authority))
