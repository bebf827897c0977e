"""OpenAI's Responses API."""

from collections.abc import Iterator

from msgspec.structs import replace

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
from retape.cassettes.dialects.reading import Object, objects, present, text
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

NAME = "openai-responses"
HISTORY = "input"

_RESULT_FIELDS = ("output", "outputs", "result", "results", "tools", "error")
_METADATA = ("id", "call_id", "type", "status", "encrypted_content", "container_id", "execution")
_FOLLOW_UP = lazy_pattern(
    r"GET .*/responses/(resp_[^/]+)/?|POST .*/responses/(resp_[^/]+)/cancel/?"
)
_AGENT_CALLS = ("function_call", "custom_tool_call")
# For each delta event, the field of the output item that the event appends to.
_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.mcp_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
    "response.code_interpreter_call_code.delta": "code",
}
# For events that append to a part of an item: the item's type, its list of parts, the part's field.
_PART_DELTAS = {
    "response.output_text.delta": ("message", "content", "text"),
    "response.refusal.delta": ("message", "content", "refusal"),
    "response.reasoning_text.delta": ("reasoning", "content", "text"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "text"),
}


def recognises(path: str, body: Object) -> bool:
    found = any(key in body for key in (HISTORY, "prompt", "previous_response_id", "conversation"))
    return path.rstrip("/").endswith(("/responses", "/responses/compact")) and found


def followed_id(endpoint: str) -> str:
    """The id of the response that a call polls, resumes or cancels, or else ""."""
    found = _FOLLOW_UP.fullmatch(endpoint)
    return found[1] or found[2] if found else ""


def model(path: str, body: Object) -> str:
    return text(body.get("model"))


def results(item: Json) -> Iterator[ToolResult]:
    if _is_result(item):
        output = reading.result(item.get("output", item.get("tools", item.get("result"))))
        call_id = text(item.get("call_id") or item.get("id"))
        yield ToolResult(output, call_id, failed=item.get("status") == "failed")


def in_result(item: Json, path: jsons.Path) -> bool:
    if path == ("status",):
        return _is_result(item)
    return bool(path) and path[0] in _RESULT_FIELDS and (_is_result(item) or _is_call(item))


def _is_result(item: Json) -> bool:
    return isinstance(item, dict) and str(item.get("type")).endswith("_output")


def _is_call(item: Json) -> bool:
    kinds = ("_call", "mcp_list_tools", "program")
    return isinstance(item, dict) and str(item.get("type")).endswith(kinds)


def system(body: Object) -> Iterator[Part]:
    return reading.parts(body.get("instructions"), _block_parts)


def tools(body: Object) -> list[ToolDefinition]:
    return [
        reading.definition(member, "parameters")
        for tool in objects(body.get("tools"))
        for member in (objects(tool.get("tools")) if tool.get("type") == "namespace" else [tool])
    ]


def message(item: Object) -> ChatMessage:
    for result in results(item):
        return ChatMessage("user", (*reading.result_parts(result, _block_parts),))
    if _is_call(item):
        return ChatMessage("assistant", (_call(item),))
    if item.get("type") == "reasoning":
        parts = objects(item.get("summary")) + objects(item.get("content"))
        return ChatMessage("assistant", (Reasoning("".join(text(p.get("text")) for p in parts)),))
    if "role" not in item:
        return ChatMessage("assistant", (*_block_parts(item),))
    return ChatMessage(text(item["role"]), (*reading.parts(item.get("content"), _block_parts),))


def _block_parts(block: Object) -> Iterator[Part]:
    yield Attachment(text(block.get("type")), present(block, but=_METADATA))


