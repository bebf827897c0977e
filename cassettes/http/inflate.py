"""Undoes a Content-Encoding, with a cap on what comes out."""

import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import brotli

from retape.cassettes.errors import LimitError
from retape.cassettes.limits import BODY_BYTES, MIB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

type Inflater = Callable[[bytes, int], bytes]
"""Takes the next compressed bytes, and how many bytes it may give at most."""


def inflate(encoding: str, parts: Sequence[bytes]) -> list[bytes]:
    """What each of `parts` adds to the decoded body.

    Raises ValueError when they are not in that encoding, and LimitError when they are too large.
    """
    decoded = list(parts)
    for name in reversed(encoding.lower().replace(",", " ").split()):
        if name != "identity" and any(decoded):
            decoded = list(_undo(name, decoded))
    return decoded


def _undo(name: str, parts: list[bytes]) -> Iterator[bytes]:
    inflater = _inflater(name, next(part for part in parts if part))
    room = BODY_BYTES
    for part in parts:
        try:
            data = inflater(part, room + 1) if part else b""
        except Exception as error:  # Each codec has its own error class.
            raise ValueError(f"not {name} data: {error}") from None
        room -= len(data)
        if room < 0:
            raise LimitError(f"a {name} body inflates past the limit of {BODY_BYTES // MIB} MiB")
        yield data


def _inflater(name: str, start: bytes) -> Inflater:
    if name in ("gzip", "x-gzip"):
        return _members(lambda: zlib.decompressobj(zlib.MAX_WBITS | 16))
    if name == "deflate":
        # Servers send both the zlib wrapping that the standard asks for and bare deflate.
        wrapped = start[0] & 0x0F == 8
        return zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS).decompress
    if name == "br":
        decompressor = brotli.Decompressor()
        return lambda data, most: decompressor.process(data, output_buffer_limit=most)
    if name == "zstd":
        return _members(zstd.ZstdDecompressor)
    raise ValueError(f"unknown encoding {name}")


def _members(start: Callable[[], Any]) -> Inflater:
    """gzip and zstd allow several compressed members in a row."""
    member = start()

    def inflater(data: bytes, most: int) -> bytes:
        nonlocal member
        out = bytearray()
        while data and len(out) < most:
            if member.eof:
                member = start()
            out += member.decompress(data, most - len(out))
            data = member.unused_data if member.eof else b""
        return bytes(out)

    return inflater
