"""Google's generateContent, for the Gemini API and Vertex."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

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

NAME = "gemini"
HISTORY = "contents"

_PATH = lazy_pattern(r"/([^/]+):(?:generate|streamGenerate)Content$")
_SEPARATOR = lazy_pattern(r"\s*[\[,]\s*")
# One segment of a JSONPath: [index], .key or ['key'].
_SEGMENT = lazy_pattern(r"""\[(\d{1,4})\]|\.([^.\[]+)|\[['"](.{0,256}?)['"]\]""")


def recognises(path: str, body: Object) -> bool:
    return HISTORY in body and bool(_PATH.search(path))


def model(path: str, body: Object) -> str:
    return match[1] if (match := _PATH.search(path)) else ""


def results(item: Json) -> Iterator[ToolResult]:
    for part in _parts(item):
        if response := part.get("functionResponse"):
            output = reading.result(response.get("response"))
            failed = isinstance(output, dict) and bool(output.get("error"))
            yield ToolResult(output, text(response.get("id")), text(response.get("name")), failed)


def in_result(item: Json, path: jsons.Path) -> bool:
    match [_camel(step) for step in path[:4] if isinstance(step, str)]:
        case ["parts", "functionResponse" | "toolResponse", "response" | "parts", *_]:
            return True
        case ["parts", "codeExecutionResult", "output" | "outcome", *_]:
            return True
    return False


@lru_cache(256)
def _camel(key: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), key)


def _fields(value: Json) -> Object:
    """The object with camelCase keys, since the API accepts snake_case too.

    Nested keys are left alone, because they may be a tool's own.
    """
    return {_camel(key): child for key, child in present(value).items()}


def _parts(content: Json) -> list[Object]:
    parts = content.get("parts") if isinstance(content, dict) else None
    return [_fields(part) for part in objects(parts if isinstance(parts, list) else [parts])]


def system(body: Object) -> tuple[Part, ...]:
    instruction = _fields(body).get("systemInstruction")
    return (instruction,) if isinstance(instruction, str) else message(instruction or {}).parts


def tools(body: Object) -> Iterator[ToolDefinition]:
    offered = body.get("tools")
    for tool in map(_fields, objects(offered if isinstance(offered, list) else [offered])):
        for function in map(_fields, objects(tool.get("functionDeclarations")) or [tool]):
            schema = "parameters" if "parameters" in function else "parametersJsonSchema"
            yield reading.definition(function, schema)


def message(item: Object) -> ChatMessage:
    parts: list[Part] = []
    for part in _parts(item):
        if "text" in part:
            parts.append(
                Reasoning(text(part["text"])) if part.get("thought") else text(part["text"])
            )
        elif call := part.get("functionCall"):
            args = reading.arguments(call.get("args"))
            parts.append(ToolCall(text(call["name"]), args, text(call.get("id"))))
        elif "functionResponse" in part:
            parts += results({"parts": [part]})
        else:
            fields = present(part, but=("thought", "thoughtSignature"))
            parts += [Attachment(*field) for field in fields.items()]
    return ChatMessage("assistant" if item.get("role") == "model" else "user", tuple(parts))


def answer(content: Json) -> Answer:
    if isinstance(content, str) and content.lstrip().startswith("["):
        content = _complete_items(content)
    chunks = [*map(_fields, reading.events(content) if isinstance(content, list) else [content])]
    known = {"candidates", "promptFeedback", "usageMetadata", "error"}
    if chunks and not any(known & chunk.keys() for chunk in chunks):
        raise ValueError("not generated content")
    merged: Object = {}
    usage: Object = {}
    candidates: dict[int, list[Object]] = {}
    for chunk in chunks:
        merged |= chunk
        usage |= _fields(chunk.get("usageMetadata"))
        for position, piece in enumerate(objects(chunk.get("candidates"))):
            candidates.setdefault(count(piece.get("index", position)), []).append(_fields(piece))
    first, *rest = [_candidate(candidates[index]) for index in sorted(candidates)] or [Answer()]
    return replace(
        first,
        finish=first.finish or str(_fields(merged.get("promptFeedback")).get("blockReason", "")),
        usage=_usage(usage) if usage else None,
        id=text(merged.get("responseId")),
        other=(*first.other, *map(reading.alternative, rest)),
        error=merged.get("error"),
    )


def _complete_items(array: str) -> list[Json]:
    """The complete items of a JSON array that was cut short."""
    items, end, decoder = [], 0, json.JSONDecoder()
    with suppress(ValueError):
        while separator := _SEPARATOR.match(array, end):
            end = decoder.raw_decode(array, separator.end())[1]
            items.append(jsons.parsed(array[separator.end() : end]))
    return items


def _candidate(pieces: list[Object]) -> Answer:
    texts: list[str] = []
    thought: list[str] = []
    calls: list[ToolCall] = []
    other: list[Json] = []
    searched: set[str] = set()
    finish, continues = "", False
    for piece in pieces:
        finish = _finish_reason(piece.get("finishReason")) or finish
        for part in _parts(piece.get("content")):
            if "text" in part:
                (thought if part.get("thought") else texts).append(text(part["text"]))
            elif "functionCall" in part:
                call = _fields(part["functionCall"])
                if call.get("name") or not continues:
                    args = reading.arguments(call.get("args"))
                    calls.append(ToolCall(text(call["name"]), args, text(call.get("id"))))
                for partial in map(_fields, objects(call.get("partialArgs"))):
                    args = _insert(calls[-1].args, _SEGMENT.findall(partial["jsonPath"]), partial)
                    calls[-1] = replace(calls[-1], args=args)
                continues = bool(call.get("willContinue"))
            elif not _add_hosted(part, calls):
                other += reading.extras(**present(part, but=("thought", "thoughtSignature")))
        searches = _fields(piece.get("groundingMetadata")).get("webSearchQueries")
        if (serialised := jsons.spell(searches)) not in searched:
            searched.add(serialised)
            other += reading.extras(searches=searches)
    other[:0] = reading.extras(reasoning="".join(thought))
    return Answer("".join(texts), tuple(calls), finish, other=tuple(other))


def _finish_reason(value: Json) -> str:
    # Clients generated from protobuf get enums as numbers. Gemini and Vertex agree on these three.
    return {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY"}.get(value) or str(value or "")


def _insert(value: Json, steps: list[tuple[str, str, str]], partial: Object) -> Json:
    """A copy of `value` with the streamed fragment `partial` added at the path `steps`."""
    if not steps:
        if "stringValue" in partial:
            return text(value) + text(partial["stringValue"])
        return partial.get("numberValue", partial.get("boolValue", value))
    (index, key, quoted), *rest = steps
    if index:
        items = [*(value or ())]
        items += [None] * (int(index) + 1 - len(items))
        items[int(index)] = _insert(items[int(index)], rest, partial)
        return items
    fields = value or {}
    return fields | {key or quoted: _insert(fields.get(key or quoted), rest, partial)}


def _add_hosted(part: Object, calls: list[ToolCall]) -> bool:
    """Adds a call or result of one of Google's own tools to `calls`. False for any other part."""
    if code := part.get("executableCode"):
        args = present(code, but=("id",))
        calls.append(ToolCall("code_execution", args, text(code.get("id")), hosted=True))
    elif call := _fields(part.get("toolCall")):
        name, args = text(call.get("toolType")).lower() or "tool", call.get("args", {})
        calls.append(ToolCall(name, args, text(call.get("id")), hosted=True))
    elif tool_result := part.get("codeExecutionResult") or part.get("toolResponse"):
        output = reading.result(tool_result.get("output", tool_result.get("response")))
        failed = tool_result.get("outcome") not in (None, "OUTCOME_OK", 1)
        result = ToolResult(output, text(tool_result.get("id")), failed=failed)
        for index, earlier in enumerate(calls):
            if earlier.hosted and not earlier.result and result.id in ("", earlier.id):
                calls[index] = replace(earlier, result=result)
                return True
        return False
    return bool(code or call)


def _usage(usage: Object) -> Usage:
    thoughts = count(usage.get("thoughtsTokenCount"))
    return reading.usage(
        count(usage.get("promptTokenCount")) + count(usage.get("toolUsePromptTokenCount")),
        count(usage.get("candidatesTokenCount")) + thoughts,
        usage.get("cachedContentTokenCount"),
        thoughts,
        usage.get("totalTokenCount"),
    )
