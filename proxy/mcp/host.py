"""The run's side of `retape mcp`: records each stdio server, or plays its part."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from queue import SimpleQueue

import attrs

from retape.cassettes import placeholders
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.files.writer import ExchangeWriter
from retape.cassettes.http import mcp
from retape.cassettes.model import Chunk, Failure, Request
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from retape.proxy.mcp import server_names
from retape.proxy.mcp.link import CLIENT, CLOSE, EXIT, LEAVE, SERVER, START, Link, WrapperSocket
from retape.proxy.mcp.live import LiveExchangeWriter
from retape.proxy.mcp.recorder import HEADERS, StdioRecorder, messages
from retape.replayer.mcp.mcp_player import Client, McpPlayer, Outlet
from retape.replayer.net.sockets import accept_connections

_LISTS = ("PYTHONPATH", "NODE_OPTIONS")
"""Variables to which a client may add its own part."""


@attrs.frozen
class Wrapper:
    """One running `retape mcp`."""

    url: str
    link: Link
    lines: Iterator[tuple[bytes, bytes]]
    environ: dict[str, str]
    """For the real server: the wrapper's own, less what retape put there."""
    secrets: Mapping[str, str]

    def start_server(self) -> None:
        self.link.send(START, json.dumps(self.environ).encode())


class McpHost:
    """`outer` is the environment that retape was given, and `inner` the agent's."""

    def __init__(
        self,
        door: WrapperSocket,
        redact: Redact,
        outer: Mapping[str, str],
        inner: Mapping[str, str],
        diagnostics: Diagnostics,
    ) -> None:
        self._door = door
        self._redact = redact
        self._outer, self._inner = outer, inner
        self._diagnostics = diagnostics
        self._wrappers: set[int] = set()
        self._recorders: list[StdioRecorder] = []
        self._lock = threading.Lock()

    def record(self, writer: ExchangeWriter) -> None:
        self._serve(lambda wrapper: self._record(wrapper, writer))

    def replay(self, stage: McpPlayer) -> None:
        if stage.player.tools_are_live:
            self._serve(
                lambda wrapper: self._record(wrapper, LiveExchangeWriter(wrapper.url, stage.player))
            )
        else:
            self._serve(lambda wrapper: _replay(wrapper, stage))

    def stop(self) -> None:
        """Writes down the calls that are still open."""
        with self._lock:
            for recorder in self._recorders:
                recorder.close(Failure("abandoned", "still open when the run ended"))

    def _serve(self, converse: Callable[[Wrapper], None]) -> None:
        def attend(connection: socket.socket) -> None:
            with connection:
                try:
                    self._greet(Link(connection), converse)
                except Exception as fault:
                    self._diagnostics.fail("an MCP server was cut off", fault)
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

        if self._door.listener:
            accept_connections(self._door.listener, attend, self._diagnostics)
        else:
            self._diagnostics.warn(
                "/tmp cannot be written, so `retape mcp` runs its server live, unrecorded."
            )

    def _greet(self, link: Link, converse: Callable[[Wrapper], None]) -> None:
        lines = iter(link)
        if (first := next(lines, None)) is None:
            return
        greeting = json.loads(first[1])
        environ = self._restored(greeting["environ"])
        if self._wrappers.intersection(greeting["between"]):
            # A real server's own server: a replay starts neither.
            link.send(LEAVE, json.dumps(environ).encode())
            return
        redactor = Redactor(self._redact, {**self._outer, **greeting["environ"]})
        command, home = redactor.command(greeting["command"]), environ.get("HOME", "")
        name = greeting["name"] or server_names.server_name(command, greeting["folder"], home)
        url = f"{mcp.STDIO}{server_names.host(name)}/"
        secrets = {k: v for k, v in redactor.variables.items() if not placeholders.ANY.search(v)}
        self._wrappers.add(greeting["pid"])
        try:
            converse(Wrapper(url, link, lines, environ, secrets))
        finally:
            self._wrappers.discard(greeting["pid"])

    def _restored(self, environ: dict[str, str]) -> dict[str, str]:
        """A replay does not start the server, so its own calls must stay out of the cassette."""
        restored = dict(environ)
        for name, ours in self._inner.items():
            original, value = self._outer.get(name), environ.get(name)
            if value == ours and original is None:
                del restored[name]
            elif value is not None and (value == ours or (ours and name in _LISTS)):
                restored[name] = value.replace(ours, original or "")
        if any(restored.get(name) != environ[name] for name in environ):
            restored = {k: v for k, v in self._outer.items() if k not in self._inner} | restored
        return restored

    def _record(self, wrapper: Wrapper, writer: ExchangeWriter) -> None:
        writer.learn(wrapper.secrets)
        recorder = StdioRecorder(wrapper.url, writer)
        with self._lock:
            self._recorders.append(recorder)
        wrapper.start_server()
        ending = Failure("disconnect", "the server ended")
        for kind, line in wrapper.lines:
            held = (
                writer.intercept(line)
                if kind == CLIENT and isinstance(writer, LiveExchangeWriter)
                else None
            )
            if held is not None:
                for answer in held:
                    wrapper.link.send(CLIENT, answer)
                continue
            unrecorded = f"a message of {wrapper.url} was not recorded"
            with self._diagnostics.failing_on_error(unrecorded), self._lock:
                if kind == CLIENT:
                    recorder.from_client(line)
                elif kind == SERVER:
                    recorder.from_server(line)
                elif kind == CLOSE:
                    ending = Failure("abandoned", "the agent stopped waiting")
                elif kind == EXIT:
                    recorder.close(ending)
            # Only now, so that no crash loses a call which the agent saw finish.
            wrapper.link.send({CLIENT: SERVER, SERVER: CLIENT}.get(kind, kind), line)


def _replay(wrapper: Wrapper, stage: McpPlayer) -> None:
    outlet: Outlet = SimpleQueue()
    client, link = Client(outlet), wrapper.link
    link.send(CLIENT)  # Any first line tells the wrapper to start listening to its client.
    for kind, line in wrapper.lines:
        if kind == CLOSE:
            link.send(EXIT, b"0")
        for message, data in messages(line):
            stage.hear(client, Request("POST", wrapper.url, HEADERS, message), data, outlet)
        while not outlet.empty():
            content = outlet.get()
            if isinstance(content, Chunk):
                link.send(CLIENT, b"".join(content.data.removeprefix(b"data: ").splitlines()))
            elif content.error and content.error.kind == "disconnect":
                link.send(EXIT, b"1")
