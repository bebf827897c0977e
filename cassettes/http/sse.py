"""Server-sent events."""

from collections.abc import Iterator

from retape.cassettes import jsons
from retape.cassettes.model import Json, Response, media_type
from retape.startup import lazy_pattern

MEDIA_TYPE = "text/event-stream"

_BLANK_LINE = lazy_pattern(rb"(?>\r\n|\n|\r){2}")


def ends(body: bytes) -> list[int]:
    """The offset at which each event ends. An unfinished last event ends with the body."""
    offsets = [match.end() for match in _BLANK_LINE.finditer(body)]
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
    for event in _BLANK_LINE.split(body.removeprefix(b"\xef\xbb\xbf")):
        name, lines = b"", []
        for line in event.splitlines():
            if line[:5] == b"data:":
                lines.append(line[5:].removeprefix(b" "))
            elif line[:6] == b"event:":
                name = line[6:].strip()
        if lines:
            text = b"\n".join(lines).decode(errors="replace")
            yield name.decode(errors="replace"), jsons.parsed(text)
