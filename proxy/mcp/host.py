"""The run's side of `retape mcp`: records or replays each stdio server."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

import attrs

from retape.cassettes import placeholders
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.files.writer import ExchangeWriter
from retape.cassettes.http import mcp
from retape.cassettes.model import STILL_OPEN, STOPPED_WAITING, Chunk, Failure, Request
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from retape.proxy.mcp import server_names
from retape.proxy.mcp.link import CLIENT, CLOSE, EXEC, EXIT, SERVER, START, Link
from retape.proxy.mcp.live import LiveExchangeWriter
from retape.proxy.mcp.on_demand import OnDemandServer
from retape.proxy.mcp.recorder import HEADERS, StdioRecorder, messages
from retape.replayer.mcp.mcp_player import McpPlayer, McpSession, ResponseQueue
from retape.replayer.net.sockets import ConnectionHandler

_LIST_VARS = ("PYTHONPATH", "NODE_OPTIONS")
"""Variables that an MCP client may extend."""


@attrs.frozen
class Wrapper:
    """A running `retape mcp` process."""

    url: str
    link: Link
    lines: Iterator[tuple[bytes, bytes]]
    environ: dict[str, str]
    """The real server's environment: the wrapper's, without retape's changes."""
    secrets: Mapping[str, str]


class McpHost:
    """`outer` is the environment that retape was given, and `inner` the agent's."""

    def __init__(
        self,
        redact: Redact,
        outer: Mapping[str, str],
        inner: Mapping[str, str],
        diagnostics: Diagnostics,
    ) -> None:
        self._redact = redact
        self._outer, self._inner = outer, inner
        self._diagnostics = diagnostics
        self._wrappers: set[int] = set()
        self._recorders: list[StdioRecorder] = []
        self._lock = threading.Lock()

    def recorder(self, writer: ExchangeWriter) -> ConnectionHandler:
        return partial(self._serve, lambda wrapper: self._record(wrapper, writer))

    def replayer(self, mcp_player: McpPlayer) -> ConnectionHandler:
        player = mcp_player.player
        if player.tools_are_live:
            return partial(
                self._serve, lambda w: self._record(w, LiveExchangeWriter(w.url, player))
            )
        return partial(self._serve, lambda wrapper: _replay(wrapper, mcp_player))

    def stop(self) -> None:
        """Records the calls that are still open."""
        with self._lock:
            for recorder in self._recorders:
                recorder.close(STILL_OPEN)

    def _serve(self, handle: Callable[[Wrapper], None], connection: socket.socket) -> None:
        try:
            self._handshake(Link(connection), handle)
        except Exception as fault:
            self._diagnostics.fail("an MCP server was cut off", fault)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _handshake(self, link: Link, handle: Callable[[Wrapper], None]) -> None:
        lines = iter(link)
        if (first := next(lines, None)) is None:
            return
        hello = json.loads(first[1])
        environ = self._restored(hello["environ"])
        if self._wrappers.intersection(hello["between"]):
            # A server started by another wrapped server is not recorded: a replay starts neither.
            link.send(EXEC, json.dumps(environ).encode())
            return
        redactor = Redactor(self._redact, {**self._outer, **hello["environ"]})
        command, home = redactor.command(hello["command"]), environ.get("HOME", "")
        name = hello["name"] or server_names.server_name(command, hello["folder"], home)
        url = f"{mcp.STDIO}{server_names.host(name)}/"
        secrets = {k: v for k, v in redactor.variables.items() if not placeholders.ANY.search(v)}
        self._wrappers.add(hello["pid"])
        try:
            handle(Wrapper(url, link, lines, environ, secrets))
        finally:
            self._wrappers.discard(hello["pid"])

    def _restored(self, environ: dict[str, str]) -> dict[str, str]:
        """Undoes retape's changes, so that the server's own HTTP calls are not recorded."""
        restored = dict(environ)
        for name, injected in self._inner.items():
            original, value = self._outer.get(name), environ.get(name)
            if value == injected and original is None:
                del restored[name]
            elif value is not None and (value == injected or (injected and name in _LIST_VARS)):
                restored[name] = value.replace(injected, original or "")
        if any(restored.get(name) != environ[name] for name in environ):
            restored = {k: v for k, v in self._outer.items() if k not in self._inner} | restored
        return restored

    def _record(self, wrapper: Wrapper, writer: ExchangeWriter) -> None:
        writer.learn(wrapper.secrets)
        recorder = StdioRecorder(wrapper.url, writer)
        with self._lock:
            self._recorders.append(recorder)
        wrapper.link.send(START, json.dumps(wrapper.environ).encode())
        failure = Failure("disconnect", "the server ended")
        for kind, line in wrapper.lines:
            live = writer if isinstance(writer, LiveExchangeWriter) else None
            if live and kind == CLIENT and (replies := live.intercept(line)) is not None:
                for reply in replies:
                    wrapper.link.send(CLIENT, reply)
                continue
            unrecorded = f"a message of {wrapper.url} was not recorded"
            with self._diagnostics.failing_on_error(unrecorded), self._lock:
                if kind == CLIENT:
                    recorder.from_client(line)
                elif kind == SERVER:
                    recorder.from_server(line)
                elif kind == CLOSE:
                    failure = STOPPED_WAITING
                elif kind == EXIT:
                    recorder.close(failure)
            # Forwarded after recording, so that a crash cannot lose a call the agent saw finish.
            wrapper.link.send({CLIENT: SERVER, SERVER: CLIENT}.get(kind, kind), line)


def _replay(wrapper: Wrapper, player: McpPlayer) -> None:
    outlet: ResponseQueue = SimpleQueue()
    client, link = McpSession(outlet), wrapper.link
    link.send(CLIENT)  # The wrapper reads its stdin only after a first line from the run.
    real = None
    if player.player.updates:
        real = OnDemandServer(wrapper.url, link, wrapper.environ, player.player)
        real.writer.learn(wrapper.secrets)
    for kind, line in wrapper.lines:
        if real and real.is_started and kind == CLOSE:
            link.send(CLOSE)
        elif kind == CLOSE:
            link.send(EXIT, b"0")
        elif real and kind == SERVER:
            real.from_server(line)
        elif real and kind == EXIT:
            real.ended()
            link.send(EXIT, line)
        for message, data in messages(line) if kind == CLIENT else ():
            request = Request("POST", wrapper.url, HEADERS, message)
            if real is None:
                player.receive(client, request, data, outlet)
            elif not real.takes(message, data) and (
                live := player.receive_or_dial(client, request, data, outlet)
            ):
                real.call(live, data)
        while not outlet.empty():
            content = outlet.get()
            if isinstance(content, Chunk):
                link.send(CLIENT, b"".join(content.data.removeprefix(b"data: ").splitlines()))
            elif content.error and content.error.kind == "disconnect":
                link.send(EXIT, b"1")
