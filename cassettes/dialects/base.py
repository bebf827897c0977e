"""What every provider's dialect gives the tracer."""

from collections.abc import Iterable
from typing import Protocol

import attrs

from retape.cassettes.jsons import Path
from retape.cassettes.model import Json


@attrs.frozen
class ToolResult:
    output: Json
    """Parsed when it is text that spells a JSON object or array. Text blocks are joined."""
    id: str = ""
    name: str = ""
    failed: bool = False


@attrs.frozen
class ToolCall:
    name: str
    args: Json
    id: str = ""
    hosted: bool = False
    """The provider ran it, not the agent."""
    result: ToolResult | None = None
    """A hosted tool's result, where the answer holds it."""


@attrs.frozen
class Usage:
    input: int = 0
    """Cached tokens included."""
    output: int = 0
    """Reasoning tokens included."""
    cached: int = 0
    reasoning: int = 0
    total: int = 0
    """As the provider reported it, or else input plus output."""


@attrs.frozen
class Answer:
    """The same whether it was streamed or not."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: str = ""
    usage: Usage | None = None
    id: str = ""
    other: tuple[Json, ...] = ()
    """What else the model said, without ids or signatures: reasoning, refusals, further choices."""
    error: Json = None
    """An error that arrived in place of the answer, or inside its stream."""


class Dialect(Protocol):
    """Any method may raise on a shape that it does not know; the call is then plain HTTP."""

    NAME: str
    HISTORY: str
    """The field of a request that holds the conversation."""

    def recognises(self, path: str, body: dict[str, Json]) -> bool: ...

    def model(self, path: str, body: dict[str, Json]) -> str: ...

    def results(self, item: Json) -> Iterable[ToolResult]:
        """The tool results in one item of the conversation."""

    def answer(self, content: Json) -> Answer:
        """`content` is from `outputs.content`: a successful body, or the list of its events."""

    def in_result(self, item: Json, path: Path) -> bool:
        """Whether `path`, within one item of the conversation, leads into a tool's result."""
