"""Rebuilds what a function returned from the text that the agent made of it.

The agent may spell the value with `str`, `json.dumps` or a pydantic dump, or read its fields. The
value is built so that as many of those as possible give the recorded text.
"""

from __future__ import annotations

import ast
import dataclasses
import json
import re
import typing
from contextlib import suppress
from typing import Any

from .calls import Result

_ERROR = re.compile("error|exception|fail|traceback", re.IGNORECASE)
_MAKES_TEXT = {"dumps", "model_dump_json", "to_json", "read", "read_text", "text", "stdout"}


class RecordedToolError(Exception):
    """Stands for the exception that a tool raised in the recording, whose class is not known."""


class _Recorded:
    _text: str
    _keys: set[str]
    """The strings in the function's code, among which are the keys of what it returns."""

    def __missing__(self, key: Any) -> Any:
        """The agent reads a field that the recorded text lacks, so the text was made from that
        field, or else from an exception."""
        if _ERROR.search(self._text[:80]):
            raise RecordedToolError(self._text)
        if key in self._keys:
            return self
        raise KeyError(key)


class _Spelled(_Recorded):
    def __str__(self) -> str:
        return self._text

    __repr__ = __str__


class _List(_Spelled, list):  # type: ignore[type-arg]
    def __getitem__(self, key: Any) -> Any:
        return self.__missing__(key) if isinstance(key, str) else list.__getitem__(self, key)


class _Object(_Spelled, dict):  # type: ignore[type-arg]
    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(name)

    def model_dump(self, **_: Any) -> dict[str, Any]:
        return dict(self)

    def model_dump_json(self, **_: Any) -> str:
        return self._text


class _Text(_Recorded, str):
    """Text that can be read like an object, for a function that may have returned either."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self._text[key]
        value = literal(self._text)
        return value[key] if isinstance(value, dict) and key in value else self.__missing__(key)

    def get(self, key: str, default: Any = None) -> Any:
        value = literal(self._text)
        return value.get(key, default) if isinstance(value, dict) else default

    def model_dump(self, **_: Any) -> str:
        return self._text

    model_dump_json = model_dump


def returned(result: Result, function: Any) -> Any:
    """What `function` should return for `result`. Raises if the recorded call failed."""
    if result.failed and not isinstance(result.content, dict):
        raise RecordedToolError(result.text)
    text, annotation = result.text, _return_annotation(function)
    value = literal(text)
    if isinstance(value, str) and value != text:
        return value
    if annotation is str:
        return text
    with suppress(Exception):  # The text may be the agent's own wording of an error.
        return _instance(annotation, value)
    if not isinstance(value, (dict, list, str)):
        return value
    code = function.__code__
    is_text = isinstance(value, str) or (annotation is None and _MAKES_TEXT & set(code.co_names))
    kind: Any = _Object if isinstance(value, dict) else _List
    rebuilt = _Text(text) if is_text else kind(value)
    constants = (c if isinstance(c, tuple) else (c,) for c in code.co_consts)
    rebuilt._keys = {key for group in constants for key in group if isinstance(key, str)}
    rebuilt._text = text
    return rebuilt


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
