"""Google's Interactions API, in which a conversation and an answer are both lists of steps."""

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
from retape.cassettes.dialects.reading import Object, count, objects, present, text
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

NAME = "gemini-interactions"
HISTORY = "input"

_PATH = lazy_pattern(r"/interactions/?$")
_OPAQUE_FIELDS = ("type", "id", "call_id", "signature")
_ROLES = {"model_output": "assistant", "thought": "assistant", "system_input": "system"}


def recognises(path: str, body: Object) -> bool:
    names_model = isinstance(body.get("model") or body.get("agent"), str)
    has_input = HISTORY in body or "previous_interaction_id" in body
    return names_model and has_input and bool(_PATH.search(path))


def model(path: str, body: Object) -> str:
    return text(body.get("model") or body.get("agent")).removeprefix("models/")


def results(item: Json) -> Iterator[ToolResult]:
    if isinstance(item, dict) and item.get("type") == "function_result":
        yield _result(item)


def in_result(item: Json, path: jsons.Path) -> bool:
    return path[:1] in (("result",), ("is_error",)) and str(item.get("type")).endswith("_result")


def _result(step: Object) -> ToolResult:
    output, call_id = reading.result(step.get("result")), text(step.get("call_id"))
    return ToolResult(output, call_id, text(step.get("name")), bool(step.get("is_error")))


def _call(step: Object) -> ToolCall:
    name = text(step.get("name")) or step["type"].removesuffix("_call")
    args = reading.arguments(step.get("arguments"))
    return ToolCall(name, args, text(step.get("id")), hosted=step["type"] != "function_call")


def system(body: Object) -> Iterator[Part]:
    return reading.parts(body.get("system_instruction"), _parts)


def tools(body: Object) -> list[ToolDefinition]:
    return [reading.definition(tool, "parameters") for tool in objects(body.get("tools"))]


def message(item: Object) -> ChatMessage:
    kind = text(item.get("type"))
    role = "assistant" if kind.endswith("_call") else _ROLES.get(kind, "user")
    return ChatMessage(role, (*reading.parts(item, _parts),))


def _parts(step: Object) -> Iterator[Part]:
    """The parts of a step, or of a block of content that is not text."""
    kind = text(step.get("type"))
    if kind == "thought":
        if summary := "".join(text(block.get("text")) for block in objects(step.get("summary"))):
            yield Reasoning(summary)
    elif kind.endswith("_call"):
        yield _call(step)
    elif kind.endswith("_result"):
        yield from reading.result_parts(_result(step), _parts)
    elif kind.endswith(("_input", "_output")):
        yield from reading.parts(step.get("content"), _parts)
    else:
        yield Attachment(kind, present(step, but=_OPAQUE_FIELDS))


def answer(content: Json) -> Answer:
    if isinstance(content, list):
        content = _from_events(reading.events(content))
    elif content["status"] in ("in_progress", "queued") or "outputs" in content:
        # Reading either as an empty answer would hide its tokens and its tool calls.
        raise ValueError("an interaction that runs in the background, or that has no steps")
    steps = objects(content.get("steps"))
    # The steps may begin with the conversation so far.
    inputs = [n for n, s in enumerate(steps, 1) if s["type"] in ("user_input", "function_result")]
    steps = steps[max(inputs, default=0) :]
    results_by_id = {step["call_id"]: _result(step) for step in steps if "call_id" in step}
    texts: list[str] = []
    calls: list[ToolCall] = []
    other: list[Json] = []
    for part in reading.parts([step for step in steps if "call_id" not in step], _parts):
        match part:
            case str():
                texts.append(part)
            case ToolCall():
                calls.append(replace(part, result=results_by_id.get(part.id)))
            case Reasoning():
                other.append({"reasoning": part.text})
            case Attachment():
                other.append({part.kind: part.content})
    status = text(content.get("status"))
    errors = [*objects(content.get("errors")), *(s["error"] for s in steps if s.get("error"))]
    return Answer(
        "".join(texts),
        tuple(calls),
        status,
        _usage(content["usage"]) if content.get("usage") else None,
        text(content.get("id")),
        tuple(other),
        next(iter(errors), status if status == "failed" else None),
    )


def _from_events(events: list[Object]) -> Object:
    """The interaction that an unstreamed request would have returned."""
    kinds = {text(event.get("event_type")).partition(".")[0] for event in events}
    if "content" in kinds or (events and not kinds & {"interaction", "step", "error"}):
        raise ValueError("not a stream of steps")
    interaction: Object = {}
    pieces: dict[int, list[Object]] = {}
    for event in events:
        interaction |= present(event.get("interaction"))
        if usage := event.get("usage") or (event.get("metadata") or {}).get("total_usage"):
            interaction["usage"] = usage
        match event.get("event_type"):
            case "step.start":
                pieces[event["index"]] = [event["step"]]
            case "step.delta":
                pieces[event["index"]].append(event["delta"])
            case "interaction.status_update":
                interaction["status"] = event.get("status")
            case "error":
                interaction["errors"] = [event.get("error") or {"code": "error"}]
    steps = [_step(start, deltas) for start, *deltas in pieces.values()]
    return interaction | {"steps": steps or interaction.get("steps")}


def _step(start: Object, deltas: list[Object]) -> Object:
    step, arguments = dict(start), []
    content, summary = objects(start.get("content")), objects(start.get("summary"))
    for delta in deltas:
        kind = delta.get("type")
        if kind == "arguments_delta":
            arguments.append(text(delta.get("arguments")))
        elif kind == "thought_summary":
            summary += objects([delta.get("content")])
        elif kind == start["type"]:
            step |= present(delta)
        elif kind in ("text", "image", "audio", "video", "document"):
            content.append(delta)
    step["arguments"] = "".join(arguments) or step.get("arguments")
    return step | {"content": content, "summary": summary}


def _usage(usage: Object) -> Usage:
    thoughts = count(usage.get("total_thought_tokens"))
    return reading.usage(
        count(usage.get("total_input_tokens")) + count(usage.get("total_tool_use_tokens")),
        count(usage.get("total_output_tokens")) + thoughts,
        usage.get("total_cached_tokens"),
        thoughts,
        usage.get("total_tokens"),
    )
