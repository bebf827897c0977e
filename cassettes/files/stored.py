"""The fields of a cassette's lines, as stored. cassette.schema.json describes the same fields."""

import base64
import json
from typing import Annotated, Literal

import msgspec

from retape.cassettes import jsons
from retape.cassettes.model import Json

# The common ways in which servers format JSON. Cassettes name these layouts, so none may change.
_LAYOUTS = {
    "compact": json.JSONEncoder(separators=(",", ":"), ensure_ascii=False),
    "spaced": json.JSONEncoder(),
    "indented": json.JSONEncoder(indent=2, ensure_ascii=False),
}
_NEWLINE = "+newline"
_MAX_JSON_BYTES = 256 * 1024
"""A longer body is stored as text, which a replay can send without parsing and spelling it."""


type _Integer = Annotated[int, msgspec.Meta(ge=1 - 2**63, le=2**63 - 1)]


class _Fields(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A Struct, because one line may hold a million chunks to check."""


def checked[T](data: Json, kind: type[T]) -> T:
    """`data` as `kind`. Raises ValueError, with the path of the first value that does not fit."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        # The message takes the form of a StructureError's.
        reason, at, path = str(error).rpartition(" - at `")
        reason, path = (reason, path.removesuffix("`")) if at else (path, "$")
        if reason.startswith(("Expected `int` <=", "Expected `int` >=")):
            reason = "the number is out of range"
        raise ValueError(f"{reason[:1].lower()}{reason[1:]} @ {path}") from None


def to_bytes(fields: "Chunk | Response | Message") -> bytes:
    """The bytes that `content` stored."""
    if fields.json is not None:
        name = fields.layout.removesuffix(_NEWLINE)
        if name not in _LAYOUTS:
            raise ValueError(f"unknown layout {fields.layout!r}")
        return (_LAYOUTS[name].encode(fields.json) + "\n" * (name != fields.layout)).encode()
    if fields.base64 is not None:
        return base64.b64decode(fields.base64, validate=True)
    return (fields.text or "").encode()


def content(data: bytes, try_json: bool = True) -> dict[str, Json]:
    """The fields that hold `data` as the first of JSON, text and base64 that gives it back."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
    may_be_json = try_json and len(data) <= _MAX_JSON_BYTES and text[:1] in ("{", "[")
    if may_be_json and not isinstance(jsons.parsed(text), str):
        value, without_newline = json.loads(text), text.removesuffix("\n")
        for name, layout in _LAYOUTS.items():
            if layout.encode(value) == without_newline:
                name += _NEWLINE * (without_newline != text)
                return {"json": value} if name == "compact" else {"json": value, "layout": name}
    return {"text": text} if text else {}


class Request(_Fields, frozen=True, kw_only=True):
    method: str
    url: str
    headers: list[tuple[str, str]] | None = None
    """None when the headers equal those of the base request."""
    base: str | None = None
    edits: Json = None
    json: Json = None
    text: str | None = None
    base64: str | None = None


class Chunk(_Fields, frozen=True, kw_only=True):
    json: Json = None
    layout: str = "compact"
    text: str | None = None
    base64: str | None = None
    at_ms: _Integer = 0


class Response(_Fields, frozen=True, kw_only=True):
    status: Annotated[int, msgspec.Meta(ge=100, le=999)]
    reason: str = ""
    headers: list[tuple[str, str]] = msgspec.field(default_factory=list)
    json: Json = None
    layout: str = "compact"
    text: str | None = None
    base64: str | None = None
    chunks: list[Chunk] | None = None
    trailers: list[tuple[str, str]] = msgspec.field(default_factory=list)


class Message(_Fields, frozen=True, kw_only=True):
    sender: Literal["client", "server"]
    json: Json = None
    layout: str = "compact"
    text: str | None = None
    base64: str | None = None
    kind: Literal["text", "binary", "close"] = "text"
    at_ms: _Integer = 0


class Failure(_Fields, frozen=True, kw_only=True):
    kind: Literal["disconnect", "abandoned", "omitted"]
    message: str = ""


class Exchange(_Fields, frozen=True, kw_only=True):
    id: str
    order: _Integer | float
    request: Request
    started: str | None = None
    latency_ms: _Integer = 0
    caller: str = ""
    accepted: bool | None = None
    """None when it is as on the line of the base request, or false for a request with no base."""
    response: Response | None = None
    error: Failure | None = None
    messages: list[Message] = msgspec.field(default_factory=list)
