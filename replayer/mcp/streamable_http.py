"""Replays MCP's Streamable HTTP transport."""

import select
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

import attrs

from retape.cassettes.http import intake, mcp
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Chunk, Exchange, Request, Response, header
from retape.replayer.mcp.mcp_player import McpPlayer, McpSession, ResponseQueue
from retape.replayer.net.routes import address
from retape.replayer.server.connection import ClientConnection

_POLL_S = 0.2
"""How often a waiting stream checks whether its client has disconnected."""


class _GetStream:
    """A session's GET stream, which outlives the connections that carry it."""

    def __init__(self, queue: ResponseQueue) -> None:
        self._queue = queue
        self._lock = threading.Lock()
        self._unsent: Chunk | Exchange | None = None

    def chunks(self, connection: ClientConnection) -> Iterator[Chunk]:
        """Yields chunks until the client leaves. An unsent chunk waits for the next connection."""
        poll = select.poll()
        poll.register(connection.socket, select.POLLIN)
        while not poll.poll(0):
            with self._lock:
                with suppress(Empty):
                    self._unsent = self._unsent or self._queue.get(timeout=_POLL_S)
                if poll.poll(0):
                    break
                content, self._unsent = self._unsent, None
            if isinstance(content, Chunk):
                yield content
        raise ConnectionResetError


class StreamableHttpHandler:
    def __init__(self, player: McpPlayer, pace: bool) -> None:
        self._player = player
        self._pace = pace
        self._clients: dict[str, McpSession] = {}
        self._get_streams: dict[str, _GetStream] = {}
        self._addresses = {address(url) for url in player.timeline.urls if url.startswith("http")}

    def handle(self, connection: ClientConnection, sent: Request) -> bool | None:
        """A `ProtocolHandler` for MCP requests to the hosts that speak MCP in the cassette."""
        if not self._addresses or address(sent.url) not in self._addresses:
            return None
        assert isinstance(sent.body, bytes)
        request = attrs.evolve(sent, body=Parser().parse(sent.body))
        is_call = mcp.method(request.body) == "tools/call"
        has_session = bool(header(request.headers, "mcp-session-id"))
        if is_call and self._player.player.updates and not has_session:
            return None  # With no session to open, the call can go live as any other request.
        return self._play(connection, request, sent.body) if mcp.is_mcp(request) else None

    def _play(self, connection: ClientConnection, request: Request, body: bytes) -> bool:
        """Answers one request. Returns whether the connection stays open."""
        method, session = request.method, mcp.session(request)
        client = self._clients.setdefault(session, McpSession())
        if refused := self._player.timeline.refused.get((session, method)):
            return connection.play(refused, method, self._pace)
        if method == "DELETE":
            return connection.play(Exchange(request, Response(200)), method, self._pace)
        if method == "GET":
            exchange = Exchange(request, Response(200, "", mcp.EVENTS, streamed=True))
            queue = self._player.get_stream_queue(client)
            stream = self._get_streams.setdefault(session, _GetStream(queue))
            return connection.play(exchange, method, self._pace, stream.chunks(connection))
        exchange, queue = self._player.receive(client, request, body, SimpleQueue())
        chunks, response = _queued_chunks(queue, connection), exchange.response
        if response and not response.streamed:
            # An unstreamed body is the last message, which is an error if a client reply missed.
            messages = list(chunks)
            if messages and messages[-1].data != mcp.event(response.body).data:
                document = intake.whole(messages[-1].data.removeprefix(b"data: "))
                exchange = attrs.evolve(exchange, response=attrs.evolve(response, chunks=document))
        return connection.play(exchange, method, self._pace, chunks)


def _queued_chunks(queue: ResponseQueue, connection: ClientConnection) -> Iterator[Chunk]:
    poll = select.poll()
    poll.register(connection.socket, select.POLLIN)
    while True:
        try:
            content = queue.get(timeout=_POLL_S)
        except Empty:
            if poll.poll(0):
                raise ConnectionResetError from None
            continue
        if isinstance(content, Exchange):
            return
        yield content
