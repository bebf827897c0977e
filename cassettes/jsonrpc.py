"""JSON-RPC, whose ids are the client's own bookkeeping."""

from retape.cassettes.model import Json


def is_call(message: Json) -> bool:
    """Whether `message` is a request or a notification."""
    return type(message) is dict and message.get("jsonrpc") == "2.0" and "method" in message


def without_ids(message: Json) -> Json:
    if not is_call(message):
        return message
    message = {key: value for key, value in message.items() if key != "id"}
    params = message.get("params")
    if isinstance(params, dict):
        # MCP keeps progress tokens, trace context and the client's version here.
        meta = params.get("_meta") if isinstance(params.get("_meta"), dict) else {}
        own = {key: value for key, value in (meta or {}).items() if not _is_bookkeeping(key)}
        params = {key: value for key, value in params.items() if key != "_meta"}
        message["params"] = params | ({"_meta": own} if own else {})
        if not message["params"]:
            del message["params"]
    return message


def _is_bookkeeping(key: str) -> bool:
    tracing = ("progressToken", "traceparent", "tracestate", "baggage")
    return key in tracing or key.startswith("io.modelcontextprotocol/")


def ids(body: Json) -> list[Json]:
    """The id of each request in a body, which may be a batch."""
    messages = body if isinstance(body, list) else [body]
    return [message["id"] for message in messages if is_call(message) and "id" in message]


def progress_token(body: Json) -> Json:
    params = body.get("params") if is_call(body) else None
    meta = params.get("_meta") if isinstance(params, dict) else None
    return meta.get("progressToken") if isinstance(meta, dict) else None
