"""The reranking APIs. An answer is the position and score of each document, in ranked order."""

from retape.cassettes.dialects import embeddings, no_tools
from retape.cassettes.dialects.base import Answer
from retape.cassettes.dialects.reading import Object, text
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

NAME = "rerank"
HISTORY = ""

results, in_result, tools = no_tools.results, no_tools.in_result, no_tools.tools
system, message = no_tools.system, no_tools.message

_MODEL_IN_PATH = lazy_pattern(r"^(?>.*?/model/)(?=.*rerank)(.+)/invoke$")


def recognises(path: str, body: Object) -> bool:
    names_model = isinstance(body.get("model"), str) and path.rstrip("/").endswith("/rerank")
    has_query = "query" in body and "documents" in body
    return has_query and (names_model or bool(_MODEL_IN_PATH.search(path)))


def model(path: str, body: Object) -> str:
    return match[1] if (match := _MODEL_IN_PATH.search(path)) else text(body.get("model"))


def answer(content: Json) -> Answer:
    ranked = content["results"] if "results" in content else content["data"]
    ranking = [{"index": entry["index"], "score": entry["relevance_score"]} for entry in ranked]
    return Answer(usage=embeddings.usage(content), other=({"ranking": ranking},))
