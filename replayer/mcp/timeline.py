"""Works out from recorded times which client message triggered each message of an MCP server.

A message on a GET stream or a subscription belongs to no call. It is assigned to the client message
that it followed, its trigger, and is replayed with that trigger even if calls change order.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import jsonrpc, mcp
from retape.cassettes.model import Chunk, Exchange, Json

SLACK_S = 0.002
"""The tolerance in comparing times, which are recorded in whole milliseconds."""

_MAX_CANDIDATE_TRIGGERS = 64


@attrs.define(eq=False)
class TimedExchange:
    """A recorded MCP exchange, with its start time in seconds."""

    exchange: Exchange
    start: float
    stream_messages: list[tuple["TimedExchange", Chunk]] = attrs.Factory(list)
    """The server messages that this exchange triggered, each with the stream that carried it."""
    same_listings: list["TimedExchange"] = attrs.Factory(list)
    """For a listing, all the exchanges that request the same list."""
    previous_call: "TimedExchange | None" = None
    """For a listing, the last tool call before it."""
    played: bool = False

    @property
    def method(self) -> str:
        return mcp.method(self.exchange.request.body)

    def time(self, at_ms: int) -> float:
        return self.start + min(at_ms, 10**12) / 1000


class Timeline:
    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._exchanges: dict[int, TimedExchange] = {}
        self.urls: set[str] = set()
        self._replies: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._notifications: dict[tuple[str, str], list[TimedExchange]] = defaultdict(list)
        self.refused: dict[tuple[str, str], Exchange] = {}
        """By session and HTTP method, the GET or DELETE that the server did not allow."""
        triggers: dict[str, list[TimedExchange]] = defaultdict(list)
        listings: dict[str, list[TimedExchange]] = defaultdict(list)
        last_call: dict[str, TimedExchange] = {}
        for exchange in exchanges:
            request = exchange.request
            if not mcp.is_mcp(request):
                continue
            body: Json = request.body
            session = mcp.session(request)
            self.urls.add(request.url)
            timed = TimedExchange(exchange, exchange.started.timestamp() if exchange.started else 0)
            self._exchanges[id(exchange)] = timed
            if request.method != "POST":
                if exchange.response and exchange.response.status >= 400:
                    self.refused[session, request.method] = exchange
            elif jsonrpc.is_reply(body):
                self._replies[session, jsons.spell(body.get("id"))].append(timed.start)
            elif timed.method in mcp.LISTINGS:
                timed.same_listings = listings[listing_key(request.url, body)]
                timed.same_listings.append(timed)
                timed.previous_call = last_call.get(request.url)
            elif timed.method != "ping":
                triggers[session].append(timed)
                if "id" not in body:
                    self._notifications[session, timed.method].append(timed)
                elif timed.method == "tools/call":
                    last_call[request.url] = timed
        for timed in self._exchanges.values():
            if timed.exchange.request.method == "GET" or timed.method == mcp.LISTEN:
                _assign_to_triggers(timed, triggers[mcp.session(timed.exchange.request)])

    def find(self, recorded: Exchange) -> TimedExchange | None:
        return self._exchanges.get(id(recorded))

    def next_notification(self, session: str, method: str) -> TimedExchange | None:
        """The next recording of a client's notification."""
        recorded = self._notifications.get((session, method), ())
        return next((timed for timed in recorded if not timed.played), None)

    def reply_time(self, timed: TimedExchange, message: Json, asked_at: float) -> float | None:
        """When the client replied, or None if `message` is not a request that got a reply."""
        if not (jsonrpc.is_call(message) and "id" in message):
            return None
        key = mcp.session(timed.exchange.request), jsons.spell(message["id"])
        return next((at for at in self._replies.get(key, ()) if at >= asked_at - SLACK_S), None)


def listing_key(url: str, body: Json) -> str:
    """A key that is equal for two requests for the same list."""
    return jsons.spell([url, jsonrpc.without_ids(body)])


def _assign_to_triggers(stream: TimedExchange, triggers: list[TimedExchange]) -> None:
    response = stream.exchange.response
    for chunk in response.chunks if response and response.streamed else ():
        message, at = mcp.carried(chunk), stream.time(chunk.at_ms)
        if not jsonrpc.is_call(message) or mcp.method(message).endswith("/acknowledged"):
            continue
        end = bisect_right(triggers, at, key=lambda trigger: trigger.start)
        earlier = triggers[max(0, end - _MAX_CANDIDATE_TRIGGERS) : end] or triggers[:1]
        running = [
            trigger
            for trigger in earlier
            if trigger.method != mcp.LISTEN and trigger.time(trigger.exchange.latency_ms) >= at
        ]
        if candidates := running or earlier[-1:]:
            calls = [trigger.exchange.request.body for trigger in candidates]
            candidates[mcp.owner(message, calls)].stream_messages.append((stream, chunk))
