"""Ollama's /api/generate, which answers as /api/chat does but with the text at the top level."""

from retape.cassettes.dialects import no_tools, ollama_chat, reading
from retape.cassettes.dialects.base import Answer
from retape.cassettes.dialects.reading import Object
from retape.cassettes.model import Json

NAME = "ollama-generate"
HISTORY = "prompt"

model = ollama_chat.model
results, in_result, tools = no_tools.results, no_tools.in_result, no_tools.tools
system, message = no_tools.system, no_tools.message


def recognises(path: str, body: Object) -> bool:
    has_prompt = isinstance(body.get("model"), str) and HISTORY in body
    return has_prompt and path.endswith("/api/generate")


def answer(content: Json) -> Answer:
    chunks = reading.chunks(content)
    return ollama_chat.answer([c | {"message": c | {"content": c.get("response")}} for c in chunks])
