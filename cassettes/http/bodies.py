"""Parses the body of a response."""

from collections.abc import Iterator

from retape.cassettes import jsons
from retape.cassettes.http import event_stream, sse
from retape.cassettes.http.canonical import readable
from retape.cassettes.model import Json, Response, media_type


def content(response: Response) -> Json:
    """The body parsed: a stream of events or of JSON lines is a list."""
    body = response.body
    kind = media_type(response.headers)
    if kind == sse.MEDIA_TYPE:
        return list(sse.payloads(body))
    # A recording may have lost its headers. The checksums identify an event stream without them.
    if kind == event_stream.MEDIA_TYPE or any(event_stream.scan(body)):
        return list(_aws_events(body))
    value = readable(body)
    if not isinstance(value, str):
        return value
    if kind.endswith(("ndjson", "jsonl")):
        return [jsons.parsed(line) for line in value.split("\n") if line.strip()]
    return jsons.parsed(value)


def _aws_events(body: bytes) -> Iterator[Json]:
    """Each event of an AWS event stream, and then whatever follows the last whole event."""
    end = 0
    for event, offset in event_stream.scan(body):
        end = offset
        yield _aws_event(event)
    if rest := body[end:]:
        yield readable(rest)


def _aws_event(event: event_stream.Event) -> Json:
    """An error, or the model's own event that a chunk wraps, or the payload under its type."""
    value = readable(event.content)
    value = jsons.parsed(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        # Bedrock pads each payload with a field "p" of random length.
        value = {key: child for key, child in value.items() if key != "p"}
    if failure := event.header(":exception-type") or event.header(":error-code"):
        message = event.header(":error-message") or value
        details = message if isinstance(message, dict) else {"message": message}
        return {"type": "error", "error": details | {"type": failure}}
    name = event.header(":event-type")
    return value if name == "chunk" and event.blob is not None else {name: value}
