"""Turns a value into JSON.

The plain form drops types that JSON lacks, and relies on an annotation to restore them. The tagged
form writes `{"$type": TAG, "value": ...}` for the standard types in `SCALARS` and `COLLECTIONS`,
and for a few more. A tag never names a class of the agent's.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import json
import math
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from uuid import UUID

TAG = "$type"
_MAX_DEPTH = 40


class NotStorable(Exception):
    """The message begins with the path of the value, and quotes no value."""


def _moment(value: datetime.datetime) -> str:
    zone = getattr(value.tzinfo, "key", None)
    return value.isoformat() + (f"[{zone}]" if zone else "")


def _read_moment(text: str) -> datetime.datetime:
    stamp, _, zone = text.partition("[")
    value = datetime.datetime.fromisoformat(stamp)
    if not zone:
        return value
    from zoneinfo import ZoneInfo

    return value.astimezone(ZoneInfo(zone.removesuffix("]")))


# By tag: the class, how to write a value and how to read it. A subclass stands before its base.
SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, _moment, _read_moment),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        datetime.timedelta.total_seconds,
        lambda seconds: datetime.timedelta(seconds=seconds),
    ),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (Path, str, Path),
    "pure path": (PurePath, str, PurePosixPath),
    # One character for each byte, and not base64, in which redaction could not find a secret.
    "bytes": (bytes, lambda data: data.decode("latin-1"), lambda text: text.encode("latin-1")),
    "float": (float, repr, float),
}
COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def store(value: Any, path: str, tagged: bool = False, depth: int = 0) -> Any:
    def inner(item: Any, step: str) -> Any:
        return store(item, path + step, tagged, depth + 1)

    def tag(name: str, data: Any, always: bool = False) -> Any:
        return {TAG: name, "value": data} if tagged or always else data

    if depth > _MAX_DEPTH:
        raise NotStorable(f"{path} is nested too deeply, or holds itself")
    if isinstance(value, enum.Enum):
        return inner(value.value, "")
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeError:
            raise NotStorable(f"{path} is not valid Unicode") from None
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    for name, (kind, write, _) in SCALARS.items():
        if isinstance(value, kind):
            return tag(name, write(value))
    if (found := fields(value)) is not None:
        data = {name: inner(item, f".{name}") for name, item in found.items()}
        return tag("row", data) if is_row(type(value)) else data
    if isinstance(value, dict):
        if all(type(key) is str for key in value) and TAG not in value:
            return {inner(key, ""): inner(item, f".{key}") for key, item in value.items()}
        pairs = enumerate(value.items())
        return tag("dict", [[inner(k, f"[{n}]"), inner(v, f"[{n}]")] for n, (k, v) in pairs], True)
    if isinstance(value, (list, tuple, set, frozenset)):
        items = [inner(item, f"[{number}]") for number, item in enumerate(value)]
        if isinstance(value, (set, frozenset)):
            items.sort(key=json.dumps)
        name = next((name for name, kind in COLLECTIONS.items() if isinstance(value, kind)), "")
        return tag(name, items) if name else items
    raise NotStorable(f"{path} is of type {type(value).__name__}, which cannot be stored")


def is_row(kind: Any) -> bool:
    return "sqlite3" in sys.modules and kind is sys.modules["sqlite3"].Row


def model_fields(kind: type) -> dict[str, Any] | None:
    """The fields of a pydantic model, in version 2 or 1. None for another class."""
    if hasattr(kind, "model_construct"):
        return getattr(kind, "model_fields", None)
    return getattr(kind, "__fields__", None) if hasattr(kind, "construct") else None


def field_names(kind: type) -> list[str] | None:
    """The fields of a dataclass, an attrs class or a named tuple. None for another class."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def fields(value: Any) -> dict[str, Any] | None:
    """The fields of a record by name. None for any other value."""
    kind = type(value)
    if is_row(kind):
        return dict(zip(value.keys(), value))  # noqa: B905  Python 3.9 has no `strict`.
    if (declared := model_fields(kind)) is not None:
        given = value.model_fields_set if hasattr(kind, "model_fields") else value.__fields_set__
        held = {**vars(value), **(getattr(value, "__pydantic_extra__", None) or {})}
        # A default that was never set is left out, so that `exclude_unset` gives the same result.
        return {
            name: item
            for name, item in held.items()
            if name in given or (name in declared and item is not declared[name].default)
        }
    names = field_names(kind)
    return None if names is None else {n: getattr(value, n) for n in names if hasattr(value, n)}
