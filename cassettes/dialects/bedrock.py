"""Amazon Bedrock's Converse API, and InvokeModel for models with the same shape, such as Nova."""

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
from retape.cassettes.dialects.reading import Object, count, objects, text
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

NAME = "bedrock-converse"
HISTORY = "messages"

_PATH = lazy_pattern(
    r"^(?>.*?/model/)(.+)/(converse(?:-stream)?|invoke(?:-with-response-stream)?)$"
)
_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "messageStop", "error"}


def recognises(path: str, body: Object) -> bool:
    if not (match := _PATH.search(path)):
        return False
    if match[2].startswith("converse"):
        return HISTORY in body or "promptVariables" in body
    # InvokeModel takes each vendor's own format. Only in this one does a block have no type.
    first = next(iter(objects(body.get(HISTORY))), {})
    blocks = objects(first.get("content"))
    return bool(blocks) and "type" not in blocks[0] and "anthropic_version" not in body


def model(path: str, body: Object) -> str:
    return match[1] if (match := _PATH.search(path)) else ""


def results(item: Json) -> Iterator[ToolResult]:
    for block in objects(item.get("content")) if isinstance(item, dict) else ():
        if result := block.get("toolResult"):
            match result.get("content"):
                case [{"json": value}]:
                    output = value
                case content:
                    output = reading.result(content)
            failed = result.get("status") == "error"
            yield ToolResult(output, text(result.get("toolUseId")), failed=failed)


def in_result(item: Json, path: jsons.Path) -> bool:
    match path:
        case ("content", int(), "toolResult", "content" | "status", *_):
            return True
    return False


def system(body: Object) -> Iterator[Part]:
    return reading.parts(body.get("system"), _block_parts)


def tools(body: Object) -> list[ToolDefinition]:
    offered = objects((body.get("toolConfig") or {}).get("tools"))
    return [reading.definition(t["toolSpec"], "inputSchema") for t in offered if "toolSpec" in t]


def message(item: Object) -> ChatMessage:
    return ChatMessage(text(item["role"]), (*reading.parts(item.get("content"), _block_parts),))


def _block_parts(block: Object) -> Iterator[Part]:
    if use := block.get("toolUse"):
        args = reading.arguments(use.get("input"))
        yield ToolCall(text(use["name"]), args, text(use.get("toolUseId")))
    elif "toolResult" in block:
        for result in results({"content": [block]}):
            yield from reading.result_parts(result, _block_parts)
    elif thought := block.get("reasoningContent"):
        yield Reasoning(text((thought.get("reasoningText") or {}).get("text")))
    else:
        yield from (Attachment(*field) for field in block.items() if field[0] != "cachePoint")


def answer(content: Json) -> Answer:
    if isinstance(content, list):
        content = _from_events(reading.events(content))
    message = content["output"]["message"]
    results_by_id = {result.id: result for result in results(message)}
    texts, calls, other = [], [], []
    for block in objects(message.get("content")):
        if "text" in block:
            texts.append(text(block["text"]))
        elif use := block.get("toolUse"):
            call_id, args = text(use.get("toolUseId")), reading.arguments(use.get("input"))
            result = results_by_id.get(call_id)
            hosted = result is not None or use.get("type") == "server_tool_use"
            calls.append(ToolCall(text(use["name"]), args, call_id, hosted, result))
        elif thought := block.get("reasoningContent"):
            other += reading.extras(reasoning=(thought.get("reasoningText") or {}).get("text"))
        elif cited := block.get("citationsContent"):
            texts += [text(part.get("text")) for part in objects(cited.get("content"))]
        elif "toolResult" not in block:
            other.append(block)
    usage = _usage(content["usage"]) if content.get("usage") else None
    finish = text(content.get("stopReason"))
    error = content.get("error")
    return Answer("".join(texts), tuple(calls), finish, usage, other=tuple(other), error=error)


def _from_events(events: list[Object]) -> Object:
    """The response that an unstreamed request would have returned."""
    if events and not any(_EVENTS & event.keys() for event in events):
        raise ValueError("not a stream of a message")
    response: Object = {}
    pieces: dict[int, list[Object]] = {}
    for event in events:
        if piece := event.get("contentBlockStart") or event.get("contentBlockDelta"):
            index = count(piece.get("contentBlockIndex"))
            pieces.setdefault(index, []).append(piece.get("start") or piece.get("delta") or {})
        elif "error" in event:
            response["error"] = event["error"]
        else:
            response |= event.get("messageStop") or event.get("metadata") or {}
    blocks = [block for found in pieces.values() for block in _blocks(found)]
    return response | {"output": {"message": {"content": blocks}}}


def _blocks(pieces: list[Object]) -> Iterator[Object]:
    """The content that the start and the deltas of one block add up to."""
    by_kind: dict[str, list[Json]] = {}
    for piece in pieces:
        for kind, value in reading.present(piece).items():
            by_kind.setdefault(kind, []).append(value)
    for kind, values in by_kind.items():
        fields = {key: child for value in objects(values) for key, child in value.items()}
        match kind:
            case "text":
                yield {kind: "".join(values)}
            case "toolUse":
                yield {kind: fields | {"input": "".join(text(v.get("input")) for v in values)}}
            case "reasoningContent":
                thought = "".join(text(value.get("text")) for value in values)
                yield {kind: {"reasoningText": {"text": thought}}}
            case "toolResult":
                yield {kind: fields | {"content": [b for value in values for b in objects(value)]}}
            case "citation":
                pass  # An unstreamed answer's citations are left out too.
            case _:
                yield {kind: fields}


def _usage(usage: Object) -> Usage:
    # Nova's names, under InvokeModel, end in "TokenCount".
    usage = {key.replace("TokenCount", "Tokens"): value for key, value in usage.items()}
    cached = count(usage.get("cacheReadInputTokens"))
    uncached = count(usage.get("inputTokens")) + count(usage.get("cacheWriteInputTokens"))
    total = usage.get("totalTokens")
    counts = reading.usage(uncached + cached, usage.get("outputTokens"), cached, total=total)
    writes = {text(d.get("ttl")): d.get("inputTokens") for d in objects(usage.get("cacheDetails"))}
    return reading.with_cache_writes(counts, usage.get("cacheWriteInputTokens"), writes.get("1h"))
