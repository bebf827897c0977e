"""Ollama's /api/chat. A stream is JSON lines, in which each tool call arrives whole."""

from collections.abc import Iterator

from retape.cassettes.dialects import openai_chat, reading
from retape.cassettes.dialects.base import (
    Answer,
    Attachment,
    ChatMessage,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
)
from retape.cassettes.dialects.reading import Object, objects, text
from retape.cassettes.model import Json

NAME = "ollama-chat"
HISTORY = "messages"

in_result, system, tools = openai_chat.in_result, openai_chat.system, openai_chat.tools


def recognises(path: str, body: Object) -> bool:
    is_chat = isinstance(body.get("model"), str) and isinstance(body.get(HISTORY), list)
    return is_chat and path.endswith("/api/chat")


def model(path: str, body: Object) -> str:
    return text(body.get("model"))


def results(item: Json) -> Iterator[ToolResult]:
    if isinstance(item, dict) and item.get("role") == "tool":
        name = text(item.get("tool_name") or item.get("name"))
        yield ToolResult(reading.result(item.get("content")), text(item.get("tool_call_id")), name)


def message(item: Object) -> ChatMessage:
    images = [Attachment("image", image) for image in item.get("images") or ()]
    for result in results(item):
        return ChatMessage("user", (result, *images))
    thought, said = text(item.get("thinking")), text(item.get("content"))
    parts: list[Part] = [*[Reasoning(thought)] * bool(thought), *[said] * bool(said)]
    return ChatMessage(text(item["role"]), (*parts, *images, *_calls(item)))


def _calls(message: Object) -> Iterator[ToolCall]:
    for call in objects(message.get("tool_calls")):
        function = call["function"]
        args = reading.arguments(function.get("arguments"))
        yield ToolCall(text(function["name"]), args, text(call.get("id")))


def answer(content: Json) -> Answer:
    chunks = reading.chunks(content)
    if not all("done" in chunk or chunk.get("error") for chunk in chunks):
        raise ValueError("not an answer of Ollama's")
    messages = [chunk.get("message") or {} for chunk in chunks]
    last = chunks[-1] if chunks else {}
    # Ollama leaves out a count of zero, so a finished answer always states its usage.
    usage = reading.usage(last.get("prompt_eval_count"), last.get("eval_count"))
    return Answer(
        "".join(text(part.get("content")) for part in messages),
        tuple(call for part in messages for call in _calls(part)),
        text(last.get("done_reason")),
        usage if last.get("done") else None,
        other=(*reading.extras(reasoning="".join(text(m.get("thinking")) for m in messages)),),
        error=last.get("error"),
    )
