"""Anthropic's Messages API, also as Vertex and Bedrock serve it."""

from collections.abc import Iterator

from retape.cassettes import jsons
from retape.cassettes.dialects import reading
from retape.cassettes.dialects.base import (
    Answer,
    Attachment,
    ChatMessage,
    Part,
    Reasoning,
    ToolCall,
    ToolDefinition,
    ToolResult,
    Usage,
)
from retape.cassettes.dialects.reading import Object, count, objects, present, text
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

NAME = "anthropic"
HISTORY = "messages"

# The paths of Vertex and of Bedrock, which name the model in the URL instead of the body.
_CLOUD_PATH = lazy_pattern(
    r"/models/([^/]+):(?:raw|streamRaw)Predict$"
    r"|^(?>.*?/model/)(.+)/invoke(?:-with-response-stream)?$"
)
_OPAQUE_FIELDS = ("type", "id", "tool_use_id", "signature", "data", "encrypted_content")
_OUT_OF_TOKENS = ("max_tokens", "model_context_window_exceeded")
_INCOMPLETE = "incomplete_tool_use"


def recognises(path: str, body: Object) -> bool:
    if not isinstance(body.get(HISTORY), list):
        return False
    if _CLOUD_PATH.search(path):
        return "anthropic_version" in body and "/count-tokens:" not in path
    return path.rstrip("/").endswith("/messages") and "model" in body


def model(path: str, body: Object) -> str:
    cloud_path = _CLOUD_PATH.search(path)
    return cloud_path[1] or cloud_path[2] if cloud_path else text(body.get("model"))


def results(item: Json) -> Iterator[ToolResult]:
    for block in objects(item.get("content")) if isinstance(item, dict) else ():
        if block.get("type") == "tool_result":
            yield _result(block)


def in_result(item: Json, path: jsons.Path) -> bool:
    match path:
        case ("content", int(index), "content" | "is_error", *_):
            return str(item["content"][index].get("type")).endswith("tool_result")
    return False


def _result(block: Object) -> ToolResult:
    content = block.get("content")
    failed = isinstance(content, dict) and text(content.get("type")).endswith("_error")
    return ToolResult(
        reading.result(content),
        text(block.get("tool_use_id")),
        failed=failed or bool(block.get("is_error")),
    )


def system(body: Object) -> Iterator[Part]:
    return reading.parts(body.get("system"), _block_parts)


def tools(body: Object) -> list[ToolDefinition]:
    return [reading.definition(tool, "input_schema") for tool in objects(body.get("tools"))]


def message(item: Object) -> ChatMessage:
    return ChatMessage(text(item["role"]), (*reading.parts(item.get("content"), _block_parts),))


def _block_parts(block: Object) -> Iterator[Part]:
    kind = text(block.get("type"))
    if kind == "thinking":
        yield Reasoning(text(block.get("thinking")))
    elif kind.endswith("tool_use") and kind != _INCOMPLETE:
        yield _call(block)
    elif kind.endswith("tool_result"):
        yield from reading.result_parts(_result(block), _block_parts)
    else:
        yield Attachment(kind, present(block, but=(*_OPAQUE_FIELDS, "cache_control")))


def _call(block: Object, result: ToolResult | None = None) -> ToolCall:
    name, args = text(block["name"]), reading.arguments(block.get("input"))
    hosted, toolset = block["type"] != "tool_use", text(block.get("toolset_name"))
    return ToolCall(name, args, text(block.get("id")), hosted, result, namespace=toolset)


def answer(content: Json) -> Answer:
    message = _from_events(reading.events(content)) if isinstance(content, list) else content
    if not isinstance(message.get("content"), list) and not message.get("error"):
        raise ValueError("not a message")
    blocks = objects(message.get("content"))
    results_by_id = {b["tool_use_id"]: _result(b) for b in blocks if "tool_use_id" in b}
    texts, calls, other, call_ids = [], [], [], set()
    cut_off = blocks[-1] if blocks and message.get("stop_reason") in _OUT_OF_TOKENS else None
    for block in blocks:
        kind = text(block.get("type"))
        if kind == "text":
            texts.append(text(block.get("text")))
        elif kind == "thinking":
            other += reading.extras(reasoning=block.get("thinking"))
        elif kind == _INCOMPLETE or (kind.endswith("tool_use") and block is cut_off):
            other.append({_INCOMPLETE: text(block.get("name"))})
        elif kind.endswith("tool_use"):
            call_ids.add(call_id := text(block.get("id")))
            calls.append(_call(block, results_by_id.get(call_id)))
        elif block.get("tool_use_id") not in call_ids:
            other.append({kind: present(block, but=_OPAQUE_FIELDS)})
    return Answer(
        "".join(texts),
        tuple(calls),
        text(message.get("stop_reason")),
        _usage(message["usage"]) if message.get("usage") else None,
        text(message.get("id")),
        tuple(other),
        message.get("error"),
    )


def _from_events(events: list[Object]) -> Object:
    """The message that an unstreamed request would have returned."""
    if events and not any(e.get("type") in ("message_start", "error", "ping") for e in events):
        raise ValueError("not a stream of a message")
    message: Object = {}
    blocks: dict[int, Object] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                message = dict(event["message"])
                blocks = dict(enumerate(map(dict, objects(message.get("content")))))
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                for key, piece in event["delta"].items():
                    if key != "type" and isinstance(piece, str):
                        pieces.setdefault((event["index"], key), []).append(piece)
            case "message_delta":
                # Token counts are running totals. A count that this event omits keeps its value.
                usage = present(message.get("usage")) | present(event.get("usage"))
                message |= present(event.get("delta")) | {"usage": usage}
            case "error":
                message["error"] = event.get("error")
    for (index, key), parts in pieces.items():
        block, joined = blocks[index], "".join(parts)
        if key == "partial_json":
            block["input"] = joined or block.get("input")
        else:
            block[key] = text(block.get(key)) + joined
    return message | {"content": list(blocks.values())}


def _usage(usage: Object) -> Usage:
    # The top-level counts repeat the iterations that wrote the message, and omit all others, such
    # as a compaction.
    iterations = objects(usage.get("iterations"))
    if not any(each.get("type") in ("message", "fallback_message") for each in iterations):
        iterations.append(usage)

    def total(field: str) -> int:
        return sum(count(each.get(field)) for each in iterations)

    cached = total("cache_read_input_tokens")
    uncached = total("input_tokens") + total("cache_creation_input_tokens")
    reasoning = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    counts = reading.usage(uncached + cached, total("output_tokens"), cached, reasoning)
    lifetimes = (each.get("cache_creation") or {} for each in iterations)
    for_an_hour = sum(count(each.get("ephemeral_1h_input_tokens")) for each in lifetimes)
    return reading.with_cache_writes(counts, total("cache_creation_input_tokens"), for_an_hour)
