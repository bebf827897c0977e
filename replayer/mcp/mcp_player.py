"""Plays the server's side of MCP sessions, for either transport.

`Player` finds each call's response, and `McpPlayer` decides when to send its messages: a message
recorded after a client's reply waits for that reply. Nothing here blocks or touches a socket.
"""

from collections import defaultdict, deque
from queue import SimpleQueue

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import intake, jsonrpc, mcp
from retape.cassettes.model import Chunk, Exchange, Json, Request, Response
from retape.replayer.matching import answers
from retape.replayer.mcp.timeline import SLACK_S, TimedExchange, Timeline, listing_key
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player

type ResponseQueue = SimpleQueue[Chunk | Exchange]
"""A queue of a response's chunks that are ready to send, then its exchange to mark the end."""


@attrs.frozen
class _Outgoing:
    at: float
    queue: ResponseQueue | None
    """None means the queue of the call's own response."""
    content: Chunk | Exchange


@attrs.define(eq=False)
class _OpenCall:
    """The server messages that remain to be sent in response to one client message."""

    request: Request
    timed: TimedExchange
    queue: ResponseQueue
    unsent: deque[_Outgoing]


@attrs.frozen
class _PendingReply:
    """A reply that the server awaits from the client. The times are those of the recording."""

    call: _OpenCall
    asked_at: float
    replied_at: float

    def blocks(self, call: _OpenCall, item: _Outgoing) -> bool:
        # Any call that was running may have caused the server's request. A later call did not,
        # and the client may need that call's result in order to reply.
        may_have_asked = call is self.call or call.timed.start < self.asked_at - SLACK_S
        return may_have_asked and self.replied_at <= item.at + SLACK_S


class McpSession:
    """The state of one MCP session. Over stdio, all its streams use `shared`."""

    def __init__(self, shared: ResponseQueue | None = None) -> None:
        self.streams: dict[TimedExchange | None, ResponseQueue] = defaultdict(
            lambda: shared or SimpleQueue()
        )
        """The queue of each subscription. The key None stands for the GET stream."""
        self.subscriptions: dict[TimedExchange, Json] = {}
        self.open_calls: list[_OpenCall] = []
        self.pending_replies: dict[str, _PendingReply] = {}
        """Keyed by the id of the server's request."""


class McpPlayer:
    """Safe to call from many threads."""

    def __init__(self, player: Player) -> None:
        self.timeline = Timeline(player.cassette.exchanges)
        self.player = player
        self._last_listings: dict[str, TimedExchange] = {}
        self._lock = player.lock

    def get_stream_queue(self, client: McpSession) -> ResponseQueue:
        """The queue of the GET stream. Messages wait there until the client opens the stream."""
        with self._lock:
            return client.streams[None]

    def receive_or_dial(
        self, client: McpSession, request: Request, body: bytes, queue: ResponseQueue
    ) -> Played | None:
        """Like `receive`, but a tool call that is to go live is returned for the caller to send."""
        with self._lock:
            decided = None
            if mcp.method(request.body) == "tools/call":
                decided = self.player.decide(request.method, request.url, request.headers, body)
            if isinstance(decided, Played):
                return decided
            self.receive(client, request, body, queue, decided)
            return None

    def receive(
        self,
        client: McpSession,
        request: Request,
        body: bytes,
        queue: ResponseQueue,
        decided: Exchange | None = None,
    ) -> tuple[Exchange, ResponseQueue]:
        """Handles one client message. Returns the answer and the queue that gets its chunks."""
        message: Json = request.body
        with self._lock:
            exchange, timed = self._answer(request, body, decided)
            if jsonrpc.is_reply(message):
                pending = client.pending_replies.pop(jsons.spell(message.get("id")), None)
                if pending and timed is None and not mcp.is_session_upkeep(request):
                    _end_with_error(pending.call, self.player.played[-1].error_message)
                # A reply is always accepted, because some clients crash on an error response.
                exchange = Exchange(request, mcp.ACCEPTED)
            if timed is None:
                response = exchange.response or mcp.ACCEPTED
                for chunk in response.chunks:
                    queue.put(chunk if response.streamed else mcp.event(chunk.data))
                queue.put(exchange)
            else:
                timed.played = True
                if timed.method == mcp.LISTEN and not _was_refused(exchange):
                    client.subscriptions[timed] = message.get("id")
                    queue = client.streams[timed]
                unsent = _outgoing(self.player, client, request, exchange, timed)
                client.open_calls.append(_OpenCall(request, timed, queue, unsent))
            client.open_calls = [c for c in client.open_calls if self._queue_ready(client, c)]
        return exchange, queue

    def _answer(
        self, request: Request, body: bytes, decided: Exchange | None
    ) -> tuple[Exchange, TimedExchange | None]:
        message: Json = request.body
        method = mcp.method(message)
        if mcp.is_session_upkeep(request):
            self.player.diagnostics.debug(
                f"{request.url} {method}: keeps the session, not compared"
            )
        if method == "ping" and "id" in message:
            pong = jsons.dumps({"jsonrpc": "2.0", "id": message["id"], "result": {}})
            headers = (("Content-Type", "application/json"),)
            return Exchange(request, Response(200, "", headers, intake.whole(pong))), None
        if mcp.is_session_upkeep(request):
            notification = self.timeline.next_notification(mcp.session(request), method)
            return Exchange(request, mcp.ACCEPTED), notification

        key = listing_key(request.url, message) if method in mcp.LISTINGS else ""
        last = self._last_listings.get(key)
        skipped = _listings_to_skip(last) if last else 0
        if last and skipped is None:
            recorded = last.exchange
            again = recorded.response and answers.with_request_ids(
                self.player.fitter.response(recorded.response, {}), recorded.request, request
            )
            return attrs.evolve(recorded, response=again), last
        for _ in range(1 + (skipped or 0)):
            exchange = decided or self.player.answer(
                request.method, request.url, request.headers, body
            )
        hit = self.player.played[-1].hit
        timed = self.timeline.find(hit.recording.exchange) if hit else None
        if key and timed and timed.same_listings:
            self._last_listings[key] = timed
        return exchange, timed

    def _queue_ready(self, client: McpSession, call: _OpenCall) -> bool:
        """Queues messages until one must wait for a reply. Returns whether any remain."""
        while call.unsent:
            item = call.unsent[0]
            if any(reply.blocks(call, item) for reply in client.pending_replies.values()):
                return True
            call.unsent.popleft()
            if isinstance(item.content, Chunk):
                message = mcp.carried(item.content)
                if (at := self.timeline.reply_time(call.timed, message, item.at)) is not None:
                    reply_id = jsons.spell(message["id"])
                    client.pending_replies[reply_id] = _PendingReply(call, item.at, at)
            (item.queue or call.queue).put(item.content)
        return False


