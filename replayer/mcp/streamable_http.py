"""Replays MCP's Streamable HTTP transport."""

import select
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

import attrs

from retape.cassettes.http import intake, mcp
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Chunk, Exchange, Request, Response
from retape.replayer.mcp.mcp_player import Client, McpPlayer, Outlet
from retape.replayer.net.routes import address
from retape.replayer.server.connection import ClientConnection

_GLANCE_S = 0.2
"""How often a waiting stream looks whether its client has left."""


class _Standing:
    """A session's GET stream, which outlives the connections that carry it."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet
        self._turn = threading.Lock()
        self._unsent: Chunk | Exchange | None = None

    def due(self, wire: ClientConnection) -> Iterator[Chunk]:
        """A message that finds its client gone is kept for the next connection."""
        poll = select.poll()
        poll.register(wire.socket, select.POLLIN)
        while not poll.poll(0):
            with self._turn:
                with suppress(Empty):
                    self._unsent = self._unsent or self._outlet.get(timeout=_GLANCE_S)
                if poll.poll(0):
                    break
                content, self._unsent = self._unsent, None
            if isinstance(content, Chunk):
                yield content
        raise ConnectionResetError


class Sessions:
    def __init__(self, stage: McpPlayer, pace: bool) -> None:
        self._stage = stage
        self._pace = pace
        self._clients: dict[str, Client] = {}
        self._standing: dict[str, _Standing] = {}
        self._places = {address(url) for url in stage.script.urls if url.startswith("http")}

    def handle(self, wire: ClientConnection, sent: Request) -> bool | None:
        """A `ProtocolHandler` for MCP requests to the hosts that speak MCP in the cassette."""
        if not self._places or address(sent.url) not in self._places:
            return None
        assert isinstance(sent.body, bytes)
        request = attrs.evolve(sent, body=Parser().parse(sent.body))
        return self._play(wire, request, sent.body) if mcp.is_mcp(request) else None

    def _play(self, wire: ClientConnection, request: Request, body: bytes) -> bool:
        """Answers one request. Returns whether the connection stays open."""
        method, session = request.method, mcp.session(request)
        client = self._clients.setdefault(session, Client())
        if refused := self._stage.script.refused.get((session, method)):
            return wire.play(refused, method, self._pace)
        if method == "DELETE":
            return wire.play(Exchange(request, Response(200)), method, self._pace)
        if method == "GET":
            exchange = Exchange(request, Response(200, "", mcp.EVENTS, streamed=True))
            standing = self._standing.setdefault(session, _Standing(self._stage.standing(client)))
            return wire.play(exchange, method, self._pace, standing.due(wire))
        exchange, outlet = self._stage.hear(client, request, body, SimpleQueue())
        chunks, response = _due(outlet, wire), exchange.response
        if response and not response.streamed:
            # One document: the last message, which is an error if the call was cut short.
            said = list(chunks)
            if said and said[-1].data != mcp.event(response.body).data:
                document = intake.whole(said[-1].data.removeprefix(b"data: "))
                exchange = attrs.evolve(exchange, response=attrs.evolve(response, chunks=document))
        return wire.play(exchange, method, self._pace, chunks)


def _due(outlet: Outlet, wire: ClientConnection) -> Iterator[Chunk]:
    poll = select.poll()
    poll.register(wire.socket, select.POLLIN)
    while True:
        try:
            content = outlet.get(timeout=_GLANCE_S)
        except Empty:
            if poll.poll(0):
                raise ConnectionResetError from None
            continue
        if isinstance(content, Exchange):
            return
        yield content
