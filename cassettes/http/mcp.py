"""The Model Context Protocol, as it looks in a cassette.

Both transports are stored as Streamable HTTP is: each client message is a POST, what the server
says about it is the response, and what the server says of its own accord answers a GET.
"""

import re
from collections.abc import Sequence
from itertools import islice

from retape.cassettes import jsons
from retape.cassettes.http import bodies, jsonrpc, sse
from retape.cassettes.model import Chunk, Exchange, Headers, Json, Request, Response, header

STDIO = "mcp+stdio://"
LISTEN = "subscriptions/listen"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
LISTINGS = frozenset({"tools/list", "prompts/list", "resources/list", "resources/templates/list"})
EVENTS: Headers = (("Content-Type", sse.MEDIA_TYPE),)
ACCEPTED = Response(202, "Accepted")

_MCP_ONLY_METHOD = re.compile(r"(tools|prompts|resources)/(list|call|get|read)|server/discover")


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


def is_plumbing(request: Request) -> bool:
    """Whether an MCP request only keeps the session going. Their number depends on timing."""
    body: Json = request.body
    if request.method != "POST":
        return True
    if jsonrpc.is_reply(body):
        return bool(body.get("result") == {})  # The answer to a ping.
    return "id" not in body or method(body) == "ping"


def method(message: Json) -> str:
    return str(message["method"]) if jsonrpc.is_call(message) else ""


def session(request: Request) -> str:
    """A key for the request's session: the session id or, without one, the server's URL."""
    return header(request.headers, "mcp-session-id") or request.url.partition("?")[0]


def event(message: bytes, at_ms: int = 0) -> Chunk:
    return Chunk(b"data: " + b" ".join(message.splitlines()) + b"\n\n", at_ms)


def carried(chunk: Chunk) -> Json:
    """The message in one event of a stream."""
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
        quoted = sum(len(str(value)) for _, value in values if str(value) in text)
        named = token is not None and jsons.same(token, jsonrpc.progress_token(call))
        return named, quoted, method(call) == "tools/call", index

    return max(range(len(calls)), key=likelihood) if len(calls) > 1 else 0
