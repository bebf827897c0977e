"""Plays the server's side of MCP sessions, for either transport.

The player finds each call's answer. This decides when each message of it goes out: what followed
a reply of the client's waits for that reply. Nothing here blocks, or touches a socket.
"""

from collections import defaultdict, deque
from queue import SimpleQueue

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import intake, jsonrpc, mcp
from retape.cassettes.model import Chunk, Exchange, Json, Request, Response
from retape.replayer.matching import answers
from retape.replayer.mcp.timeline import SLACK_S, Part, Timeline, listing
from retape.replayer.server.player import Player

type Outlet = SimpleQueue[Chunk | Exchange]
"""Takes the chunks of a response as they fall due, and then its exchange to mark the end."""


@attrs.frozen
class _Line:
    at: float
    outlet: Outlet | None
    """None for the call's own."""
    content: Chunk | Exchange


@attrs.define(eq=False)
class _Scene:
    """What is left to say about one client message."""

    request: Request
    part: Part
    outlet: Outlet
    lines: deque[_Line]


@attrs.frozen
class _PendingReply:
    """A reply that the server awaits, with the recording's times."""

    scene: _Scene
    asked_at: float
    replied_at: float

    def holds_up(self, scene: _Scene, line: _Line) -> bool:
        # Any call that was running may have been the one that asked. One that began later was
        # not, and the client may need its answer in order to reply.
        may_have_asked = scene is self.scene or scene.part.start < self.asked_at - SLACK_S
        return may_have_asked and self.replied_at <= line.at + SLACK_S


class Client:
    """One session. Over stdio, `only` is the outlet that all its streams share."""

    def __init__(self, only: Outlet | None = None) -> None:
        self.streams: dict[Part | None, Outlet] = defaultdict(lambda: only or SimpleQueue())
        """For each subscription, and under None for the GET stream."""
        self.subscriptions: dict[Part, Json] = {}
        self.scenes: list[_Scene] = []
        self.owes: dict[str, _PendingReply] = {}
        """By the id of the server's request."""


class McpPlayer:
    """Safe to call from many threads."""

    def __init__(self, player: Player) -> None:
        self.script = Timeline(player.cassette.exchanges)
        self.player = player
        self._listed: dict[str, Part] = {}
        self._lock = player.lock

    def standing(self, client: Client) -> Outlet:
        """What the server says of its own accord. It keeps until the client comes for it."""
        with self._lock:
            return client.streams[None]

    def hear(
        self, client: Client, request: Request, body: bytes, outlet: Outlet
    ) -> tuple[Exchange, Outlet]:
        """Takes one client message. Returns its answer, and where the chunks of that will come."""
        message: Json = request.body
        with self._lock:
            exchange, part = self._answer(request, body)
            if jsonrpc.is_reply(message):
                owed = client.owes.pop(jsons.spell(message.get("id")), None)
                if owed and part is None and not mcp.is_plumbing(request):
                    _cut_short(owed.scene, exchange)
                # A client has no use for an error here, and some crash on one.
                exchange = Exchange(request, mcp.ACCEPTED)
            if part is None:
                response = exchange.response or mcp.ACCEPTED
                for chunk in response.chunks:
                    outlet.put(chunk if response.streamed else mcp.event(chunk.data))
                outlet.put(exchange)
            else:
                part.played = True
                if part.method == mcp.LISTEN and not _was_refused(exchange):
                    client.subscriptions[part] = message.get("id")
                    outlet = client.streams[part]
                lines = _lines(client, request, exchange, part)
                client.scenes.append(_Scene(request, part, outlet, lines))
            client.scenes = [scene for scene in client.scenes if self._advance(client, scene)]
        return exchange, outlet

    def _answer(self, request: Request, body: bytes) -> tuple[Exchange, Part | None]:
        message: Json = request.body
        method = mcp.method(message)
        if mcp.is_plumbing(request):
            self.player.diagnostics.debug(
                f"{request.url} {method}: keeps the session, not compared"
            )
        if method == "ping" and "id" in message:
            pong = jsons.dumps({"jsonrpc": "2.0", "id": message["id"], "result": {}})
            headers = (("Content-Type", "application/json"),)
            return Exchange(request, Response(200, "", headers, intake.whole(pong))), None
        if mcp.is_plumbing(request):
            return Exchange(request, mcp.ACCEPTED), self.script.notice(mcp.session(request), method)

        key = listing(request.url, message) if method in mcp.LISTINGS else ""
        last = self._listed.get(key)
        skipped = _until_next_list(last) if last else 0
        if last and skipped is None:
            recorded = last.exchange
            again = recorded.response and answers.fitted(
                recorded.response, recorded.request, request
            )
            return attrs.evolve(recorded, response=again), last
        for _ in range(1 + (skipped or 0)):
            exchange = self.player.answer(request.method, request.url, request.headers, body)
        hit = self.player.played[-1].hit
        part = self.script.part(hit.recording.exchange) if hit else None
        if key and part and part.relisted:
            self._listed[key] = part
        return exchange, part

    def _advance(self, client: Client, scene: _Scene) -> bool:
        """Says what is due. Returns whether anything is left."""
        while scene.lines:
            line = scene.lines[0]
            if any(debt.holds_up(scene, line) for debt in client.owes.values()):
                return True
            scene.lines.popleft()
            if isinstance(line.content, Chunk):
                message = mcp.carried(line.content)
                if (at := self.script.replied(scene.part, message, line.at)) is not None:
                    client.owes[jsons.spell(message["id"])] = _PendingReply(scene, line.at, at)
            (line.outlet or scene.outlet).put(line.content)
        return False


