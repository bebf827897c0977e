"""Stores an exception, and rebuilds it without importing a module or running its `__init__`."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from . import rebuilding
from .storing import NotStorable


def store(error: Exception) -> dict[str, Any]:
    """Attributes that cannot be stored, such as an HTTP response, are left out."""
    kind = type(error)
    try:
        # `args` of an OSError lacks the file names.
        args = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
        attributes = {}
        for name, value in vars(error).items():
            with suppress(NotStorable):
                attributes[name] = _stored(value)
        data = {
            "classes": [
                f"{base.__module__}:{base.__qualname__}"
                for base in kind.__mro__
                if issubclass(base, Exception)
            ],
            "message": _stored(str(error)),
            "args": [_stored(value, or_text=True) for value in args],
            "attributes": attributes,
        }
    except Exception:  # The exception's own `__str__` ran.
        raise NotStorable(f"exception {kind.__name__} cannot be stored") from None
    rebuild(data)
    return data


def rebuild(data: Any) -> Exception:
    """The exception itself if its class is loaded, and gives the recorded message. Otherwise an
    exception of the same name and message, derived from the nearest class that is loaded."""
    try:
        names, message = data["classes"], str(data["message"])
        args = rebuilding.rebuild(data["args"], Any, "exception")
        attributes = rebuilding.rebuild(data["attributes"], Any, "exception")
        kind = _loaded(names[0])
        with suppress(Exception):
            if kind and str(error := _instance(kind, args, attributes)) == message:
                return error
        base = next(filter(None, map(_loaded, names)), Exception)
        name = names[0].replace(":", ".").rpartition(".")[2]
        return _instance(type(name, (base,), {"__str__": lambda _: message}), args, attributes)
    except Exception:  # A cassette may hold anything, and a class may refuse to be derived from.
        raise NotStorable("exception cannot be rebuilt") from None


def _stored(value: Any, or_text: bool = False) -> Any:
    try:
        return rebuilding.store_checked(value, Any)
    except NotStorable:
        if or_text or isinstance(value, BaseException):
            return rebuilding.store_checked(str(value), Any)
        raise


def _loaded(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # Not `getattr`, with which a module may import another.
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


def _instance(kind: Any, args: list[Any], attributes: dict[str, Any]) -> Exception:
    built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = built_in.__new__(kind, *args)
    built_in.__init__(error, *args)
    vars(error).update(attributes)
    return error
