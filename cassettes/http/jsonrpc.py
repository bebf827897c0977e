"""Reads JSON-RPC messages. A client chooses their ids freely, so matching ignores the ids."""

from retape.cassettes.model import Json


def is_call(message: Json) -> bool:
    """Whether `message` is a request or a notification."""
    return type(message) is dict and message.get("jsonrpc") == "2.0" and "method" in message


def is_reply(message: Json) -> bool:
    """Whether `message` is a result or an error."""
    if type(message) is not dict or message.get("jsonrpc") != "2.0" or "method" in message:
        return False
    return "result" in message or "error" in message


def params(message: Json) -> dict[str, Json]:
    found = message.get("params") if is_call(message) else None
    return found if isinstance(found, dict) else {}


def meta(message: Json) -> dict[str, Json]:
    found = params(message).get("_meta")
    return found if isinstance(found, dict) else {}


def without_ids(message: Json) -> Json:
    """`message` without its id and the other fields that differ between equal calls."""
    if not is_call(message):
        return message
    # MCP keeps progress tokens, trace context and the client's version in `_meta`.
    user_meta = {k: v for k, v in meta(message).items() if not _is_bookkeeping(k)}
    fields = {key: value for key, value in params(message).items() if key != "_meta"}
    if message["method"] == "initialize" and isinstance(client := fields.get("clientInfo"), dict):
        fields["clientInfo"] = {key: value for key, value in client.items() if key != "version"}
    dropped = ("id", "params") if isinstance(message.get("params"), dict) else ("id",)
    fields |= {"_meta": user_meta} if user_meta else {}
    rest = {key: value for key, value in message.items() if key not in dropped}
    return rest | ({"params": fields} if fields else {})


def _is_bookkeeping(key: str) -> bool:
    tracing = ("progressToken", "traceparent", "tracestate", "baggage")
    return key in tracing or key.startswith("io.modelcontextprotocol/")


def ids(body: Json) -> list[Json]:
    """The id of each request in a body, which may be a batch."""
    messages = body if isinstance(body, list) else [body]
    return [message["id"] for message in messages if is_call(message) and "id" in message]


def progress_token(body: Json) -> Json:
    return meta(body).get("progressToken")
