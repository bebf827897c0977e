"""Cohere's chat, version 2. Its requests have the shape of OpenAI's Chat Completions."""

from msgspec.structs import replace

from retape.cassettes.dialects import openai_chat, reading
from retape.cassettes.dialects.base import Answer, ChatMessage, Usage
from retape.cassettes.dialects.reading import Object, objects, text
from retape.cassettes.model import Json

NAME = "cohere-chat"
HISTORY = "messages"

model, system, tools = openai_chat.model, openai_chat.system, openai_chat.tools
results, in_result = openai_chat.results, openai_chat.in_result


def recognises(path: str, body: Object) -> bool:
    is_chat = isinstance(body.get("model"), str) and isinstance(body.get(HISTORY), list)
    return is_chat and path.endswith("/v2/chat")


def message(item: Object) -> ChatMessage:
    return openai_chat.message(_as_openai(item))


def _as_openai(message: Object) -> Object:
    """A message, or a fragment of one. A fragment has one block or call in place of a list."""
    content, calls = (
        [value] if isinstance(value, dict) else value
        for value in (message.get("content"), message.get("tool_calls"))
    )
    thoughts = [text(block.get("thinking")) for block in objects(content)]
    if isinstance(content, list):
        content = [block for block in objects(content) if block.get("thinking") is None]
    reasoning = "".join([*thoughts, text(message.get("tool_plan"))])
    return message | {"content": content, "tool_calls": calls, "reasoning": reasoning}


def answer(content: Json) -> Answer:
    if isinstance(content, list):
        events = reading.events(content)
        if not all("type" in event for event in events):
            raise ValueError("not a stream of Cohere's")
        ends = [event["delta"] for event in events if event["type"] == "message-end"]
        end = (ends or [{}])[-1] | {"id": events[0].get("id") if events else None}
        found = openai_chat.answer([{"choices": [{"delta": _fragment(e)}]} for e in events])
    else:
        end = content
        found = openai_chat.answer({"choices": [{"message": _as_openai(content["message"])}]})
    return replace(
        found,
        finish=text(end.get("finish_reason")),
        usage=usage(end.get("usage")),
        id=text(end.get("id")),
        error=end.get("error"),
    )


def _fragment(event: Object) -> Object:
    fragment = _as_openai((event.get("delta") or {}).get("message") or {})
    calls = [call | {"index": event.get("index")} for call in objects(fragment["tool_calls"])]
    return fragment | {"tool_calls": calls}


def usage(meta: Json) -> Usage | None:
    """The billed tokens, which leave out those that Cohere adds to a prompt."""
    counts = meta and (meta.get("billed_units") or meta.get("tokens"))
    if not counts:
        return None
    # Cohere's API declares its counts as floats.
    return reading.usage(*(int(counts.get(key) or 0) for key in ("input_tokens", "output_tokens")))
