"""The interface that each dialect implements, and the provider-neutral values it returns."""

from collections.abc import Iterable
from typing import Protocol

import msgspec

from retape.cassettes.jsons import Path
from retape.cassettes.model import Json


class ToolResult(msgspec.Struct, frozen=True):
    output: Json
    """Text blocks are joined, and text that holds a JSON object or array is parsed."""
    id: str = ""
    name: str = ""
    failed: bool = False


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    args: Json
    id: str = ""
    hosted: bool = False
    """Whether the provider ran the tool, rather than the agent."""
    result: ToolResult | None = None
    """A hosted tool's result, if the answer includes the result."""
    namespace: str = ""
    """The group of tools that `name` belongs to, in an API that has such groups."""


class Usage(msgspec.Struct, frozen=True):
    input: int = 0
    """Cached tokens included."""
    output: int = 0
    """Reasoning tokens included."""
    cached: int = 0
    reasoning: int = 0
    total: int = 0
    """The provider's own total, or else input plus output."""
    cache_written: int = 0
    """The input tokens that were written to a cache. They affect the price, and are in no trace."""
    cache_written_1h: int = 0
    """Those of `cache_written` that are kept for an hour."""


class Answer(msgspec.Struct, frozen=True):
    """A model's answer. Streamed and unstreamed responses give the same value."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: str = ""
    usage: Usage | None = None
    id: str = ""
    other: tuple[Json, ...] = ()
    """Reasoning, refusals and further choices, without their ids or signatures."""
    error: Json = None
    """An error that arrived in place of the answer, or inside its stream."""


class Reasoning(msgspec.Struct, frozen=True):
    text: str


class Attachment(msgspec.Struct, frozen=True):
    """An image, a file, or any other part of a message that is not text."""

    kind: str
    """The API's own word, such as "image"."""
    content: Json


type Part = str | Reasoning | Attachment | ToolCall | ToolResult


class ChatMessage(msgspec.Struct, frozen=True):
    role: str
    """One of "system", "user" and "assistant", or else the API's own word, such as "developer"."""
    parts: tuple[Part, ...]


class ToolDefinition(msgspec.Struct, frozen=True):
    name: str
    description: str = ""
    parameters: Json = None


class Dialect(Protocol):
    """One provider's API. If a method raises on unknown JSON, the call is traced as plain HTTP."""

    NAME: str
    HISTORY: str
    """The field of a request that holds the conversation. Empty if the API has none.

    If a request nests or splits its conversation, the dialect also has `flattened(body)`, which
    gives the request with the whole conversation in this field.
    """

    def recognises(self, path: str, body: dict[str, Json]) -> bool: ...

    def model(self, path: str, body: dict[str, Json]) -> str: ...

    def results(self, item: Json) -> Iterable[ToolResult]:
        """The tool results in one item of the conversation."""

    def system(self, body: dict[str, Json]) -> Iterable[Part]:
        """The system prompt, if the API keeps it apart from the conversation."""

    def tools(self, body: dict[str, Json]) -> Iterable[ToolDefinition]:
        """The tools that a request offers to the model."""

    def message(self, item: dict[str, Json]) -> ChatMessage:
        """One item of the conversation."""

    def answer(self, content: Json) -> Answer:
        """Parses a successful response's body or list of events, as `bodies.content` gives it."""

    def in_result(self, item: Json, path: Path) -> bool:
        """Whether `path`, within one item of the conversation, leads into a tool's result."""
