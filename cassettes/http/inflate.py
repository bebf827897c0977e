"""Undoes a Content-Encoding, with a cap on what comes out."""

import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from retape import startup
from retape.cassettes.errors import LimitError
from retape.cassettes.limits import BODY_BYTES, MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

type Inflater = Callable[[bytes, int], bytes]
"""Takes the next compressed bytes, and the largest number of bytes to return."""


def inflate(encoding: str, parts: Sequence[bytes]) -> list[bytes]:
    """What each of `parts` adds to the decoded body.

    Raises ValueError for data in another encoding, and LimitError for a body that is too large.
    """
    decoded = list(parts)
    for name in reversed(encoding.lower().replace(",", " ").split()):
        if name != "identity" and any(decoded):
            decoded = list(_decompress(name, decoded))
    return decoded


def _decompress(name: str, parts: list[bytes]) -> Iterator[bytes]:
    inflater = _inflater(name, next(part for part in parts if part))
    bytes_left = BODY_BYTES
    for part in parts:
        try:
            data = inflater(part, bytes_left + 1) if part else b""
        except Exception as error:  # Each codec has its own error class.
            raise ValueError(f"not {name} data: {error}") from None
        bytes_left -= len(data)
        if bytes_left < 0:
            raise LimitError(f"a {name} body inflates past the limit of {BODY_BYTES // MIB} MiB")
        yield data


def _inflater(name: str, start: bytes) -> Inflater:
    if name in ("gzip", "x-gzip"):
        return _multi_member_inflater(lambda: zlib.decompressobj(zlib.MAX_WBITS | 16))
    if name == "deflate":
        # Servers send both the zlib wrapping that the standard asks for and bare deflate.
        wrapped = start[0] & 0x0F == 8
        return zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS).decompress
    if name == "br":
        decompressor = startup.brotli.Decompressor()
        return lambda data, limit: decompressor.process(data, output_buffer_limit=limit)
    if name == "zstd":
        return _multi_member_inflater(zstd.ZstdDecompressor)
    raise ValueError(f"unknown encoding {name}")


def _multi_member_inflater(start: Callable[[], Any]) -> Inflater:
    """gzip and zstd allow several compressed members in a row."""
    member = start()

    def inflater(data: bytes, limit: int) -> bytes:
        nonlocal member
        out = bytearray()
        while data and len(out) < limit:
            if member.eof:
                member = start()
            out += member.decompress(data, limit - len(out))
            data = member.unused_data if member.eof else b""
        return bytes(out)

    return inflater
