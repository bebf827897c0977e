"""Turns HTTP as it was on the wire into requests and responses as they are stored."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

import attrs

from retape.cassettes.errors import LimitError
from retape.cassettes.http import sse
from retape.cassettes.http.inflate import inflate
from retape.cassettes.http.pieces import Parser
from retape.cassettes.limits import EVENTS
from retape.cassettes.model import Chunk, Headers, Request, Response, header, media_type, without
from retape.startup import lazy_pattern

DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
TOKEN = lazy_pattern(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
"""A valid method or header name."""

_CONNECTION = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "transfer-encoding"}
)
_LENGTH = frozenset({"content-length"})
_ENCODING = frozenset({"content-encoding"})
_CHECKSUMS = frozenset(
    {"content-digest", "content-md5", "digest", "repr-digest", "x-amz-crc32", "x-goog-hash"}
    | {f"x-amz-checksum-{name}" for name in ("crc32", "crc32c", "crc64nvme", "sha1", "sha256")}
    | {"x-amz-content-sha256"}
)

_LAST_EVENT = lazy_pattern(
    rb'(data: ?\[DONE\]|"type": ?"(message_stop|response\.(completed|incomplete|failed))".*)\s*\Z'
)
_PAUSE_MS = 10
"""A body with no stated length is a stream when it pauses this long."""


def request(parser: Parser, method: str, url: str, headers: Headers, body: bytes) -> Request:
    """Raises LimitError for a body that inflates past the limit."""
    headers, (body,) = _decoded(without(headers, _CONNECTION | _LENGTH | _CHECKSUMS), [body])
    return Request(method.upper(), url, headers, parser.parse(body))


def response(
    method: str, status: int, reason: str, headers: Headers, chunks: Sequence[Chunk]
) -> Response:
    """`chunks` are the body as it arrived. Raises LimitError for a body past a limit."""
    has_length = bool(header(headers, "content-length"))
    headers = without(headers, _CONNECTION)
    if not has_body(method, status):
        return Response(status, reason, headers)
    headers, parts = _decoded(without(headers, _LENGTH), [chunk.data for chunk in chunks])
    times = [chunk.at_ms for chunk in chunks]
    arrivals = list(accumulate(map(len, parts)))
    body = b"".join(parts)

    if media_type(headers) == sse.MEDIA_TYPE:
        # Count before splitting: a chunk object takes far more memory than an empty event's bytes.
        if sum(map(body.count, (b"\n\n", b"\n\r", b"\r\r"))) > EVENTS:
            raise LimitError(f"a stream is past the limit of {EVENTS:,} events")
        ends = sse.ends(body)
    else:
        pauses = [
            _character_boundary(body, end)
            for end, (now, then) in zip(arrivals, pairwise(times), strict=False)
            if then - now >= _PAUSE_MS and not has_length
        ]
        ends = sorted({*pauses, len(body)} - {0})
        if len(ends) < 2:
            return Response(status, reason, headers, whole(body))
    events = tuple(
        Chunk(body[start:end], times[bisect_left(arrivals, end)])
        for start, end in pairwise([0, *ends])
    )
    return Response(status, reason, headers, events, streamed=True)


def with_trailers(stored: Response, head: Response) -> Response:
    """`stored` with the trailers that followed `head`, less checksums of a body since decoded."""
    decoded = header(head.headers, "content-encoding") != header(stored.headers, "content-encoding")
    dropped = _CONNECTION | _LENGTH | (_CHECKSUMS if decoded else frozenset())
    return attrs.evolve(stored, trailers=without(head.trailers, dropped))


def is_whole(response: Response) -> bool:
    """Whether a stream reached its last event. SDKs hang up there, before the body ends."""
    return response.streamed and any(_LAST_EVENT.search(c.data) for c in response.chunks[-1:])


def has_body(method: str, status: int) -> bool:
    return method.upper() != "HEAD" and status >= 200 and status not in (204, 304)


def whole(body: bytes) -> tuple[Chunk, ...]:
    """The chunks of a body that is not a stream."""
    return (Chunk(body),) if body else ()


def rewritten(original: Response, parts: Sequence[bytes]) -> Response:
    """`original` with `parts` as its chunks' data, less the checksums that no longer hold."""
    if all(part == chunk.data for part, chunk in zip(parts, original.chunks, strict=True)):
        return original
    chunks = tuple(
        Chunk(part, chunk.at_ms) for part, chunk in zip(parts, original.chunks, strict=True) if part
    )
    headers, trailers = (without(h, _CHECKSUMS) for h in (original.headers, original.trailers))
    return attrs.evolve(original, headers=headers, chunks=chunks, trailers=trailers)


def _decoded(headers: Headers, parts: list[bytes]) -> tuple[Headers, list[bytes]]:
    encoding = header(headers, "content-encoding")
    if not encoding:
        return headers, parts
    try:
        return without(headers, _ENCODING | _CHECKSUMS), inflate(encoding, parts)
    except ValueError:
        # A corrupt body stays undecoded, so the client fails on replay as it did when recording.
        return headers, parts


def _character_boundary(body: bytes, end: int) -> int:
    """`end`, moved past the rest of a UTF-8 character that it would split."""
    limit = min(end + 3, len(body))
    while end < limit and body[end] & 0xC0 == 0x80:
        end += 1
    return end