def _until_next_list(last: Part) -> int | None:
    """How many equal lists were recorded between `last` and a new one that is due; None if none is.

    SDKs list tools whenever they find their cache empty, so how often is a race.
    """
    known = mcp.answer(last.exchange)
    for skipped, part in enumerate(last.relisted[last.relisted.index(last) + 1 :]):
        if mcp.answer(part.exchange) != known:
            return skipped if known is None or part.after is None or part.after.played else None
    return None


def _was_refused(exchange: Exchange) -> bool:
    streamed = exchange.response and exchange.response.streamed
    return not streamed or "error" in (mcp.answer(exchange) or {})


def _lines(client: Client, request: Request, exchange: Exchange, part: Part) -> deque[_Line]:
    response = exchange.response or Response(0)
    end = part.time(exchange.latency_ms)
    lines = []
    for stream, chunk in part.asides:
        aside = Response(200, "", mcp.EVENTS, (chunk,), streamed=True)
        (chunk,) = answers.fitted(aside, part.exchange.request, request).chunks
        channel = stream if stream.method == mcp.LISTEN else None
        content = _subscribed(attrs.evolve(chunk, at_ms=0), client.subscriptions.get(stream))
        lines.append(_Line(stream.time(chunk.at_ms), client.streams[channel], content))
    own = [
        _Line(part.time(chunk.at_ms), None, chunk)
        if response.streamed
        else _Line(end, None, mcp.event(chunk.data))
        for chunk in response.chunks
    ]
    if part in client.subscriptions:
        # Its other messages have their own cues, and it lasts until the client leaves.
        first = next((c for c in response.chunks if mcp.carried(c)), Chunk(b""))
        own = [_Line(part.start, None, _subscribed(first, client.subscriptions[part]))]
    else:
        own.append(_Line(own[-1].at if own else end, None, exchange))
    return deque(sorted(lines + own, key=lambda line: line.at))


def _subscribed(chunk: Chunk, subscription: Json) -> Chunk:
    """`chunk` with the id that the subscription has in this run."""
    message = mcp.carried(chunk)
    meta = jsonrpc.meta(message)
    if subscription is None or meta.get(mcp.SUBSCRIPTION, subscription) == subscription:
        return chunk
    params = message["params"] | {"_meta": meta | {mcp.SUBSCRIPTION: subscription}}
    return mcp.event(jsons.dumps(message | {"params": params}), chunk.at_ms)


def _cut_short(scene: _Scene, miss: Exchange) -> None:
    """Ends a call with the miss of its reply, since the rest of it answered another reply."""
    ending = [line for line in scene.lines if isinstance(line.content, Exchange)]
    scene.lines = deque(ending)
    if ending and miss.response and jsonrpc.ids(scene.request.body):
        reason = jsons.loads(miss.response.body)["message"]
        scene.outlet.put(mcp.event(answers.refusal(scene.request, reason).body))
