"""Keeps the JSON numbers that have more digits than a float holds."""

from decimal import Decimal
from typing import ClassVar, Self

import msgspec

_SHORTEST = msgspec.json.Encoder().encode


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


decode_object = msgspec.json.Decoder(dict, float_hook=parse).decode
"""Reads a stored line. Unlike `jsons.loads`, it leaves `1.0` a float."""


def raw(value: object) -> msgspec.Raw:
    """The `enc_hook` with which msgspec writes an ExactNumber."""
    if not isinstance(value, ExactNumber):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.Raw(repr(value))
