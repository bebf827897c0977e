"""The Model Context Protocol, as it looks in a cassette.

Both MCP transports, stdio and Streamable HTTP, are stored as HTTP exchanges. Each client message is
a POST, whose response holds the server's messages about it. Server messages that belong to no
client message are stored as the response to a GET.
"""

from collections.abc import Sequence
from itertools import islice

from retape.cassettes import jsons
from retape.cassettes.http import bodies, jsonrpc, sse
from retape.cassettes.model import Chunk, Exchange, Headers, Json, Request, Response, header
from retape.startup import lazy_pattern

STDIO = "mcp+stdio://"
"""The URL scheme under which a stdio server's exchanges are stored."""
LISTEN = "subscriptions/listen"
"""The method that opens a stream of notifications."""
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
"""The `_meta` key that ties a notification to its `LISTEN` request."""
LISTINGS = frozenset({"tools/list", "prompts/list", "resources/list", "resources/templates/list"})
EVENTS: Headers = (("Content-Type", sse.MEDIA_TYPE),)
"""The headers of a response that is a stream of server-sent events."""
ACCEPTED = Response(202, "Accepted")

_MCP_ONLY_METHOD = lazy_pattern(r"(tools|prompts|resources)/(list|call|get|read)|server/discover")


def is_mcp(request: Request) -> bool:
    """Whether the request is one MCP message, or opens or ends a session's stream."""
    body, headers = request.body, request.headers
    has_mcp_marker = request.url.startswith(STDIO) or bool(
        header(headers, "mcp-session-id") or header(headers, "mcp-protocol-version")
    )
    if request.method == "GET":
        # A resumed stream carries the answer to an earlier call, and is replayed as plain HTTP.
        resumed = header(headers, "last-event-id")
        return has_mcp_marker and sse.MEDIA_TYPE in header(headers, "accept") and not resumed
    if request.method != "POST":
        return has_mcp_marker and request.method == "DELETE"
    if not jsonrpc.is_call(body):
        return has_mcp_marker and jsonrpc.is_reply(body)
    opens_session = method(body) == "initialize" and "protocolVersion" in jsonrpc.params(body)
    return has_mcp_marker or opens_session or bool(_MCP_ONLY_METHOD.fullmatch(method(body)))


def is_session_upkeep(request: Request) -> bool:
    """Whether an MCP request only maintains the session: a notification, a ping or its reply, or a
    GET or DELETE. How many of these a client sends depends on timing."""
    body: Json = request.body
    if request.method != "POST":
        return True
    if jsonrpc.is_reply(body):
        return bool(body.get("result") == {})  # The answer to a ping.
    return "id" not in body or method(body) == "ping"


def method(message: Json) -> str:
    return str(message["method"]) if jsonrpc.is_call(message) else ""


def client_capabilities(message: Json) -> list[str] | None:
    """What a request's `_meta` lets the server ask of the agent. None if it does not say.

    The options of each capability, and any other capability, vary with the SDK's release.
    """
    declared = jsonrpc.meta(message).get("io.modelcontextprotocol/clientCapabilities")
    if not isinstance(declared, dict):
        return None
    return [name for name in ("elicitation", "roots", "sampling") if declared.get(name) is not None]


def session(request: Request) -> str:
    """A key for the request's session: the session id or, without one, the server's URL."""
    return header(request.headers, "mcp-session-id") or request.url.partition("?")[0]


def event(message: bytes, at_ms: int = 0) -> Chunk:
    return Chunk(b"data: " + b" ".join(message.splitlines()) + b"\n\n", at_ms)


def carried(chunk: Chunk) -> Json:
    """The JSON-RPC message in one server-sent event."""
    return next(sse.payloads(chunk.data), None)


def messages(exchange: Exchange) -> list[Json]:
    """Every message in the server's response."""
    content = bodies.content(exchange.response) if exchange.response else []
    return content if isinstance(content, list) else [content]


def answer(exchange: Exchange) -> dict[str, Json] | None:
    """The `result` or `error` that ended a call, without its id."""
    reply = next(filter(jsonrpc.is_reply, reversed(messages(exchange))), None)
    return reply and {key: reply[key] for key in ("result", "error") if key in reply}


def owner(message: Json, calls: Sequence[Json]) -> int:
    """The position of the call that a server's message is most likely about.

    Only a progress notification names its call. Any other message goes to the call whose arguments
    it quotes most, and to the latest call in a tie.
    """
    token, text = jsonrpc.params(message).get("progressToken"), jsons.spell(message)

    def likelihood(index: int) -> tuple[bool, int, bool, int]:
        call = calls[index]
        values = islice(jsons.leaves(jsonrpc.params(call).get("arguments", {})), 100)
        quoted_length = sum(len(str(value)) for _, value in values if str(value) in text)
        token_matches = token is not None and jsons.same(token, jsonrpc.progress_token(call))
        return token_matches, quoted_length, method(call) == "tools/call", index

    return max(range(len(calls)), key=likelihood) if len(calls) > 1 else 0