def _listings_to_skip(last: TimedExchange) -> int | None:
    """How many repeats of `last` to skip to reach a changed listing; None if no change is due.

    SDKs list tools whenever their cache is empty, so the number of listings varies between runs.
    """
    known = mcp.answer(last.exchange)
    for skipped, timed in enumerate(last.same_listings[last.same_listings.index(last) + 1 :]):
        if mcp.answer(timed.exchange) != known:
            previous = timed.previous_call
            return skipped if known is None or previous is None or previous.played else None
    return None


def _was_refused(exchange: Exchange) -> bool:
    streamed = exchange.response and exchange.response.streamed
    return not streamed or "error" in (mcp.answer(exchange) or {})


def _outgoing(
    player: Player, client: McpSession, request: Request, exchange: Exchange, timed: TimedExchange
) -> deque[_Outgoing]:
    response = exchange.response or Response(0)
    end = timed.time(exchange.latency_ms)
    unsent = []
    for stream, chunk in timed.stream_messages:
        wrapped = player.fitter.response(Response(200, "", mcp.EVENTS, (chunk,), streamed=True), {})
        (chunk,) = answers.with_request_ids(wrapped, timed.exchange.request, request).chunks
        channel = stream if stream.method == mcp.LISTEN else None
        content = _with_live_id(attrs.evolve(chunk, at_ms=0), client.subscriptions.get(stream))
        unsent.append(_Outgoing(stream.time(chunk.at_ms), client.streams[channel], content))
    own = [
        _Outgoing(timed.time(chunk.at_ms), None, chunk)
        if response.streamed
        else _Outgoing(end, None, mcp.event(chunk.data))
        for chunk in response.chunks
    ]
    if timed in client.subscriptions:
        # A subscription stays open. Its later messages are sent with the calls that trigger them.
        first = next((c for c in response.chunks if mcp.carried(c)), Chunk(b""))
        own = [_Outgoing(timed.start, None, _with_live_id(first, client.subscriptions[timed]))]
    else:
        own.append(_Outgoing(own[-1].at if own else end, None, exchange))
    return deque(sorted(unsent + own, key=lambda item: item.at))


def _with_live_id(chunk: Chunk, subscription: Json) -> Chunk:
    """`chunk` with the id that the subscription has in this run."""
    message = mcp.carried(chunk)
    meta = jsonrpc.meta(message)
    if subscription is None or meta.get(mcp.SUBSCRIPTION, subscription) == subscription:
        return chunk
    params = message["params"] | {"_meta": meta | {mcp.SUBSCRIPTION: subscription}}
    return mcp.event(jsons.dumps(message | {"params": params}), chunk.at_ms)


def _end_with_error(call: _OpenCall, error_message: str) -> None:
    """Ends a call whose client reply missed: its remaining messages followed a different reply."""
    ending = [item for item in call.unsent if isinstance(item.content, Exchange)]
    call.unsent = deque(ending)
    if ending and error_message and jsonrpc.ids(call.request.body):
        call.queue.put(mcp.event(answers.error_response(call.request, error_message).body))
