"""Asks the replay for the result of one call of a hooked tool."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..link import Link
from ..settings import setting

_MAX_DEPTH = 12


class NotServedError(RuntimeError):
    """Raised in place of running a tool that has no recorded result for the call."""


class Result(NamedTuple):
    content: Any
    """The result as the recorded request held it: text, a list of blocks, or an object."""
    text: str
    """`content` as text. Text blocks are joined, and any other value is JSON."""
    failed: bool
    """Whether the request marked the result as an error. Many APIs have no such mark."""


def take(
    names: str | Iterable[str],
    arguments: Any,
    call_id: str | None = None,
    by_framework: bool = True,
) -> Result | None:
    """The recorded result, or None if no model waits for one, so that the tool should run.

    `arguments` maps parameters to values, and is not looked at if `call_id` is the model's.
    Raises NotServedError if the tool may neither run nor be served.
    """
    if not setting("RETAPE_SHIM_TOOLS"):
        return None
    names = [names] if isinstance(names, str) else list(names)
    call = {"names": names, "arguments": _plain(arguments, 0, set()), "id": call_id}
    try:
        with Link("tool call", by_framework=by_framework, **call) as link:
            reply = link.receive()
    except OSError as error:
        raise NotServedError(f"retape: {names[0]} did not run, as the replay has ended") from error
    if "refusal" in reply:
        raise NotServedError(f"retape: {reply['refusal']}")
    return Result(**reply["result"]) if "result" in reply else None


def _plain(value: Any, depth: int, seen: set[int]) -> Any:
    """An argument as the JSON that a model would have given for it."""
    if isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, (str, int, float)):
        return value
    if depth > _MAX_DEPTH or id(value) in seen:
        return None
    seen, kind = seen | {id(value)}, type(value)
    if hasattr(kind, "model_fields") and hasattr(kind, "model_dump"):
        aliases = {name: field.alias for name, field in kind.model_fields.items()}
        value = {aliases.get(name) or name: item for name, item in value}
    elif dataclasses.is_dataclass(kind) and not kind.__name__.endswith(("Context", "Runtime")):
        value = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(kind)}
    if isinstance(value, dict):
        return {str(key): _plain(item, depth + 1, seen) for key, item in list(value.items())}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_plain(item, depth + 1, seen) for item in list(value)]
    if kind.__module__.partition(".")[0] in ("datetime", "decimal", "pathlib", "uuid"):
        return str(value)
    return {"retape: opaque": True}


def parsed(arguments: Any) -> Mapping[str, Any]:
    """Arguments that a framework holds as JSON text, as a mapping, or as one bare value."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments) if arguments.lstrip()[:1] == "{" else arguments
        except ValueError:
            return {"": arguments}
    return arguments if isinstance(arguments, dict) else {"": arguments}
