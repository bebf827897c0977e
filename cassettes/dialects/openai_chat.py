"""OpenAI's Chat Completions, and the hosts that copy it."""

import re
from collections.abc import Iterator

import attrs

from retape.cassettes import jsons
from retape.cassettes.dialects import reading
from retape.cassettes.dialects.base import Answer, ToolCall, ToolResult, Usage
from retape.cassettes.dialects.reading import Object, count, objects, text
from retape.cassettes.model import Json

NAME = "openai-chat"
HISTORY = "messages"

_MOST_OPEN = 512
"""How many calls back a streamed piece may belong."""


def recognises(path: str, body: Object) -> bool:
    # An imported recording may have been stripped of its request's body.
    fits = isinstance(body.get(HISTORY, []), list)
    return fits and path.rstrip("/").endswith("/chat/completions")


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


def answer(content: Json) -> Answer:
    streamed = isinstance(content, list)
    chunks = reading.events(content) if streamed else [content]
    if chunks and not any("choices" in chunk or chunk.get("error") for chunk in chunks):
        raise ValueError("not a chat completion")
    choices: dict[int, _Choice] = {}
    identity, usage, error = "", None, None
    for chunk in chunks:
        identity = identity or text(chunk.get("id"))
        usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or usage
        error = chunk.get("error") or error
        for position, part in enumerate(objects(chunk.get("choices"))):
            choice = choices.setdefault(count(part.get("index", position)), _Choice())
            choice.add(part.get("delta") or part.get("message") or {}, streamed)
            choice.finish = text(part.get("finish_reason")) or choice.finish
            usage, error = part.get("usage") or usage, part.get("error") or error
    first, *rest = [choices[index].answer() for index in sorted(choices)] or [Answer()]
    return attrs.evolve(
        first,
        usage=_usage(usage) if usage else None,
        id=identity,
        other=(*first.other, *map(reading.alternative, rest)),
        error=error,
    )


@attrs.define
class _Call:
    index: Json
    id: str
    name: str = ""
    pieces: list[str] = attrs.Factory(list)

    def args(self) -> Json:
        return reading.arguments("".join(self.pieces))

    def is_whole(self) -> bool:
        # Parsing at each piece that opens an object would take the square of a long list's time.
        last = next(filter(None, map(str.rstrip, reversed(self.pieces))), "}")
        return last[-1] in "}]" and any(self.pieces) and not isinstance(self.args(), str)


@attrs.define
class _Choice:
    said: dict[str, list[str]] = attrs.Factory(dict)
    calls: list[_Call] = attrs.Factory(list)
    finish: str = ""

    def add(self, message: Object, streamed: bool) -> None:
        content = message.get("content")
        if isinstance(content, list):
            for block in objects(content):
                self._say("text", block.get("text"))
                self._say("reasoning", "".join(b["text"] for b in objects(block.get("thinking"))))
        else:
            self._say("text", content)
        self._say("reasoning", message.get("reasoning_content") or message.get("reasoning"))
        self._say("refusal", message.get("refusal"))
        self._say("transcript", (message.get("audio") or {}).get("transcript"))
        legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
        for part in objects(message.get("tool_calls")) or legacy:
            self._call(part, streamed)

    def _say(self, kind: str, piece: Json) -> None:
        self.said.setdefault(kind, []).append(text(piece))

    def _call(self, part: Object, streamed: bool) -> None:
        function = part.get("function") or part.get("custom") or {}
        index, identity, name = part.get("index"), text(part.get("id")), text(function.get("name"))
        piece = function.get("arguments", function.get("input"))
        piece = text(piece) if isinstance(piece, str | None) else jsons.spell(piece)
        call = self._continued(index, identity, name) if streamed else None
        if call and piece.lstrip().startswith("{") and call.is_whole():
            # Only the start of a second object shows that this is another call.
            self.calls.append(call := _Call(call.index, call.id, call.name))
        if call is None:
            if not (identity or name or piece):
                return
            self.calls.append(call := _Call(index, identity))
        call.id = call.id or identity
        call.name += "" if name == call.name else name
        call.pieces.append(piece)

    def _continued(self, index: Json, identity: str, name: str) -> _Call | None:
        """Hosts omit or repeat both indexes and ids, so neither alone tells calls apart."""
        latest = self.calls[-_MOST_OPEN:][::-1]
        indexed = [call for call in latest if index is None or call.index == index]
        if not name:
            known = [call for call in indexed or latest if identity and call.id == identity]
            return next(iter(known or indexed), None)
        for call in indexed:
            if identity and call.id and identity != call.id:
                continue
            return None if call.name not in ("", name) and any(call.pieces) else call
        return None

    def answer(self) -> Answer:
        said = {kind: "".join(pieces) for kind, pieces in self.said.items()}
        calls = tuple(ToolCall(call.name, call.args(), call.id) for call in self.calls if call.name)
        return Answer(said.pop("text", ""), calls, self.finish, other=(*reading.remarks(**said),))


def _usage(usage: Object) -> Usage:
    read, written = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    reasoning = count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    total = usage.get("total_tokens")
    if total == read + written + reasoning:  # This host counts reasoning apart.
        written += reasoning
    cached = cached or usage.get("prompt_cache_hit_tokens") or usage.get("num_cached_tokens")
    return reading.usage(read, written, cached, reasoning, total)
