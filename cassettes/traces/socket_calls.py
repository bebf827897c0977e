"""Finds the model calls in a WebSocket connection to the Responses API.

The connection keeps its own step, which is the one that stands for the exchange. Each call in it
is a further step, in the form that the same call has as a streamed POST.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import attrs
import msgspec

from retape.cassettes import jsons
from retape.cassettes.dialects.reading import Object
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.http.pieces import Parser
from retape.cassettes.kinds.websocket import as_request
from retape.cassettes.model import Message
from retape.cassettes.traces.nodes import Node

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")


class _Call(msgspec.Struct):
    request: Message
    events: list[Object] = msgspec.field(default_factory=list)
    times_ms: list[int] = msgspec.field(default_factory=list)


def nodes(connection: Node, canonicalizer: Canonicalizer) -> Iterator[Node]:
    """A node for each call in `connection`, for a dialect to read. None for any other exchange."""
    exchange = connection.exchange
    if not (exchange.messages and connection.tool.rstrip("/").endswith("/responses")):
        return
    parser = Parser()
    for found in _calls(exchange.messages):
        request = attrs.evolve(as_request(exchange.request, found.request, parser), method="POST")
        call = canonicalizer.call(request)
        duration_ms = found.times_ms[-1] - found.times_ms[0] if found.events else 0
        own = attrs.evolve(exchange, latency_ms=max(duration_ms, 0), messages=())
        # A replay closes the connection at a miss, so the answers before it were recorded ones.
        source = "cassette" if connection.source == "miss" and found.events else connection.source
        node = Node(
            "http", call.tool, call.args, call.args, call.sha, own, connection.index, source
        )
        node.output, node.status = found.events, 200 if found.events else "disconnect"
        yield node


def _calls(messages: Sequence[Message]) -> list[_Call]:
    """Pairs requests with events. The requests of one `stream_id` are answered in order."""
    calls: list[_Call] = []
    waiting: dict[str, deque[_Call]] = defaultdict(deque)
    answering: dict[str, _Call] = {}
    for message in messages:
        event = _parsed(message)
        kind, stream = str(event.get("type")), str(event.get("stream_id"))
        if message.sender == "client":
            if kind == "response.create":
                calls.append(_Call(message))
                waiting[stream].append(calls[-1])
            continue
        if not kind.startswith(("response.", "error")) or kind.startswith("response.steer"):
            continue
        is_first = kind == "response.created"
        if waiting[stream] and (is_first or stream not in answering):
            answering[stream] = waiting[stream].popleft()
        elif is_first:
            calls.append(_Call(_implied_request(event)))
            answering[stream] = calls[-1]
        if call := answering.get(stream):
            call.events.append(event)
            call.times_ms.append(message.at_ms)
            if kind in _LAST_EVENTS:
                del answering[stream]
    return calls


def _implied_request(created: Object) -> Message:
    """The request of a response that the server began itself, as it does after `response.steer`."""
    response = created["response"] if isinstance(created.get("response"), dict) else {}
    body = {name: response.get(name) for name in ("model", "previous_response_id")}
    return Message("client", jsons.dumps(body))


def _parsed(message: Message) -> Object:
    with suppress(ValueError):
        if isinstance(value := jsons.loads(message.data), dict):
            return value
    return {}
