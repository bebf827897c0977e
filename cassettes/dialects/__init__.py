"""The providers' APIs, one module each. They are recognised by path and shape, never by host."""

from contextlib import suppress

from retape.cassettes.dialects import anthropic, bedrock, gemini, openai_chat, openai_responses
from retape.cassettes.dialects.base import Dialect
from retape.cassettes.jsons import Path
from retape.cassettes.model import Json

DIALECTS: tuple[Dialect, ...] = (openai_chat, openai_responses, anthropic, gemini, bedrock)


def in_result(body: Json, path: Path) -> bool:
    """Whether `path` into a request's body leads into a tool's result, and not to its id or name.

    The path may go on into JSON that the result spells as text. This never raises.
    """
    for dialect in DIALECTS:
        if path[:1] == (dialect.HISTORY,):
            with suppress(LookupError, TypeError, AttributeError):
                if dialect.in_result(body[path[0]][path[1]], path[2:]):
                    return True
    return False
