"""Cohere's chat, version 1. A request keeps its newest message apart from the earlier ones."""

from collections.abc import Iterator

from retape.cassettes.dialects import cohere_chat, ollama_chat, reading
from retape.cassettes.dialects.base import Answer, Part, ToolCall, ToolDefinition
from retape.cassettes.dialects.reading import Object, objects, text
from retape.cassettes.model import Json

NAME = "cohere-chat-v1"
HISTORY = "chat_history"

# `flattened` gives the messages the shape of Ollama's, whose tool calls have no ids either.
model, message = ollama_chat.model, ollama_chat.message
results, in_result = ollama_chat.results, ollama_chat.in_result


def recognises(path: str, body: Object) -> bool:
    names_model = isinstance(body.get("model"), str) or HISTORY in body
    return names_model and "message" in body and path.endswith("/v1/chat")


def flattened(body: Object) -> Object:
    newest = {"role": "USER"} | {key: body.get(key) for key in ("message", "tool_results")}
    history = [new for old in (*objects(body.get(HISTORY)), newest) for new in _messages(old)]
    return reading.present(body, but=("message", "tool_results")) | {HISTORY: history}


def _messages(item: Object) -> Iterator[Object]:
    role = text(item.get("role")).lower().replace("chatbot", "assistant")
    calls = [{"function": {"name": c.name, "arguments": c.args}} for c in _calls(item)]
    if item.get("message") or calls:
        said = {"role": role, "content": item.get("message"), "tool_calls": calls or None}
        yield reading.present(said)
    for result in objects(item.get("tool_results")):
        yield {"role": "tool", "name": result["call"]["name"], "content": result.get("outputs")}


def _calls(item: Object) -> Iterator[ToolCall]:
    for call in objects(item.get("tool_calls")):
        yield ToolCall(text(call["name"]), reading.arguments(call.get("parameters")))


def system(body: Object) -> list[Part]:
    return [text(body["preamble"])] if body.get("preamble") else []


def tools(body: Object) -> list[ToolDefinition]:
    return [reading.definition(t, "parameter_definitions") for t in objects(body.get("tools"))]


def answer(content: Json) -> Answer:
    events = reading.chunks(content)
    if events and "event_type" not in events[0]:
        return _whole(events[0])
    for event in events:
        if event["event_type"] == "stream-end":
            end = {"text": "", "finish_reason": event.get("finish_reason")}
            return _whole(end | reading.present(event.get("response")))
    # The stream was cut short.
    texts = (text(e.get("text")) for e in events if e["event_type"] == "text-generation")
    return Answer("".join(texts), tuple(call for event in events for call in _calls(event)))


def _whole(response: Object) -> Answer:
    finish, usage = text(response["finish_reason"]), cohere_chat.usage(response.get("meta"))
    error = finish if finish.startswith("ERROR") else None
    return Answer(text(response["text"]), tuple(_calls(response)), finish, usage, error=error)
