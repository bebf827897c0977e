"""Keeps the JSON numbers that have more digits than a float holds."""

from contextlib import suppress
from decimal import Decimal
from itertools import compress, count
from operator import ne
from typing import Any, ClassVar, Self

import msgspec

from retape.startup import lazy_pattern

_SHORTEST = msgspec.json.Encoder().encode
_MANY_FLOATS = 32
"""Beyond this many, the floats of a document are checked together, which is much faster."""
_FLOAT = lazy_pattern(r"(?<![0-9])[0-9]++(?=[.eE])(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")


class ExactNumber(float):
    """The nearest float for arithmetic, and the number as it was sent for equality and for text."""

    __slots__ = ("_text",)
    _text: str
    was_made: ClassVar[bool] = False
    """Until a process makes one, no value needs to be searched for one."""

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text, ExactNumber.was_made = text, True
        return number

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self._text,)

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExactNumber) and self._text == other._text

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def parse(text: str) -> float:
    """A plain float if `text` is how programs print one: its shortest form, or 17 digits."""
    value = float(text)
    if (len(text) < 16 and value) or _SHORTEST(value) == text.encode():
        return value
    if text == (long_form := f"{value:.17g}"):
        return value
    try:
        exact = Decimal(text)
    except ArithmeticError:
        raise ValueError("number out of range") from None
    if value - value != 0 or exact in (Decimal(repr(value)), Decimal(long_form)):
        return value
    sign, digits, exponent = exact.as_tuple()
    kept = len(bytes(digits).rstrip(b"\0"))
    spelled = str(Decimal((sign, digits[:kept], int(exponent) + len(digits) - kept)))
    return ExactNumber(spelled + ".0" * spelled.lstrip("-").isdecimal())


class _ManyFloatsError(Exception):
    pass


def decode(data: bytes | str, kind: Any = Any) -> Any:
    """Parses JSON as `kind`, with each float as `parse` reads it. Raises as msgspec does."""
    floats = count()

    def parse_few(text: str) -> float:
        if next(floats) == _MANY_FLOATS:
            raise _ManyFloatsError
        return parse(text)

    with suppress(_ManyFloatsError):
        return msgspec.json.Decoder(kind, float_hook=parse_few).decode(data)
    with suppress(ValueError, msgspec.DecodeError):
        value = msgspec.json.decode(data, type=kind)
        if _keeps_every_digit(value, data.encode() if isinstance(data, str) else data):
            return value
    return msgspec.json.Decoder(kind, float_hook=parse).decode(data)


def decode_object(line: bytes | str) -> dict[str, Any]:
    """Reads a stored line. Unlike `jsons.loads`, it leaves `1.0` a float."""
    fields: dict[str, Any] = decode(line, dict)
    return fields


def _keeps_every_digit(value: object, data: bytes) -> bool:
    """Whether `value`, which is `data` parsed with plain floats, needs no ExactNumber.

    Only a number that is written back differently can need one, and few of a vector's are.
    """
    compact, again = msgspec.json.format(data, indent=-1), _SHORTEST(value)
    if compact == again:
        return True
    sent, written = compact.split(b","), again.split(b",")
    if len(sent) != len(written):
        return False
    different = b",".join(compress(sent, map(ne, sent, written)))
    return all(type(parse(text)) is float for text in _FLOAT.findall(different.decode()))


def raw(value: object) -> msgspec.Raw:
    """The `enc_hook` with which msgspec writes an ExactNumber."""
    if not isinstance(value, ExactNumber):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.Raw(repr(value))
