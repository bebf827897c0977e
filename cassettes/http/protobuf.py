"""Changes the text inside a Protocol Buffers message, without its schema."""

from collections.abc import Callable

from retape.startup import lazy_pattern

_CONTROL = lazy_pattern(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_VARINT = lazy_pattern(rb"[\x80-\xff]{0,9}[\x00-\x7f]")
_FIXED_SIZES = {1: 8, 5: 4}
_WITH_LENGTH = 2
_MAX_DEPTH = 32


def rewrite(data: bytes, change: Callable[[bytes], bytes], depth: int = 0) -> bytes:
    """`data` with `change` applied to each string. Data that is no message is one string."""
    # A line feed is also the tag of field 1, so text that starts with one may be a message.
    may_be_message = depth < _MAX_DEPTH and (
        not depth or data.startswith(b"\n") or _CONTROL.search(data)
    )
    fields = _fields(data) if may_be_message else None
    if fields is None:
        return change(data)
    out = []
    for whole, tag, value in fields:
        new = rewrite(value, change, depth + 1) if value else value
        out.append(whole if new == value else tag + _varint(len(new)) + new)
    return b"".join(out)


def _fields(data: bytes) -> list[tuple[bytes, bytes, bytes]] | None:
    """Each field's bytes, its tag, and its value if that has a length. None for other data."""
    fields, at = [], 0
    while at < len(data):
        if not (tag := _VARINT.match(data, at)) or data[at] < 8:
            return None
        kind, value = data[at] & 7, b""
        if kind in _FIXED_SIZES:
            end = tag.end() + _FIXED_SIZES[kind]
        elif kind in (0, _WITH_LENGTH) and (number := _VARINT.match(data, tag.end())):
            end = number.end()
            if kind == _WITH_LENGTH:
                end += sum((byte & 0x7F) << 7 * place for place, byte in enumerate(number[0]))
                value = data[number.end() : end]
        else:
            return None
        if end > len(data):
            return None
        fields.append((data[at:end], tag[0], value))
        at = end
    return fields


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])
