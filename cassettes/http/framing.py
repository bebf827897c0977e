"""Changes the content of a body whose frames state lengths or checksums, and keeps those valid.

A body is recognised by its own bytes, since each framing must account for them exactly.
"""

import base64
import hashlib
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from zlib import crc32

from retape.cassettes.http import event_stream, protobuf
from retape.startup import lazy_pattern

type Change = Callable[[list[bytes]], list[bytes]]
"""Gives one new piece for each of the consecutive pieces of some content."""

type _Frames = list[tuple[bytes, int]]
"""Each frame's new bytes, and the offset at which the old frame ended."""

_MAY_BE_FRAMED = lazy_pattern(rb"[\x00-\x03\x80]|[0-9a-fA-F]{1,8}(?:\r\n|;chunk-signature=)")
_ENVELOPE_FLAGS = b"\x00\x01\x02\x03\x80"
_AWS_CHUNK = lazy_pattern(rb"([0-9a-fA-F]{1,8})((?:;chunk-signature=[^\r\n]*)?\r\n)")
_AWS_CHECKSUM = lazy_pattern(rb"(?i)x-amz-checksum-(\w+):[^\r\n]*(\r?\n)")


def rewrite(parts: Sequence[bytes], change: Change) -> list[bytes]:
    """The parts of a body with `change` applied to their content, inside any frames."""
    body = b"".join(parts)
    frames = _MAY_BE_FRAMED.match(body) and (
        _events(body, change) or _envelopes(body, change) or _aws_chunks(body, change)
    )
    if not frames:
        return change(list(parts))
    if b"".join(data for data, _ in frames) == body:
        return list(parts)
    ends = list(accumulate(map(len, parts)))
    out: list[list[bytes]] = [[] for _ in parts]
    for data, end in frames:
        out[bisect_left(ends, end)].append(data)
    return [b"".join(pieces) for pieces in out]


def _events(body: bytes, change: Change) -> _Frames:
    """An AWS event stream. What follows a damaged or cut-off event is changed as plain bytes."""
    found = list(event_stream.scan(body))
    if not found:
        return []
    alone = cache(lambda data: change([data])[0])
    frames, start = [], 0
    for (old, end), content in zip(found, change([e.content for e, _ in found]), strict=True):
        headers = tuple(
            (name, kind, alone(value) if kind == event_stream.STRING else value)
            for name, kind, value in old.headers
        )
        new = event_stream.Event(headers, content)
        if old.blob is not None:
            around = old.with_blob(b"").payload
            same = alone(around) == around and content == old.content
            new = event_stream.Event(headers, alone(around)).with_blob(content)
            new = new._replace(payload=old.payload) if same else new
        frames.append((body[start:end] if new == old else event_stream.encode(new), end))
        start = end
    return frames + ([(alone(body[start:]), len(body))] if start < len(body) else [])


def _envelopes(body: bytes, change: Change) -> _Frames:
    """gRPC-Web and Connect: a byte of flags, a length, and JSON, protobuf or trailers."""
    found, end = [], 0
    while end < len(body):
        start = end + 5
        flags, end = body[end], start + int.from_bytes(body[end + 1 : start])
        is_padding = body.startswith(bytes(20), start - 5)  # Zeros would read as empty frames.
        if flags not in _ENVELOPE_FLAGS or end > len(body) or is_padding:
            return []
        found.append((flags, body[start:end], end))
    texts = {n: data for n, (flags, data, _) in enumerate(found) if flags or data[:1] == b"{"}
    texts = dict(zip(texts, change(list(texts.values())), strict=True))
    frames = []
    for n, (flags, data, end) in enumerate(found):
        new = texts[n] if n in texts else protobuf.rewrite(data, lambda text: change([text])[0])
        frames.append((bytes([flags]) + len(new).to_bytes(4) + new, end))
    return frames


def _aws_chunks(body: bytes, change: Change) -> _Frames:
    """An S3 upload in the aws-chunked encoding, which ends with a checksum of its content."""
    old, extensions, at = [], [], 0
    while (head := _AWS_CHUNK.match(body, at)) and (size := int(head[1], 16)):
        at = head.end() + size + 2
        if body[at - 2 : at] != b"\r\n":
            return []
        old.append(body[head.end() : at - 2])
        extensions.append(head[2])
    if not (head and old):
        return []
    new, (rest,) = change(old), change([body[at:]])
    if new == old:
        return [(body[:at] + rest, len(body))]

    def checksum(stated: re.Match[bytes]) -> bytes:
        name, content = stated[1].decode().lower(), b"".join(new)
        if name == "crc32":
            digest = crc32(content).to_bytes(4)
        elif name in ("sha1", "sha256"):
            digest = hashlib.new(name, content).digest()
        else:
            return b""
        return b"x-amz-checksum-%s:%s%s" % (stated[1], base64.b64encode(digest), stated[2])

    chunks = (b"%x%s%s\r\n" % (len(d), e, d) for d, e in zip(new, extensions, strict=True) if d)
    return [(b"".join(chunks) + _AWS_CHECKSUM.sub(checksum, rest), len(body))]
