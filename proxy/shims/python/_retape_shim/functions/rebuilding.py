"""Turns stored JSON back into a value. Only an annotation in the agent's code chooses a class."""

from __future__ import annotations

import enum
import json
import sys
import types
import typing
from collections import abc
from contextlib import closing, suppress
from typing import Any

from .storing import (
    COLLECTIONS,
    SCALARS,
    TAG,
    NotStorable,
    field_names,
    fields,
    is_row,
    model_fields,
    store,
)

_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_JSON_SCALARS = (str, int, float, bool, type(None))


def annotation(owner: Any, name: str, namespace: dict[str, Any]) -> Any:
    """One annotation of a function or class. `Any` if it has none, or it cannot be evaluated."""
    try:
        holder: Any = types.SimpleNamespace(__annotations__={name: owner.__annotations__[name]})
        return typing.get_type_hints(holder, namespace)[name]
    except Exception:  # An annotation is any expression, and may name what was never imported.
        return Any


def store_checked(value: Any, hint: Any, path: str = "result") -> Any:
    """The simplest stored form from which `rebuild` gives `value` again."""

    def checked(tagged: bool) -> Any:
        data = json.loads(json.dumps(store(value, path, tagged)))
        _check_same(value, rebuild(data, hint, path), path)
        return data

    try:
        with suppress(NotStorable):
            return checked(tagged=False)
        return checked(tagged=True)
    except NotStorable:
        raise
    except Exception as error:  # The value's own code ran, such as a property or `__eq__`.
        raise NotStorable(f"{path} raised {type(error).__name__} while it was stored") from None


def rebuild(data: Any, hint: Any, path: str) -> Any:
    try:
        return _rebuild(data, hint, path)
    except NotStorable:
        raise
    except Exception:  # A cassette may hold anything, and each class refuses it in its own way.
        raise _misfit(hint, path) from None


def _misfit(hint: Any, path: str) -> NotStorable:
    return NotStorable(f"{path} does not fit the type {getattr(hint, '__name__', hint)}")


def _rebuild(data: Any, hint: Any, path: str) -> Any:
    while hasattr(hint, "__supertype__") or type(hint).__name__ == "TypeAliasType":
        hint = getattr(hint, "__supertype__", None) or hint.__value__
    kind, parameters = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _UNIONS:
        for member in sorted(parameters, key=lambda member: member is not type(data)):
            if member not in _JSON_SCALARS or member is type(data):
                with suppress(NotStorable):
                    return rebuild(data, member, path)
        if isinstance(data, (dict, list)) and TAG not in data:
            raise _misfit(hint, path)
        return rebuild(data, Any, path)
    if kind is typing.Literal:
        members = (p for p in parameters if isinstance(p, enum.Enum) and p.value == data)
        return next(members, data)
    if getattr(kind, "_name", "") in ("Required", "NotRequired", "Final", "ReadOnly"):
        return rebuild(data, parameters[0], path)
    if not isinstance(kind, type) or kind in (Any, object, *_JSON_SCALARS):
        kind = object
    if issubclass(kind, enum.Enum):
        return None if data is None else kind(rebuild(data, Any, path))
    if isinstance(data, dict) and TAG in data:
        return _tagged(data[TAG], data["value"], parameters, path)
    if data is None:
        return None
    for scalar, _, read in SCALARS.values():
        if kind is not object and issubclass(kind, scalar):
            return read(data)
    if isinstance(data, dict):
        return _from_object(data, kind, parameters, path)
    if isinstance(data, list):
        if kind in COLLECTIONS.values():
            return _collection(data, kind, parameters, path)
        if issubclass(list, kind):
            return _collection(data, list, parameters, path)
    elif isinstance(data, kind):
        return data
    raise _misfit(hint, path)


def _tagged(tag: str, data: Any, parameters: tuple[Any, ...], path: str) -> Any:
    if tag in SCALARS:
        return SCALARS[tag][2](data)
    if tag == "row":
        return _row(data, path)
    if tag == "dict":
        key, item = parameters if len(parameters) == 2 else (Any, Any)
        return {rebuild(k, key, path): rebuild(v, item, path) for k, v in data}
    return _collection(data, COLLECTIONS[tag], parameters, path)


