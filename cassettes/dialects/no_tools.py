"""The members of `Dialect` that the APIs with no tools and no messages share."""

from retape.cassettes import jsons
from retape.cassettes.dialects.base import ChatMessage, Part, ToolDefinition, ToolResult
from retape.cassettes.dialects.reading import Object
from retape.cassettes.model import Json


def results(item: Json) -> tuple[ToolResult, ...]:
    return ()


def in_result(item: Json, path: jsons.Path) -> bool:
    return False


def system(body: Object) -> tuple[Part, ...]:
    return (body["system"],) if isinstance(body.get("system"), str) and body["system"] else ()


def tools(body: Object) -> tuple[ToolDefinition, ...]:
    return ()


def message(item: Object) -> ChatMessage:
    return ChatMessage("user", (jsons.spell(item),))
