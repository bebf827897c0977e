"""Sends a replay's live calls to the real service, and streams the answer back."""

import time
from collections.abc import Iterable, Iterator

import attrs

from retape.cassettes.http import intake
from retape.cassettes.limits import BODY_BYTES, MIB
from retape.cassettes.model import (
    STOPPED_WAITING,
    Chunk,
    Exchange,
    Failure,
    Request,
    Response,
    without,
)
from retape.proxy.outbound.client import Client, OutboundError
from retape.proxy.outbound.policy import PROXY_HEADERS, OutboundPolicy
from retape.proxy.outbound.responses import assemble
from retape.replayer.server import served_tools
from retape.replayer.server.connection import ClientConnection
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player

_HOP_HEADERS = PROXY_HEADERS | {"connection", "content-length", "expect", "transfer-encoding"}


class Relay:
    def __init__(self, player: Player, outbound: OutboundPolicy) -> None:
        self._player = player
        self._client = Client(outbound)

    def __call__(self, client: ClientConnection, played: Played, request: Request) -> bool:
        """`request` is as the agent sent it. Returns whether the connection stays open."""
        assert isinstance(request.body, bytes)
        method, headers = request.method, without(request.headers, _HOP_HEADERS)
        call = _Call(self._player, played, method)
        try:
            with self._client.stream(method, request.url, headers, request.body) as (head, chunks):
                call.head = head
                if not intake.has_body(method, head.status):
                    call.end()
                exchange = Exchange(request, attrs.evolve(head, streamed=True))
                body: Iterable[Chunk] = call.collect(chunks)
                if served_tools.reads_first(self._player, played):
                    body = list(body)
                    if refusal := served_tools.withhold(self._player, played):
                        return client.play(refusal, method, False)
                return client.play(exchange, method, False, body)
        except OutboundError as error:
            self._player.diagnostics.warn(f"{method} {request.url.partition('?')[0]}: {error}")
            call.end(Failure("disconnect", str(error)))
            return False
        finally:
            call.end(STOPPED_WAITING)


class _Call:
    def __init__(self, player: Player, played: Played, method: str) -> None:
        self.head: Response | None = None
        self._player, self._played, self._method = player, played, method
        self._chunks: list[Chunk] = []
        self._started = time.monotonic()
        self._ended = False

    def collect(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        size = 0
        for chunk in chunks:
            size += len(chunk.data)
            if size > BODY_BYTES:
                self.head, self._chunks = None, []
                self.end(Failure("omitted", f"its body is past {BODY_BYTES // MIB} MiB."))
            else:
                self._chunks.append(chunk)
            yield chunk
        # Ends before the agent sees the end, so tokens in this response are known by its next call.
        self.end()

    def end(self, error: Failure | None = None) -> None:
        """Completes the call in the player. Repeated calls do nothing."""
        if self._ended:
            return
        self._ended = True
        response, error = assemble(self._method, self.head, self._chunks, error)
        latency_ms = round(1000 * (time.monotonic() - self._started))
        self._player.complete(self._played, response, error, latency_ms)
