"""OpenAI's Chat Completions, and the hosts that copy it."""

import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec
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
from retape.cassettes.dialects.reading import Object, count, objects, text
from retape.cassettes.model import Json

NAME = "openai-chat"
HISTORY = "messages"

_MAX_OPEN_CALLS = 512
"""How many of the latest tool calls are searched for the owner of a streamed fragment."""


def recognises(path: str, body: Object) -> bool:
    # An imported recording may have been stripped of its request's body.
    has_messages = isinstance(body.get(HISTORY, []), list)
    return has_messages and path.rstrip("/").endswith("/chat/completions")


def model(path: str, body: Object) -> str:
    deployment = re.search(r"/deployments/([^/]+)", path)
    return text(body.get("model")) or (deployment[1] if deployment else "")


def results(item: Json) -> Iterator[ToolResult]:
    if _is_result(item):
        output = reading.result(item.get("content"))
        yield ToolResult(output, text(item.get("tool_call_id")), text(item.get("name")))


def in_result(item: Json, path: jsons.Path) -> bool:
    return path[:1] == ("content",) and _is_result(item)


def _is_result(item: Json) -> bool:
    return isinstance(item, dict) and item.get("role") in ("tool", "function")


def system(body: Object) -> tuple[Part, ...]:
    return ()  # The system prompt is one of the messages.


def tools(body: Object) -> list[ToolDefinition]:
    offered = objects(body.get("tools") or body.get("functions"))
    return [
        reading.definition(tool.get("function") or tool.get("custom") or tool, "parameters")
        for tool in offered
    ]


def message(item: Object) -> ChatMessage:
    for result in results(item):
        return ChatMessage("user", (*reading.result_parts(result, _block_parts),))
    choice = _Choice()
    choice.add(item | {"content": None}, streamed=False)
    thought = "".join(choice.texts["reasoning"])
    content = reading.parts(item.get("content"), _block_parts)
    parts = (*[Reasoning(thought)] * bool(thought), *content, *choice.answer().tool_calls)
    return ChatMessage(text(item["role"]), parts)


def _block_parts(block: Object) -> Iterator[Part]:
    kind = text(block.get("type"))
    yield Attachment(kind, block.get(kind, block))


def answer(content: Json) -> Answer:
    streamed = isinstance(content, list)
    chunks = reading.events(content) if streamed else [content]
    if chunks and not any("choices" in chunk or chunk.get("error") for chunk in chunks):
        raise ValueError("not a chat completion")
    choices: defaultdict[int, _Choice] = defaultdict(_Choice)
    answer_id, usage, error = "", None, None
    for chunk in chunks:
        answer_id = answer_id or text(chunk.get("id"))
        usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or usage
        error = chunk.get("error") or error
        for position, part in enumerate(objects(chunk.get("choices"))):
            choice = choices[count(part.get("index", position))]
            choice.add(part.get("delta") or part.get("message") or {}, streamed)
            choice.finish = text(part.get("finish_reason")) or choice.finish
            usage, error = part.get("usage") or usage, part.get("error") or error
    first, *rest = [choices[index].answer() for index in sorted(choices)] or [Answer()]
    return replace(
        first,
        usage=_usage(usage) if usage else None,
        id=answer_id,
        other=(*first.other, *map(reading.alternative, rest)),
        error=error,
    )


class _Call(msgspec.Struct):
    """A tool call whose arguments may still be arriving in fragments."""

    index: Json
    id: str
    name: str = ""
    fragments: list[str] = msgspec.field(default_factory=list)

    def args(self) -> Json:
        return reading.arguments("".join(self.fragments))

    def is_complete(self) -> bool:
        # The last character is checked first: parsing at every fragment would take quadratic time.
        last = next(filter(None, map(str.rstrip, reversed(self.fragments))), "}")
        return last[-1] in "}]" and any(self.fragments) and not isinstance(self.args(), str)


class _Choice(msgspec.Struct):
    texts: dict[str, list[str]] = msgspec.field(default_factory=dict)
    calls: list[_Call] = msgspec.field(default_factory=list)
    finish: str = ""

    def add(self, message: Object, streamed: bool) -> None:
        content = message.get("content")
        if len(message) == 1 and type(content) is str:
            self._add("text", content)  # Nearly every event of a long stream is of this kind.
            return
        if isinstance(content, list):
            for block in objects(content):
                self._add("text", block.get("text"))
                self._add("reasoning", "".join(b["text"] for b in objects(block.get("thinking"))))
        else:
            self._add("text", content)
        self._add("reasoning", message.get("reasoning_content") or message.get("reasoning"))
        self._add("refusal", message.get("refusal"))
        self._add("transcript", (message.get("audio") or {}).get("transcript"))
        legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
        for part in objects(message.get("tool_calls")) or legacy:
            self._add_call_fragment(part, streamed)

    def _add(self, kind: str, fragment: Json) -> None:
        self.texts.setdefault(kind, []).append(text(fragment))

    def _add_call_fragment(self, part: Object, streamed: bool) -> None:
        function = part.get("function") or part.get("custom") or {}
        index, call_id, name = part.get("index"), text(part.get("id")), text(function.get("name"))
        fragment = function.get("arguments", function.get("input"))
        fragment = text(fragment) if isinstance(fragment, str | None) else jsons.spell(fragment)
        call = self._continued_call(index, call_id, name) if streamed else None
        if call and fragment.lstrip().startswith("{") and call.is_complete():
            # A second JSON object starts, so this is a new call with the same index and id.
            self.calls.append(call := _Call(call.index, call.id, call.name))
        if call is None:
            if not (call_id or name or fragment):
                return
            self.calls.append(call := _Call(index, call_id))
        call.id = call.id or call_id
        call.name += "" if name == call.name else name
        call.fragments.append(fragment)

    def _continued_call(self, index: Json, call_id: str, name: str) -> _Call | None:
        """The call that a streamed fragment continues, or None if the fragment starts a call.

        Hosts omit or repeat both indexes and ids, so neither alone tells calls apart.
        """
        latest = self.calls[-_MAX_OPEN_CALLS:][::-1]
        indexed = [call for call in latest if index is None or call.index == index]
        if not name:
            known = [call for call in indexed or latest if call_id and call.id == call_id]
            return next(iter(known or indexed), None)
        for call in indexed:
            if call_id and call.id and call_id != call.id:
                continue
            return None if call.name not in ("", name) and any(call.fragments) else call
        return None

    def answer(self) -> Answer:
        texts = {kind: "".join(fragments) for kind, fragments in self.texts.items()}
        calls = tuple(ToolCall(call.name, call.args(), call.id) for call in self.calls if call.name)
        return Answer(texts.pop("text", ""), calls, self.finish, other=(*reading.extras(**texts),))


def _usage(usage: Object) -> Usage:
    prompt, completion = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    reasoning = count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    total = usage.get("total_tokens")
    if total == prompt + completion + reasoning:  # The host counts reasoning separately.
        completion += reasoning
    cached = cached or usage.get("prompt_cache_hit_tokens") or usage.get("num_cached_tokens")
    counts = reading.usage(prompt, completion, cached, reasoning, total)
    written = (usage.get("prompt_tokens_details") or {}).get("cache_write_tokens")
    return reading.with_cache_writes(counts, written)
