"""Tool calls and results that travel as the text of messages, in any provider's API.

- ReAct, in crewAI and LlamaIndex: the model writes `Action:` and `Action Input:`, and the agent
  answers with `Observation:`.
- smolagents: results are always text. Its CodeAgent runs each answer as Python.
- DSPy, for a model without tool calls: the model writes a JSON list named `tool_calls`. The next
  request restates those calls, with their results, in the API's own form.

A result stays text even when it is JSON, since its spelling is part of a larger message. A result
that cannot be told apart from its neighbours is left out.
"""

import json
import re
from collections.abc import Sequence

from retape.cassettes import jsons
from retape.cassettes.dialects import reading
from retape.cassettes.dialects.base import ToolCall, ToolResult
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

INTERPRETER = "python_interpreter"
"""The name that smolagents gives to the running of a model's code."""

_INSTRUCTION_FIELDS = ("system", "instructions", "systemInstruction")
_ACTION = lazy_pattern(
    r"\bAction ?\d{0,3}:([^\n]{1,200})\n\s{0,20}\**Action ?\d{0,3} ?Input ?\d{0,3}:"
)
_CODE = lazy_pattern(r"(?:<code>|```(?:py|python)\n)(.*?)(?:</code>|\n```|\Z)", re.DOTALL)
_LIST = lazy_pattern(r'(?:"tool_calls"\s{0,20}:|<tool_calls>|tool_calls ## \]\])\s{0,20}(?=\[)')
_DSPY_CALLS = "Tool calls must be a JSON object with `tool_calls`"
_DSPY_ANSWER = "When the final answer is ready, call `submit`"
_OBSERVATION = lazy_pattern(r"(?:Call id: \S+\n)?(?:Observation:[ \n]?|(?P<error>Error:\n))")
_FAILED_TOOL = lazy_pattern(r"Error executing tool '([^'\n]+)'")

# What the frameworks put after a result.
_CREWAI_REMINDER = "\n\n\nYou ONLY have access to the following tools"
_SMOLAGENTS_RETRY = "\nNow let's retry: take care not to repeat previous errors!"


def calls(answer: str, body: dict[str, Json], history: list[Json]) -> list[ToolCall]:
    """The calls in an answer's text, if the request's instructions ask for calls in that form."""
    sources = [*map(body.get, _INSTRUCTION_FIELDS), *history[:2]]
    instructions = "\n".join(map(_text, sources))
    if "final_answer" in instructions and "Observation:" in instructions:
        if "print(" in instructions:
            code = "\n\n".join(block.strip() for block in _CODE.findall(answer))
            return [ToolCall(INTERPRETER, {"code": code or answer})]
        call = _object_in(answer)
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            return [ToolCall(call["name"], reading.arguments(call.get("arguments")))]
    if "Action Input:" in instructions and (action := _ACTION.search(answer)):
        written = answer[action.end() :].partition("\nObservation")[0].strip()
        args = _object_in(written)
        return [ToolCall(action[1].strip(" *`"), written if args is None else args)]
    if _DSPY_CALLS in instructions and (label := _LIST.search(answer)):
        listed = reading.objects(_value_at_start(answer[label.end() :]))
        return [
            ToolCall(call["name"], reading.arguments(call.get("args", call.get("arguments"))))
            for call in listed
            if isinstance(call.get("name"), str)
        ]
    return []


def gives_answer(tool: str, body: dict[str, Json]) -> bool:
    """Whether the request `body` is DSPy's, and `tool` is the one that takes the final answer."""
    return tool == "submit" and _DSPY_ANSWER in jsons.spell(body)


def results(asked: Sequence[ToolCall], added: list[Json]) -> list[ToolResult]:
    """The results of the calls `asked`, from the items that the next request added."""
    for item in added:
        if found := _observation(item):
            return _divided(asked, *found)
    return []


def appended_error(item: Json, earlier: Json) -> Json:
    """As a message of its own, the error that smolagents joined to the message `earlier`."""
    text, before = _text(item), _text(earlier)
    if before and text.startswith(f"{before}\nError:\n"):
        return {"role": "user", "content": text[len(before) + 1 :]}
    return None


def in_result(item: Json, path: jsons.Path) -> bool:
    """Whether `path`, within one item of the conversation, leads to text that holds a result."""
    is_text = path == ("content",) or path[-1:] == ("text",)
    return is_text and _observation(item) is not None


def _observation(item: Json) -> tuple[str, bool] | None:
    """The text of the results in a message, and whether it reports an error."""
    role = item.get("role") if isinstance(item, dict) else None
    if role == "user":
        text = _text(item)
        if not (label := _OBSERVATION.match(text)):
            return None
        if not label["error"]:
            return text[label.end() :], False
        error, retry, _ = text[label.end() :].partition(_SMOLAGENTS_RETRY)
        return (error, True) if retry else None
    # crewAI adds the result to the model's own message.
    if role in ("assistant", "model") and (action := _ACTION.search(text := _text(item))):
        _, found, result = text[action.end() :].partition("\nObservation: ")
        if found:
            return result.partition(_CREWAI_REMINDER)[0], False
    return None


def _divided(asked: Sequence[ToolCall], text: str, failed: bool) -> list[ToolResult]:
    """smolagents gives parallel results a line each, in the order of their ids, or one error."""
    if len(asked) == 1:
        return [ToolResult(text, asked[0].id, asked[0].name, failed)]
    if failed:
        named = _FAILED_TOOL.match(text)
        owners = [call for call in asked if named and call.name == named[1]]
        return _divided(owners, text, failed) if len(owners) == 1 else []
    lines = text.split("\n")
    if len(lines) != len(asked):
        return []
    in_order = sorted(asked, key=lambda call: call.id)
    return [ToolResult(line, c.id, c.name) for line, c in zip(lines, in_order, strict=True)]


def _text(value: Json) -> str:
    """The text of a message, or of its content."""
    if isinstance(value, dict):
        value = value.get("content", value.get("parts"))
    if isinstance(value, str):
        return value
    texts = (block.get("text") for block in reading.objects(value))
    return "".join(text for text in texts if isinstance(text, str))


def _value_at_start(text: str) -> Json:
    try:
        return jsons.parsed(text[: json.JSONDecoder().raw_decode(text)[1]])
    except (ValueError, RecursionError):
        return None


def _object_in(text: str) -> Json:
    value = jsons.parsed(text[text.find("{") : text.rfind("}") + 1])
    return value if isinstance(value, dict) else None
