"""Finds the functions that a loop written by hand may call for a tool, and hooks them all.

A candidate is the agent's own code. It bears the tool's name, or a dictionary holds it under that
name. Hooking one too many does no harm, since it is served only the arguments that a model gave.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

from .. import forwarding
from . import stubs
from .heap import Heap

_SHIM = os.path.dirname(os.path.dirname(__file__))
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, "<frozen", _SHIM)
_WHOLE_ARGUMENTS = {"a", "args", "arguments", "data", "input", "inputs", "params", "payload"}
_MAX_WRAPPERS = 20


def hook(tools: Mapping[str, Any], heap: Heap) -> set[str]:
    """Returns the names for which a function was hooked that takes the model's arguments."""
    found = set()
    functions = heap.instances(FunctionType)
    candidates = [(f.__name__, f, False) for f in functions if f.__name__ in tools]
    for table in heap.instances(dict):
        for name in tools:
            if dict.__contains__(table, name):
                listed = not dict.__contains__(table, "__doc__")  # Not a module or a class.
                candidates.append((name, dict.get(table, name), listed))
    for name, candidate, listed in candidates:
        layers = _layers(candidate)
        if layers and _is_own(layers[-1].__code__.co_filename):
            keys = tools[name]["keys"]
            fits = _fits(layers[-1].__code__, keys, layers[-1])
            if (fits or listed) and _hook_layers(layers, name) and fits:
                found.add(name)
    for parent, index, code in _inner_code(functions):
        name = code.co_name
        if name in tools and stubs.can_hook(code) and _fits(code, tools[name]["keys"], None):
            stubs.hook_constant(parent, index, name)
            found.add(name)
    return found


def hook_named(name: str, path: str) -> bool:
    """Hooks the function that the settings give as `module:name`."""
    module, _, attributes = path.partition(":")
    main = sys.modules["__main__"]
    script = os.path.splitext(os.path.basename(getattr(main, "__file__", None) or ""))[0]
    is_main = module in (script, getattr(main.__spec__, "name", None))
    homes = [main] * is_main + ([sys.modules[module]] if module in sys.modules else [])
    try:
        homes = homes or [importlib.import_module(module)]
        targets = [functools.reduce(getattr, attributes.split("."), home) for home in homes]
    except (ImportError, AttributeError):
        return False
    return all(_hook_layers(_layers(target), name) for target in targets)


def _hook_layers(layers: list[Any], name: str) -> bool:
    hookable = [layer for layer in layers if stubs.can_hook(layer.__code__)]
    if hookable != layers:
        return False
    for layer in layers:
        stubs.hook_function(layer, name, layers[-1])
    return bool(layers)


def _layers(value: Any) -> list[Any]:
    """The Python functions that a call of `value` goes through: its decorators, then itself."""
    layers = []
    for _ in range(_MAX_WRAPPERS):
        kind = type(value)
        if kind is FunctionType:
            layers.append(value)
            value = vars(value).get("__wrapped__")
        elif kind in (MethodType, staticmethod, classmethod):
            value = value.__func__
        elif kind is functools.partial:
            value = value.func
        elif callable(value) and not issubclass(kind, type):
            wrapped = inspect.getattr_static(value, "__wrapped__", None)
            value = wrapped or inspect.getattr_static(kind, "__call__", None)
        else:
            break
    return layers


@functools.cache
def _is_own(filename: str) -> bool:
    installed = "site-packages" in filename or "dist-packages" in filename
    return not (installed or filename.startswith(_LIBRARIES))


def _fits(code: CodeType, keys: list[str], function: Any) -> bool:
    """Whether the code takes the model's arguments, one by one or as a single object."""
    positional, keyword, _, options = forwarding.parameters(stubs.original(code))
    names = [name for name in positional + keyword if name not in ("self", "cls")]
    if options or set(keys) <= set(names) or _WHOLE_ARGUMENTS.intersection(names):
        return True
    if code.co_name == "<lambda>":
        return len(names) == 1
    for annotation in function.__annotations__.values() if function else ():
        kind = function.__globals__.get(annotation) if isinstance(annotation, str) else annotation
        fields = getattr(kind, "model_fields", None) or getattr(kind, "__annotations__", ())
        if annotation is not function.__annotations__.get("return") and set(keys) <= set(fields):
            return True
    return False


def _inner_code(functions: list[Any]) -> Iterator[tuple[CodeType, int, CodeType]]:
    """Each piece of the agent's code that lies inside a function, with its parent and position."""
    pending = [f.__code__ for f in functions if _is_own(f.__code__.co_filename)]
    seen = set()
    while pending:
        parent = stubs.original(pending.pop())
        if id(parent) not in seen:
            seen.add(id(parent))
            for index, value in enumerate(parent.co_consts):
                if isinstance(value, CodeType):
                    pending.append(value)
                    if value.co_flags & inspect.CO_OPTIMIZED:  # Not the body of a class.
                        yield parent, index, value
