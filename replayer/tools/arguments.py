"""Decides whether a function was called with the arguments that a model gave."""

from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from retape.cassettes import jsons
from retape.cassettes.model import Json

_OPAQUE = {"retape: opaque": True}
"""What the shim sends for an object that has no JSON form."""


def agree(asked: Json, passed: dict[str, Json]) -> bool:
    """`passed` may hold more: a context, `self`, defaults. Its values may have been converted."""
    values = [value for value in passed.values() if value != _OPAQUE]
    if any(_same(asked, value) for value in values):
        return True
    if not isinstance(asked, dict):
        return False
    return all(
        _same(value, passed[key]) or (passed[key] == _OPAQUE)
        if key in passed
        else value is None or any(_same(value, other) for other in values)
        for key, value in asked.items()
    )


def _same(asked: Json, passed: Json) -> bool:
    if asked is None:  # A strict schema makes a model give null for a default.
        return True
    if isinstance(passed, str) and isinstance(asked, dict | list):
        passed = jsons.parsed(passed)
    if isinstance(asked, dict):
        return isinstance(passed, dict) and all(
            passed.get(key) == _OPAQUE or _same(value, passed.get(key))
            for key, value in asked.items()
        )
    if isinstance(asked, list):
        same_length = isinstance(passed, list) and len(asked) == len(passed)
        return same_length and all(map(_same, asked, passed))
    old, new = str(asked).strip(), str(passed).strip()
    with suppress(ArithmeticError):
        return Decimal(old) == Decimal(new)
    with suppress(ValueError):
        return datetime.fromisoformat(old) == datetime.fromisoformat(new)
    return old.casefold() == new.casefold()
