"""Hooks a function by replacing its code, since the agent holds the function in unknown places."""

from __future__ import annotations

import gc
import inspect
import sys
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

from . import calls, patches, values

_PLACEHOLDER = "retape: the hook"
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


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
            codes = self.code, self.model.__code__
            awaited = any(code.co_flags & inspect.CO_COROUTINE for code in codes)
            return _ready(value) if awaited and (_is_async(self.code) or _in_loop()) else value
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


def _is_async(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_COROUTINE)


def _in_loop() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


def _hook_of(code: CodeType) -> _Hook | None:
    return next((value for value in code.co_consts if isinstance(value, _Hook)), None)


def original(code: CodeType) -> CodeType:
    hook = _hook_of(code)
    return hook.code if hook else code


def can_hook(code: CodeType) -> bool:
    return not code.co_flags & _GENERATOR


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
    """Code with the parameters, free variables and docstring of the original, that calls `hook`."""
    code = hook.code
    positional, keyword, rest, options = parameters(code)
    declared = [*positional, f"*{rest}" if rest else "*" * bool(keyword), *keyword]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    declared.append(options and f"**{options}")
    args = "".join(f"{name}, " for name in positional) + (rest and f"*{rest},")
    kwargs = "".join(f"{name!r}: {name}, " for name in keyword) + (options and f"**{options}")
    free = ", ".join(code.co_freevars)
    first = code.co_consts[0] if code.co_consts else None
    has_doc = isinstance(first, str) and code.co_flags & getattr(inspect, "CO_HAS_DOCSTRING", -1)
    doc = repr(first) if has_doc else "pass"
    define, wait = ("async def", "await") if _is_async(code) else ("def", "")
    source = (
        f"def outer({free}):\n"
        f" {define} stub({', '.join(filter(None, declared))}): {doc}; "
        f"return {wait} {_PLACEHOLDER!r}.call(lambda: [{free}], ({args}), {{{kwargs}}})"
    )
    stub = compile(source, code.co_filename, "exec", dont_inherit=True)
    for _ in ("outer", "stub"):
        stub = next(value for value in stub.co_consts if isinstance(value, CodeType))
    kept = ("co_name", "co_qualname", "co_firstlineno")
    return stub.replace(
        co_consts=tuple(hook if value == _PLACEHOLDER else value for value in stub.co_consts),
        **{field: getattr(code, field) for field in kept if hasattr(code, field)},
    )


def parameters(code: CodeType) -> tuple[list[str], list[str], str, str]:
    """The positional and the keyword-only names, then those after `*` and `**`, or else ""."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = next(names) if code.co_flags & inspect.CO_VARARGS else ""
    return positional, keyword, rest, next(names) if code.co_flags & inspect.CO_VARKEYWORDS else ""
