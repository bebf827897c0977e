"""Rebuilds what a function returned from the text that the agent made of it.

The agent may spell the value with `str`, `json.dumps` or a pydantic dump, or read its fields. The
value is built so that as many of those as possible give the recorded text.
"""

from __future__ import annotations

import ast
import dataclasses
import json
import typing
from contextlib import suppress
from typing import Any

from .calls import Result

_MAKES_TEXT = {"dumps", "model_dump_json", "to_json", "read", "read_text", "text", "stdout"}


class RecordedToolError(Exception):
    """Stands for the exception that a tool raised in the recording, whose class is not known."""


class _Spelled:
    _text: str

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__


class _List(_Spelled, list):  # type: ignore[type-arg]
    pass


class _Object(_Spelled, dict):  # type: ignore[type-arg]
    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(name)

    def model_dump(self, **_: Any) -> dict[str, Any]:
        return dict(self)

    def model_dump_json(self, **_: Any) -> str:
        return self._text


class _JsonText(str):
    """Text that also gives its fields, for a function that may have returned either."""

    def __getitem__(self, key: Any) -> Any:
        return json.loads(self)[key] if isinstance(key, str) else str(self)[key]

    def get(self, key: str, default: Any = None) -> Any:
        return json.loads(self).get(key, default)


def returned(result: Result, function: Any) -> Any:
    """What `function` should return for `result`. Raises if the recorded call failed."""
    if result.failed and not isinstance(result.content, dict):
        raise RecordedToolError(result.text)
    text, annotation = result.text, _return_annotation(function)
    value = literal(text)
    if isinstance(value, str):
        return value
    if annotation is str:
        return text
    with suppress(Exception):  # The text may be the agent's own wording of an error.
        return _instance(annotation, value)
    if not isinstance(value, (dict, list)):
        return value
    if annotation is None and _MAKES_TEXT.intersection(function.__code__.co_names):
        with suppress(ValueError):
            return _JsonText(text) if isinstance(json.loads(text), dict) else text
    spelled = _Object(value) if isinstance(value, dict) else _List(value)
    spelled._text = text
    return spelled


def literal(text: str) -> Any:
    """The value that `text` spells in JSON or in Python, or else the text itself."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, (dict, list, str)) or json.dumps(value) == text:
            return value
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text[:1] in "{[(TFN" and repr(value := ast.literal_eval(text)) == text:
            return value
    return text


def _return_annotation(function: Any) -> Any:
    annotation = function.__annotations__.get("return")
    if isinstance(annotation, str):
        with suppress(Exception):
            return eval(annotation, function.__globals__)  # The agent's own source text.
    return annotation


def _instance(annotation: Any, value: Any) -> Any:
    """`value` as the model or dataclass that `annotation` names. Raises for any other."""
    for member in typing.get_args(annotation):
        with suppress(Exception):
            if isinstance(value, list) and typing.get_origin(annotation) is list:
                return [_instance(member, item) for item in value]
            if typing.get_origin(annotation) is not dict:
                return _instance(member, value)
    if dataclasses.is_dataclass(annotation) and isinstance(annotation, type):
        return annotation(**value)
    return annotation.model_validate_json(json.dumps(value))
