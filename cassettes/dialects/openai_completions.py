"""OpenAI's legacy Completions, and the hosts that copy it."""

from retape.cassettes.dialects import no_tools, openai_chat, reading
from retape.cassettes.dialects.base import Answer
from retape.cassettes.dialects.reading import Object, objects
from retape.cassettes.model import Json

NAME = "openai-completions"
HISTORY = "prompt"

model = openai_chat.model
results, in_result, tools = no_tools.results, no_tools.in_result, no_tools.tools
system, message = no_tools.system, no_tools.message


def recognises(path: str, body: Object) -> bool:
    path = path.rstrip("/")
    is_completions = path.endswith("/completions") and not path.endswith("/chat/completions")
    return is_completions and HISTORY in body and bool(model(path, body))


def answer(content: Json) -> Answer:
    return openai_chat.answer([_as_chat(chunk) for chunk in reading.chunks(content)])


def _as_chat(chunk: Object) -> Object:
    choices = [{"message": {"content": c.get("text")}} | c for c in objects(chunk.get("choices"))]
    return chunk | {"choices": choices} if choices else chunk
