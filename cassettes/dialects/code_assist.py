"""Google's Code Assist API, which Gemini CLI uses. It wraps generateContent in an envelope."""

from retape.cassettes.dialects import gemini, reading
from retape.cassettes.dialects.base import Answer
from retape.cassettes.dialects.reading import Object, text
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

NAME = "gemini-code-assist"
HISTORY = gemini.HISTORY
ENVELOPE = "request"

_PATH = lazy_pattern(r"/v\d\w*:(?:generate|streamGenerate)Content$")

results = gemini.results
in_result = gemini.in_result
system = gemini.system
tools = gemini.tools
message = gemini.message


def flattened(body: Object) -> Object:
    request: Object = body[ENVELOPE]
    return {key: value for key, value in body.items() if key != ENVELOPE} | request


def recognises(path: str, body: Object) -> bool:
    request = body.get(ENVELOPE)
    return isinstance(request, dict) and HISTORY in request and bool(_PATH.search(path))


def model(path: str, body: Object) -> str:
    return text(body.get("model")).removeprefix("models/")


def answer(content: Json) -> Answer:
    chunks = reading.events(content) if isinstance(content, list) else [content]
    return gemini.answer([chunk.get("response") or chunk for chunk in chunks])
