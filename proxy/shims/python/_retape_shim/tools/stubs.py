"""Hooks a function by replacing its code, since the agent holds the function in unknown places."""

from __future__ import annotations

import gc
import inspect
import sys
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

from .. import forwarding
from . import calls, patches, values


class _Hook:
    """What a stub calls. The signature and annotations of `model` describe the tool."""

    def __init__(self, code: CodeType, model: Any) -> None:
        self.code, self.model = code, model
        self.names: set[str] = set()

    def call(self, cells: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.names and calls.take(self.names, self._named(args, kwargs), None, False)
        if result:
            value = values.returned(result, self.model)
            # A plain wrapper around a coroutine function returns something to await.
            is_async = forwarding.is_async(self.code)
            awaited = is_async or (forwarding.is_async(self.model.__code__) and _in_loop())
            return _ready(value) if awaited else value
        closure = dict(zip(cells.__code__.co_freevars, cells.__closure__ or ()))  # noqa: B905
        own = tuple(closure[name] for name in self.code.co_freevars)
        original = FunctionType(self.code, sys._getframe(1).f_globals, None, None, own)
        return original(*args, **kwargs)

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        code = self.code if self.code.co_argcount else self.model.__code__
        names = code.co_varnames[: code.co_argcount]
        if code is not self.code and set(names[len(args) :]) - set(kwargs) and args:
            names = ()  # The decorator may add an argument, so positions say nothing.
        return {names[n] if n < len(names) else str(n): v for n, v in enumerate(args)} | kwargs


async def _ready(value: Any) -> Any:
    return value


def _in_loop() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


def _hook_of(code: CodeType) -> _Hook | None:
    return next((value for value in code.co_consts if isinstance(value, _Hook)), None)


def original(code: CodeType) -> CodeType:
    hook = _hook_of(code)
    return hook.code if hook else code


def can_hook(code: CodeType) -> bool:
    return not code.co_flags & forwarding.GENERATORS


def hook_function(function: Any, name: str, model: Any) -> None:
    if not (hook := _hook_of(function.__code__)):
        code = function.__code__
        hook = _Hook(code, _snapshot(model))
        function.__code__ = _stub(hook)
        patches.on_undo(lambda: setattr(function, "__code__", code))
        patches.on_undo(hook.names.clear)
    hook.names.add(name)


def hook_constant(parent: CodeType, index: int, name: str) -> None:
    """Hooks the closures that `parent` will make from its constant, even if it is running now."""
    code = parent.co_consts[index]
    if not (hook := _hook_of(code)):
        hook = _Hook(code, _bare_function(code, {}))
        stub = _stub(hook)
        _set_item(parent.co_consts, index, stub)

        def undo() -> None:
            _set_item(parent.co_consts, index, code)
            for made in gc.get_referrers(stub):
                if isinstance(made, FunctionType) and made.__code__ is stub:
                    made.__code__ = code

        patches.on_undo(undo)
        patches.on_undo(hook.names.clear)
    hook.names.add(name)


def _bare_function(code: CodeType, namespace: dict[str, Any]) -> Any:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, namespace, None, None, cells)


def _snapshot(function: Any) -> Any:
    """A function with the unhooked code and the annotations of `function`. It is never called."""
    copy = _bare_function(original(function.__code__), function.__globals__)
    with suppress(NameError):  # Python 3.14 evaluates annotations only now.
        copy.__annotations__ = function.__annotations__
    return copy


def _set_item(constants: tuple[Any, ...], index: int, value: Any) -> None:
    """Writes into a tuple. A running frame keeps its code, so a changed copy would not be seen."""
    import ctypes  # Few agents need it, and some builds of Python lack it.

    size = ctypes.sizeof(ctypes.c_void_p)
    slot = ctypes.c_void_p.from_address(id(constants) + tuple.__basicsize__ + index * size)
    if slot.value != id(constants[index]):
        raise RuntimeError("this Python stores tuples in an unknown way")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    slot.value = id(value)


def _stub(hook: _Hook) -> CodeType:
    """The stub keeps the docstring, which a closure takes from its code when it is made."""
    code = hook.code
    first = code.co_consts[0] if code.co_consts else None
    has_doc = isinstance(first, str) and code.co_flags & getattr(inspect, "CO_HAS_DOCSTRING", -1)
    return forwarding.stub(code, hook, first if has_doc else None)
