"""One module for each provider's API. An API is recognised by path and body, never by host."""

from contextlib import suppress

from retape.cassettes.dialects import (
    anthropic,
    bedrock,
    code_assist,
    cohere_chat,
    cohere_chat_v1,
    embeddings,
    gemini,
    gemini_interactions,
    ollama_chat,
    ollama_generate,
    openai_chat,
    openai_completions,
    openai_responses,
    rerank,
    text_tools,
)
from retape.cassettes.dialects.base import Dialect
from retape.cassettes.jsons import Path
from retape.cassettes.model import Json

DIALECTS: tuple[Dialect, ...] = (
    openai_chat,
    openai_responses,
    anthropic,
    gemini,
    bedrock,
    gemini_interactions,
    code_assist,
    openai_completions,
    ollama_chat,
    ollama_generate,
    cohere_chat,
    cohere_chat_v1,
    embeddings,
    rerank,
)

_WITHOUT_CONVERSATION = frozenset(dialect.NAME for dialect in DIALECTS if not dialect.HISTORY)


def is_turn(kind: str, api: str | None) -> bool:
    """Whether a step is a turn of a conversation, as a call for embeddings, say, is not."""
    return kind == "model" and api not in _WITHOUT_CONVERSATION


def in_result(body: Json, path: Path) -> bool:
    """Whether `path`, in a request's body, leads into a tool result's content, not its id or name.

    The path may continue into JSON that the result holds as a string. Never raises.
    """
    for dialect in DIALECTS:
        if path[:1] == (dialect.HISTORY,):
            with suppress(LookupError, TypeError, AttributeError):
                item = body[path[0]][path[1]]
                if dialect.in_result(item, path[2:]) or text_tools.in_result(item, path[2:]):
                    return True
    return False
