"""What every kind of exchange must answer, with the answers for plain HTTP as the defaults."""

from collections.abc import Mapping, Sequence

import msgspec

from retape.cassettes.http import bodies
from retape.cassettes.http.canonical import Call
from retape.cassettes.http.fragments import Search
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Effect, Exchange, Json, Message, Request, header

CONVERSATION = "a WebSocket conversation"
UNFINISHED_STREAM = "a stream that was not recorded to its end"


class StepFields(msgspec.Struct):
    """The part of a step that its own exchange decides. The trace adds timing and parents."""

    tool: str
    args: dict[str, Json]
    output: Json
    status: int | str
    effect: Effect | None = None
    """None leaves the effect to the HTTP method or the GraphQL operation."""
    api: str | None = None
    """With None, the settings may still name the step as a tool, or a dialect as a model call."""
    is_tool: bool = False
    server: str = ""
    declared_effects: Mapping[str, Effect] = msgspec.field(default_factory=dict)
    """What the response says about the tools of `server`, by name. Holds for the whole run."""


class ExchangeKind:
    """Plain HTTP: a request and its response. Another kind overrides what differs.

    Every kind is stored in the fields of `Exchange`. The codec writes all of those fields and the
    redactor searches all of them, so a new kind cannot lose data or leak a secret by omission.
    """

    description = "an HTTP call"
    """Names the kind in a message, such as the reason why an export leaves an exchange out."""
    is_http = True
    """False when the request and the response are only how a cassette stores the call."""
    has_messages = False
    """Whether the exchange goes on after its response, in `Exchange.messages`."""

    def recognises(self, exchange: Exchange) -> bool:
        """Runs for every request, so it must be cheap. The response may be missing."""
        return True

    # Redaction.

    def redact_across_messages(self, exchange: Exchange, search: Search) -> Sequence[Message]:
        """The messages, with secrets replaced that no single message holds whole."""
        return exchange.messages

    # Matching.

    def agent_requests(self, exchange: Exchange, parser: Parser) -> list[Request]:
        """Each call that the agent made in the exchange, as a request that can be compared."""
        return [exchange.request]

    def is_session_upkeep(self, request: Request) -> bool:
        """Whether the request only keeps a connection going. Such a request is not a step."""
        return False

    # Tracing.

    def step(self, exchange: Exchange, call: Call, output: Json, missed: bool) -> StepFields:
        """`call` is the canonical request, and `output` is the result of `self.output`.

        `missed` means that a replay had no recording of the request.
        """
        return StepFields(call.tool, call.args, output, exchange.status)

    def output(self, exchange: Exchange) -> Json:
        """What the server sent, parsed."""
        if (response := exchange.response) is None:
            return None
        if 300 <= response.status < 400 and (location := header(response.headers, "location")):
            return {"location": location}
        return bodies.content(response)

    # Refresh.

    def is_refreshed(self, request: Request) -> bool:
        """Whether a refresh counts the request among the calls to renew."""
        return True

    def is_listing(self, request: Request) -> bool:
        """Whether the request asks what a server offers. A trace leaves out repeated listings."""
        return False

    def renewal_obstacle(self, exchange: Exchange) -> str | None:
        """Why neither the real service nor a file of traffic can give a new answer."""
        if header(exchange.request.headers, "upgrade"):
            return CONVERSATION  # The handshake was refused, but might be accepted today.
        return UNFINISHED_STREAM if self.is_unfinished(exchange) else None

    def is_unfinished(self, exchange: Exchange) -> bool:
        """Whether the recording holds only the start of the answer."""
        return bool(exchange.response and exchange.error)

    def sending_obstacle(self, exchange: Exchange) -> str | None:
        """Why retape cannot send the request to the real service without the agent."""
        return None

    # What-if replays.

    def tool_name(self, request: Request) -> str | None:
        """The tool that the request calls, when the protocol itself names tools."""
        return None

    def supports_tools(self, request: Request) -> bool:
        """Whether live tool calls depend on the request, so that it goes live when they do."""
        return False
