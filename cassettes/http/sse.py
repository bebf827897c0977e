"""Server-sent events."""

import re
from collections.abc import Iterator

from retape.cassettes import jsons
from retape.cassettes.model import Json

MEDIA_TYPE = "text/event-stream"

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")


def ends(body: bytes) -> list[int]:
    """The offset at which each event ends. An unfinished last event ends with the body."""
    offsets = [match.end() for match in _BLANK_LINE.finditer(body)]
    if len(body) > (offsets[-1] if offsets else 0):
        offsets.append(len(body))
    return offsets


def payloads(body: bytes) -> Iterator[Json]:
    """The data of each event that has some: parsed when it is a JSON object or array."""
    for event in _BLANK_LINE.split(body.removeprefix(b"\xef\xbb\xbf")):
        lines = [line[5:].removeprefix(b" ") for line in event.splitlines() if line[:5] == b"data:"]
        if lines:
            yield jsons.parsed(b"\n".join(lines).decode(errors="replace"))
