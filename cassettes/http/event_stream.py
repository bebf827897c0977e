"""The framing of an AWS event stream (application/vnd.amazon.eventstream).

A message holds its length, its headers' length, a CRC-32 of those two, its headers, its payload,
and a CRC-32 of all that precedes.
"""

import base64
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from retape.startup import lazy_pattern

MEDIA_TYPE = "application/vnd.amazon.eventstream"
STRING = 7
"""The type of a header whose value is text."""

_PRELUDE = struct.Struct(">III")
_CRC_BYTES = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_WITH_LENGTH = (6, STRING)
_BLOB = lazy_pattern(rb'(?<!\\)"bytes" ?: ?"([A-Za-z0-9+/=\\]*)"')


class Event(NamedTuple):
    headers: tuple[tuple[bytes, int, bytes], ...]
    """The name, the type and the value of each header."""
    payload: bytes

    def header(self, name: str) -> str:
        """The text of a header such as ":event-type", or ""."""
        found = (value for key, _, value in self.headers if key == name.encode())
        return next(found, b"").decode(errors="replace")

    @property
    def content(self) -> bytes:
        """The payload's `bytes` field decoded, as Bedrock sends it; otherwise the payload."""
        return self.payload if (blob := self.blob) is None else blob

    @property
    def blob(self) -> bytes | None:
        """The payload's `bytes` field decoded, if it has one."""
        if match := _BLOB.search(self.payload):
            with suppress(ValueError):
                return base64.b64decode(match[1].replace(b"\\/", b"/"), validate=True)
        return None

    def with_blob(self, blob: bytes) -> "Event":
        field = b'"bytes":"%s"' % base64.b64encode(blob)
        return self._replace(payload=_BLOB.sub(field, self.payload, count=1))


def scan(body: bytes) -> Iterator[tuple[Event, int]]:
    """The events up to the first that is damaged or cut off, each with the offset of its end."""
    start = 0
    while start + _PRELUDE.size <= len(body):
        size, headers_size, checksum = _PRELUDE.unpack_from(body, start)
        payload_start, end = start + _PRELUDE.size + headers_size, start + size - _CRC_BYTES
        if checksum != crc32(body[start : start + 8]) or payload_start > end:
            return
        if body[end : end + _CRC_BYTES] != crc32(body[start:end]).to_bytes(_CRC_BYTES):
            return
        try:
            headers = tuple(_headers(body[start + _PRELUDE.size : payload_start]))
        except (LookupError, ValueError):
            return
        start += size
        yield Event(headers, body[payload_start:end]), start


def encode(event: Event) -> bytes:
    headers = b"".join(
        bytes([len(name), *name, kind])
        + (len(value[:0xFFFF]).to_bytes(2) if kind in _WITH_LENGTH else b"")
        + value[:0xFFFF]
        for name, kind, value in event.headers
    )
    size = _PRELUDE.size + len(headers) + len(event.payload) + _CRC_BYTES
    lengths = struct.pack(">II", size, len(headers))
    message = lengths + crc32(lengths).to_bytes(_CRC_BYTES) + headers + event.payload
    return message + crc32(message).to_bytes(_CRC_BYTES)


def _headers(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    at = 0
    while at < len(data):
        name_end = at + 1 + data[at]
        name, kind, start = data[at + 1 : name_end], data[name_end], name_end + 1
        if kind in _WITH_LENGTH:
            at = start + 2 + int.from_bytes(data[start : start + 2])
            start += 2
        else:
            at = start + _FIXED_SIZES[kind]
        if at > len(data):
            raise ValueError("a header is cut off")
        yield name, kind, data[start:at]
