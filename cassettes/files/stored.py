"""The fields of a cassette's lines, as stored. cassette.schema.json describes the same fields."""

import base64
import json
from datetime import datetime
from typing import Literal

import attrs

from retape.cassettes import jsons
from retape.cassettes.model import Failure, Json

# The common ways in which servers format JSON. Cassettes name these layouts, so none may change.
_LAYOUTS = {
    "compact": json.JSONEncoder(separators=(",", ":"), ensure_ascii=False),
    "spaced": json.JSONEncoder(),
    "indented": json.JSONEncoder(indent=2, ensure_ascii=False),
}
_NEWLINE = "+newline"
_MAX_JSON_BYTES = 256 * 1024
"""A longer body is stored as text, which a replay can send without parsing and spelling it."""


@attrs.frozen(kw_only=True)
class Content:
    """Bytes, stored as the first of JSON, text and base64 that reproduces them exactly."""

    json: Json = None
    layout: str = "compact"
    text: str | None = None
    base64: str | None = None

    def to_bytes(self) -> bytes:
        if self.json is not None:
            name = self.layout.removesuffix(_NEWLINE)
            if name not in _LAYOUTS:
                raise ValueError(f"unknown layout {self.layout!r}")
            return (_LAYOUTS[name].encode(self.json) + "\n" * (name != self.layout)).encode()
        if self.base64 is not None:
            return base64.b64decode(self.base64, validate=True)
        return (self.text or "").encode()


def content(data: bytes, try_json: bool = True) -> dict[str, Json]:
    """The fields of the Content that holds `data`."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
    may_be_json = try_json and len(data) <= _MAX_JSON_BYTES and text[:1] in ("{", "[")
    if may_be_json and not isinstance(jsons.parsed(text), str):
        value, without_newline = json.loads(text), text.removesuffix("\n")
        for name, layout in _LAYOUTS.items():
            if layout.encode(value) == without_newline:
                return {"json": value, "layout": name + _NEWLINE * (without_newline != text)}
    return {"text": text} if text else {}


@attrs.frozen(kw_only=True)
class Request:
    method: str
    url: str
    headers: list[tuple[str, str]] | None = None
    """None when the headers equal those of the base request."""
    base: str | None = None
    edits: Json = None
    json: Json = None
    text: str | None = None
    base64: str | None = None


@attrs.frozen(kw_only=True)
class Chunk(Content):
    at_ms: int = 0


@attrs.frozen(kw_only=True)
class Response:
    status: int = attrs.field(validator=[attrs.validators.ge(100), attrs.validators.le(999)])
    reason: str = ""
    headers: list[tuple[str, str]] = attrs.Factory(list)
    json: Json = None
    layout: str = "compact"
    text: str | None = None
    base64: str | None = None
    chunks: list[Chunk] | None = None
    trailers: list[tuple[str, str]] = attrs.Factory(list)

    def to_bytes(self) -> bytes:
        fields = Content(json=self.json, layout=self.layout, text=self.text, base64=self.base64)
        return fields.to_bytes()


@attrs.frozen(kw_only=True)
class Message(Content):
    sender: Literal["client", "server"]
    kind: Literal["text", "binary", "close"] = "text"
    at_ms: int = 0


@attrs.frozen(kw_only=True)
class Exchange:
    id: str
    order: float
    started: datetime | None = None
    latency_ms: int = 0
    caller: str = ""
    accepted: bool | None = None
    """None when it is as on the line of the base request, or false for a request with no base."""
    request: Request
    response: Response | None = None
    error: Failure | None = None
    messages: list[Message] = attrs.Factory(list)
