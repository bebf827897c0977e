"""The embeddings APIs. An answer is the number, length and hash of its vectors."""

import hashlib
from collections.abc import Iterator

import msgspec

from retape.cassettes.dialects import cohere_chat, no_tools, reading
from retape.cassettes.dialects.base import Answer, Usage
from retape.cassettes.dialects.reading import Object, objects, text
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

NAME = "embeddings"
HISTORY = ""

results, in_result, tools = no_tools.results, no_tools.in_result, no_tools.tools
system, message = no_tools.system, no_tools.message

_PATH = lazy_pattern(r"/(?:embed|(?:multimodal)?embeddings)/?$")
_MODEL_IN_PATH = lazy_pattern(
    r"/deployments/([^/]+)/embeddings$"
    r"|/([^/]+):(?:embedContent|batchEmbedContents)$"
    r"|/models/(?=[^/]*embedding)([^/]+):predict$"
    r"|^(?>.*?/model/)(?=.*embed)(.+)/invoke$"
)
_INPUT_FIELDS = frozenset({"input", "inputs", "prompt", "texts", "images"})
_VECTOR_FIELDS = ("data", "predictions", "embeddings", "embedding", "values", "embeddingsByType")


def recognises(path: str, body: Object) -> bool:
    has_input = isinstance(body.get("model"), str) and bool(_INPUT_FIELDS & body.keys())
    return bool(_MODEL_IN_PATH.search(path) or (has_input and _PATH.search(path)))


def model(path: str, body: Object) -> str:
    match = _MODEL_IN_PATH.search(path)
    return "".join(match.groups("")) if match else text(body.get("model"))


def answer(content: Json) -> Answer:
    if not any(isinstance(content.get(field), list | dict) for field in _VECTOR_FIELDS):
        raise ValueError("no embeddings")
    vectors = list(_vectors(content))
    summary = {"count": len(vectors), "sha256": _sha(vectors)}
    # The length of an encoded vector does not tell its dimensions, as the number type varies.
    if vectors and isinstance(vectors[0], list):
        summary["dimensions"] = len(vectors[0])
    return Answer(usage=usage(content), other=({"vectors": summary},))


def _sha(vectors: list[Json]) -> str:
    # MessagePack holds a float as its eight bytes. Spelling floats as JSON is 30 times slower.
    return hashlib.sha256(msgspec.msgpack.encode(vectors)).hexdigest()


def _vectors(value: Json) -> Iterator[Json]:
    """Each list of numbers, or its base64 text."""
    if isinstance(value, dict):
        field = next((name for name in _VECTOR_FIELDS if value.get(name) is not None), None)
        # An object with none of the fields holds the vectors once for each number type.
        for child in [value[field]] if field else value.values():
            yield from _vectors(child)
    elif isinstance(value, list) and (not value or isinstance(value[0], list | dict | str)):
        for child in value:
            yield from _vectors(child)
    elif isinstance(value, list | str):
        yield value


def usage(content: Object) -> Usage:
    """The input tokens. Zero if the answer states none, since no request can ask for them."""
    stated = content.get("usage") or {}
    statistics = (
        (prediction.get("embeddings") or {}).get("statistics") or {}
        for prediction in objects(content.get("predictions"))
    )
    tokens = (
        stated.get("prompt_tokens")
        or stated.get("total_tokens")
        or content.get("prompt_eval_count")
        or content.get("inputTextTokenCount")
        or (content.get("usageMetadata") or {}).get("promptTokenCount")
        or sum(int(entry.get("token_count") or 0) for entry in statistics)
    )
    return cohere_chat.usage(content.get("meta")) or reading.usage(tokens, 0)