def answer(content: Json) -> Answer:
    response = _from_events(reading.events(content)) if isinstance(content, list) else content
    if not isinstance(response.get("output"), list) and not response.get("error"):
        raise ValueError("not a response")
    items = objects(response.get("output"))
    if response.get("object") == "response.compaction":
        # The other items are earlier messages and calls that the compaction kept.
        items = [item for item in items if item.get("type") == "compaction"]
    results_by_id = {result.id: result for item in items for result in results(item)}
    texts, calls, other = [], [], []
    for item in items:
        parts = objects(item.get("summary")) + objects(item.get("content"))
        item_text = "".join(text(part.get("text")) for part in parts)
        if item.get("type") == "message":
            texts.append(item_text)
            other += reading.extras(refusal="".join(text(part.get("refusal")) for part in parts))
        elif item.get("type") == "reasoning":
            other += reading.extras(reasoning=item_text)
        elif item.get("status") == "incomplete" and item.get("type") in _AGENT_CALLS:
            other.append({"incomplete_call": text(item.get("name"))})
        elif _is_call(item):
            call = _call(item)
            result = results_by_id.get(call.id)
            calls.append(replace(call, hosted=True, result=result) if result else call)
        elif not _is_result(item) or _ends_earlier_program(item, calls):
            other.append({text(item.get("type")): present(item, but=_METADATA)})
    reason = (response.get("incomplete_details") or {}).get("reason")
    return Answer(
        "".join(texts),
        tuple(calls),
        text(reason or response.get("status")),
        _usage(response["usage"]) if response.get("usage") else None,
        text(response.get("id")),
        tuple(other),
        response.get("error"),
    )


def _ends_earlier_program(item: Object, calls: list[ToolCall]) -> bool:
    """A program that waits for the agent's tools gives its result in a later response."""
    return item["type"] == "program_output" and all(c.id != item.get("call_id") for c in calls)


def _call(item: Object) -> ToolCall:
    if item["type"] == "program":
        return ToolCall("program", {"code": item.get("code")}, text(item.get("call_id")), True)
    name = text(item.get("name")) or item["type"].removesuffix("_call")
    if "arguments" in item or "input" in item:
        args = reading.arguments(item.get("arguments", item.get("input")))
    else:
        args = present(item, but=(*_METADATA, *_RESULT_FIELDS, "name"))
    # Only a call that the agent must answer needs a `call_id`.
    if item.get("call_id") or item["type"] in _AGENT_CALLS:
        call_id = text(item.get("call_id") or item.get("id"))
        return ToolCall(name, args, call_id, namespace=text(item.get("namespace")))
    call_id = text(item.get("id"))
    output = next((item[key] for key in _RESULT_FIELDS if item.get(key) is not None), None)
    failed = item.get("status") == "failed" or bool(item.get("error"))
    result = ToolResult(reading.result(output), call_id, name, failed)
    return ToolCall(name, args, call_id, True, result if failed or output is not None else None)


def _from_events(events: list[Object]) -> Object:
    if events and not any(text(e.get("type")).startswith(("response.", "error")) for e in events):
        raise ValueError("not a stream of a response")
    response: Object = {}
    items: dict[Json, Object] = {}
    error = None
    for event in events:
        kind, index = event.get("type"), event.get("output_index")
        if isinstance(event.get("response"), dict):
            response = event["response"]
        elif kind in ("response.output_item.added", "response.output_item.done"):
            items[event["item"].get("id") if index is None else index] = dict(event["item"])
        elif kind == "error" or event.get("error"):
            error = event.get("error") or present(event, but=("type", "sequence_number"))
        elif kind in _DELTAS or kind in _PART_DELTAS:
            _extend(items.setdefault(event.get("item_id") if index is None else index, {}), event)
    # The last event repeats every item, but may never arrive, and some hosts leave its list empty.
    output = response.get("output") or [item for item in items.values() if "type" in item]
    return response | {"output": output, "error": response.get("error") or error}


def _extend(item: Object, event: Object) -> None:
    if field := _DELTAS.get(event["type"]):
        item[field] = text(item.get(field)) + text(event.get("delta"))
        return
    kind, field, key = _PART_DELTAS[event["type"]]
    item.setdefault("type", kind)
    *earlier, last = objects(item.get(field)) or [{}]
    item[field] = [*earlier, last | {key: text(last.get(key)) + text(event.get("delta"))}]


def _usage(usage: Object) -> Usage:
    counts = reading.usage(
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        (usage.get("input_tokens_details") or {}).get("cached_tokens"),
        (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        usage.get("total_tokens"),
    )
    written = (usage.get("input_tokens_details") or {}).get("cache_write_tokens")
    return reading.with_cache_writes(counts, written)