def _collection(data: list[Any], kind: type, parameters: tuple[Any, ...], path: str) -> Any:
    if kind is not tuple or len(parameters) != len(data) or ... in parameters:
        parameters = (parameters[:1] or (Any,)) * len(data)
    return kind(rebuild(item, parameters[n], f"{path}[{n}]") for n, item in enumerate(data))


def _from_object(data: dict[str, Any], kind: Any, parameters: tuple[Any, ...], path: str) -> Any:
    if is_row(kind):
        return _row(data, path)
    declared, names = model_fields(kind), field_names(kind)
    is_typed_dict = hasattr(kind, "__total__")
    if declared is None and names is None and not is_typed_dict:
        if not (issubclass(dict, kind) or issubclass(kind, abc.Mapping)):
            raise _misfit(kind, path)
        item = parameters[1] if len(parameters) == 2 else Any
        return {key: rebuild(value, item, f"{path}.{key}") for key, value in data.items()}
    values = {
        name: rebuild(value, _field_hint(kind, declared or {}, name), f"{path}.{name}")
        for name, value in data.items()
    }
    if is_typed_dict:
        return values
    # No validator or `__post_init__` runs: the stored fields are what they already produced.
    if declared is not None:
        required = (n for n, f in declared.items() if getattr(f, "is_required", bool)())
        if any(name not in values for name in required):
            raise _misfit(kind, path)
        return (getattr(kind, "model_construct", None) or kind.construct)(**values)
    if set(values) != set(names or ()):
        raise _misfit(kind, path)
    if issubclass(kind, tuple):
        return kind(**values)
    record = object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record


def _field_hint(kind: type, declared: dict[str, Any], name: str) -> Any:
    if hasattr(kind, "model_construct") and name in declared:
        return declared[name].annotation
    for base in kind.__mro__:
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        if (hint := annotation(base, name, namespace)) is not Any:
            return hint
    return Any


def _row(data: dict[str, Any], path: str) -> Any:
    """A `sqlite3.Row` takes its column names from a cursor, so an empty database provides one."""
    import sqlite3

    columns = ", ".join('NULL AS "{}"'.format(name.replace('"', '""')) for name in data)
    values = tuple(rebuild(value, Any, f"{path}.{name}") for name, value in data.items())
    with closing(sqlite3.Connection(":memory:")) as database:
        return sqlite3.Row(database.execute(f"SELECT {columns}"), values)


def _check_same(old: Any, new: Any, path: str) -> None:
    # The shim's clock and freezegun each have their own subclass of `datetime`.
    scalar = next((kind for kind, _, _ in SCALARS.values() if isinstance(old, kind)), None)
    if type(old) is not type(new) and not (scalar and isinstance(new, scalar)):
        raise NotStorable(
            f"{path} is of type {type(old).__name__}, and would be replayed as {type(new).__name__}"
        )
    before, after = _parts(old), _parts(new)
    if before is None or after is None:
        if old != new and repr(old) != repr(new):  # NaN is not equal to itself.
            raise NotStorable(f"{path} would be replayed with another value")
        return
    for step in {**before, **after}:
        if step not in before or step not in after:
            raise NotStorable(f"{path}{step} would be lost in a replay")
        _check_same(before[step], after[step], path + step)


def _parts(value: Any) -> dict[str, Any] | None:
    """What a container holds, by the step in a path."""
    if not is_row(type(value)) and (found := fields(value)) is not None:
        private = getattr(value, "__pydantic_private__", None) or {}
        held = {**getattr(value, "__dict__", {}), **private, **found}
        return {f".{name}": item for name, item in held.items() if name != "__orig_class__"}
    if isinstance(value, dict):
        if all(type(key) is str for key in value):
            return {f".{key}": item for key, item in value.items()}
        value = list(value.items())
    if isinstance(value, (set, frozenset)):
        value = sorted(value, key=repr)
    if isinstance(value, (list, tuple)) or is_row(type(value)):
        return {f"[{number}]": item for number, item in enumerate(value)}
    return None
