"""Server-sent events."""

import string
from collections.abc import Iterator

from retape.cassettes import jsons
from retape.cassettes.model import Json, Response, media_type
from retape.startup import lazy_pattern

MEDIA_TYPE = "text/event-stream"

_BLANK_LINE = lazy_pattern(rb"(?>\r\n|\n|\r){2}")
_TWO_LF = lazy_pattern(rb"\n\n")
"""A blank line in a body without CR, which this pattern finds many times faster."""


def ends(body: bytes) -> list[int]:
    """The offset at which each event ends. An unfinished last event ends with the body."""
    offsets = [match.end() for match in (_BLANK_LINE if b"\r" in body else _TWO_LF).finditer(body)]
    if len(body) > (offsets[-1] if offsets else 0):
        offsets.append(len(body))
    return offsets


def payloads(body: bytes) -> Iterator[Json]:
    """The data of each event that has some: parsed when it is a JSON object or array."""
    return (data for _, data in _events(body))


def named_payloads(body: bytes) -> list[Json]:
    """Like `payloads`, but `{"event": NAME, "data": DATA}` where the data lacks the name."""
    return [
        data
        if name in ("", "message") or (isinstance(data, dict) and name in data.values())
        else {"event": name, "data": data}
        for name, data in _events(body)
    ]


def with_names(output: Json, response: Response | None) -> Json:
    """`output`, or the `named_payloads` of a response that is a stream of events."""
    is_stream = response and media_type(response.headers) == MEDIA_TYPE
    return named_payloads(response.body) if response and is_stream else output


def adds_only_names(plain: Json, named: Json) -> bool:
    """Whether `plain` and `named` differ as `payloads` and `named_payloads` of one stream do."""

    def data(item: Json) -> Json:
        return item["data"] if isinstance(item, dict) and item.keys() == {"event", "data"} else item

    return isinstance(named, list) and plain != named and plain == list(map(data, named))


def _events(body: bytes) -> Iterator[tuple[str, Json]]:
    text = body.decode("utf-8-sig", errors="replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    for event in text.split("\n\n"):
        name, lines = "", []
        for line in event.split("\n"):
            if line.startswith("data:"):
                lines.append(line[6:] if line.startswith("data: ") else line[5:])
            elif line.startswith("event:"):
                name = line[6:].strip(string.whitespace)
        if lines:
            yield name, jsons.parsed("\n".join(lines))
