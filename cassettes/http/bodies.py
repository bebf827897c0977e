"""Parses the body of a response."""

from retape.cassettes import jsons
from retape.cassettes.http import sse
from retape.cassettes.http.canonical import readable
from retape.cassettes.model import Json, Response, media_type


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
