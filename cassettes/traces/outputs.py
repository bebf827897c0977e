"""The normalised output of a call, and the fingerprint of its shape."""

import msgspec

from retape.cassettes import jsons
from retape.cassettes.http import sse
from retape.cassettes.http.canonical import readable
from retape.cassettes.http.pieces import map_strings
from retape.cassettes.model import Exchange, Json, Response, Sender, header, media_type

LARGE = 256 * 1024
"""Bytes of JSON, past which a trace holds a summary of a value."""

_VERSION_HEADERS = (
    "api-version",
    "openai-version",
    "stripe-version",
    "x-api-version",
    "x-github-api-version-selected",
)


def content(response: Response) -> Json:
    """The body parsed: a stream of events or of JSON lines is a list."""
    body = response.body
    kind = media_type(response.headers)
    if kind == sse.MEDIA_TYPE:
        return list(sse.payloads(body))
    value = readable(body)
    if not isinstance(value, str):
        return value
    if kind.endswith(("ndjson", "jsonl")):
        return [jsons.parsed(line) for line in value.split("\n") if line.strip()]
    return jsons.parsed(value)


def messages(exchange: Exchange, sender: Sender) -> list[Json]:
    """What one side of a WebSocket conversation said."""
    said = (m.data for m in exchange.messages if m.sender == sender and m.kind != "close")
    return [jsons.parsed(v) if isinstance(v, str) else v for v in map(readable, said)]


def output(exchange: Exchange) -> Json:
    if exchange.response is None:
        return None
    if exchange.response.status == 101:
        return messages(exchange, "server")
    if location := 300 <= exchange.response.status < 400 and header(
        exchange.response.headers, "location"
    ):
        return {"location": location}
    return content(exchange.response)


def status(exchange: Exchange) -> int | str:
    error, response = exchange.error, exchange.response
    # An agent may stop reading a stream once it has what it wants.
    if response and (error is None or error.kind == "abandoned"):
        return response.status
    return error.kind if error else "disconnect"


def summarised(value: Json, spelling: bytes) -> Json:
    if len(spelling) <= LARGE:
        return value
    return {"bytes": len(spelling), "starts": spelling[:200].decode(errors="ignore")}


def abridged(args: Json) -> Json:
    """`args` with each very long text, such as an upload, as its size and hash."""

    def abridge(_: str, text: str) -> str:
        if len(text) <= LARGE:
            return text
        return f"{text[:200]}… ({len(text)} characters, SHA-256 {jsons.sha(text)})"

    return map_strings(args, abridge) if len(msgspec.json.encode(args)) > LARGE else args


def schema(value: Json, response: Response | None = None) -> str:
    """A hash of the shape of `value`, then `@` and the API's version if the response names one."""
    headers = response.headers if response else ()
    version = next((v for k, v in headers if k.lower() in _VERSION_HEADERS), "")
    return jsons.sha(shape(value))[:12] + (f"@{version}" if version else "")


def kind_of(value: Json) -> str:
    return _KINDS.get(type(value), "null")


_KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
}


def shape(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: shape(child) for key, child in value.items()}
    if isinstance(value, list):
        return sorted({jsons.sha(shape(item)) for item in value[:20]})
    return kind_of(value)
