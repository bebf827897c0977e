"""A WebSocket conversation: the handshake is the request and response, and messages follow."""

from collections.abc import Sequence

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import fragments
from retape.cassettes.http.canonical import Call, readable
from retape.cassettes.http.pieces import Parser
from retape.cassettes.kinds.base import CONVERSATION, ExchangeKind, StepFields
from retape.cassettes.model import Exchange, Json, Message, Request, Sender


class WebSocket(ExchangeKind):
    description = CONVERSATION
    has_messages = True

    def recognises(self, exchange: Exchange) -> bool:
        return bool(exchange.messages) or _is_accepted(exchange)

    def redact_across_messages(
        self, exchange: Exchange, search: fragments.Search
    ) -> Sequence[Message]:
        # A server streams its text across messages, as it does across server-sent events.
        parts = [message.data for message in exchange.messages if message.sender == "server"]
        redacted = iter(fragments.replace_in_deltas(parts, search))
        return [
            attrs.evolve(message, data=next(redacted)) if message.sender == "server" else message
            for message in exchange.messages
        ]

    def agent_requests(self, exchange: Exchange, parser: Parser) -> list[Request]:
        handshake = exchange.request
        sent = (message for message in exchange.messages if message.is_client_data)
        return [handshake, *(as_request(handshake, message, parser) for message in sent)]

    def step(self, exchange: Exchange, call: Call, output: Json, missed: bool) -> StepFields:
        step = super().step(exchange, call, output, missed)
        if sent := _contents(exchange, "client"):
            step.args, step.effect = call.args | {"messages": sent}, "unknown"
        return step

    def output(self, exchange: Exchange) -> Json:
        return _contents(exchange, "server") if _is_accepted(exchange) else super().output(exchange)

    def renewal_obstacle(self, exchange: Exchange) -> str | None:
        return CONVERSATION if exchange.messages else super().renewal_obstacle(exchange)


def as_request(handshake: Request, message: Message, parser: Parser) -> Request:
    """A client's message in the form of a request, so that it is matched as requests are."""
    return Request("GET", handshake.url.partition("?")[0], (), parser.parse(message.data))


def _is_accepted(exchange: Exchange) -> bool:
    return exchange.response is not None and exchange.response.status == 101


def _contents(exchange: Exchange, sender: Sender) -> list[Json]:
    """The messages that one side sent, parsed, without its close."""
    sent = (m.data for m in exchange.messages if m.sender == sender and m.kind != "close")
    return [jsons.parsed(v) if isinstance(v, str) else v for v in map(readable, sent)]
