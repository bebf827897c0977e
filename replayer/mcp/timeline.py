"""Works out, from a cassette's clocks, what an MCP server said in answer to what.

A message on an endless stream belongs to no call. It is given to the client message that it
followed, its cue, so that it keeps its place when the calls come in another order.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import jsonrpc, mcp
from retape.cassettes.model import Chunk, Exchange, Json

SLACK_S = 0.002
"""Times are recorded in whole milliseconds."""

_LOOK_BACK = 64


@attrs.define(eq=False)
class Part:
    """One recorded exchange."""

    exchange: Exchange
    start: float
    asides: list[tuple["Part", Chunk]] = attrs.Factory(list)
    """The messages that it cues, each with the endless stream that carried it."""
    relisted: list["Part"] = attrs.Factory(list)
    """For a listing, all that ask the same."""
    after: "Part | None" = None
    """For a listing, the last tool call before it."""
    played: bool = False

    @property
    def method(self) -> str:
        return mcp.method(self.exchange.request.body)

    def time(self, at_ms: int) -> float:
        return self.start + min(at_ms, 10**12) / 1000


class Timeline:
    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._parts: dict[int, Part] = {}
        self.urls: set[str] = set()
        self._replies: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._notices: dict[tuple[str, str], list[Part]] = defaultdict(list)
        self.refused: dict[tuple[str, str], Exchange] = {}
        """By session and HTTP method, the GET or DELETE that the server did not allow."""
        cues: dict[str, list[Part]] = defaultdict(list)
        listings: dict[str, list[Part]] = defaultdict(list)
        last_call: dict[str, Part] = {}
        for exchange in exchanges:
            request = exchange.request
            if not mcp.is_mcp(request):
                continue
            body: Json = request.body
            session = mcp.session(request)
            self.urls.add(request.url)
            part = Part(exchange, exchange.started.timestamp() if exchange.started else 0)
            self._parts[id(exchange)] = part
            if request.method != "POST":
                if exchange.response and exchange.response.status >= 400:
                    self.refused[session, request.method] = exchange
            elif jsonrpc.is_reply(body):
                self._replies[session, jsons.spell(body.get("id"))].append(part.start)
            elif part.method in mcp.LISTINGS:
                part.relisted = listings[listing(request.url, body)]
                part.relisted.append(part)
                part.after = last_call.get(request.url)
            elif part.method != "ping":
                cues[session].append(part)
                if "id" not in body:
                    self._notices[session, part.method].append(part)
                elif part.method == "tools/call":
                    last_call[request.url] = part
        for part in self._parts.values():
            if part.exchange.request.method == "GET" or part.method == mcp.LISTEN:
                _hand_out(part, cues[mcp.session(part.exchange.request)])

    def part(self, recorded: Exchange) -> Part | None:
        return self._parts.get(id(recorded))

    def notice(self, session: str, method: str) -> Part | None:
        """The next recording of a client's notification."""
        return next((p for p in self._notices.get((session, method), ()) if not p.played), None)

    def replied(self, part: Part, message: Json, asked_at: float) -> float | None:
        """When the client replied, if `message` is a request of the server's and it did."""
        if not (jsonrpc.is_call(message) and "id" in message):
            return None
        key = mcp.session(part.exchange.request), jsons.spell(message["id"])
        return next((at for at in self._replies.get(key, ()) if at >= asked_at - SLACK_S), None)


def listing(url: str, body: Json) -> str:
    """Equal for two requests for the same list."""
    return jsons.spell([url, jsonrpc.without_ids(body)])


def _hand_out(stream: Part, cues: list[Part]) -> None:
    response = stream.exchange.response
    for chunk in response.chunks if response and response.streamed else ():
        message, at = mcp.carried(chunk), stream.time(chunk.at_ms)
        if not jsonrpc.is_call(message) or mcp.method(message).endswith("/acknowledged"):
            continue
        end = bisect_right(cues, at, key=lambda cue: cue.start)
        earlier = cues[max(0, end - _LOOK_BACK) : end] or cues[:1]
        running = [
            cue
            for cue in earlier
            if cue.method != mcp.LISTEN and cue.time(cue.exchange.latency_ms) >= at
        ]
        if candidates := running or earlier[-1:]:
            calls = [cue.exchange.request.body for cue in candidates]
            candidates[mcp.owner(message, calls)].asides.append((stream, chunk))
