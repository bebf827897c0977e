"""Replaces a function's code, so that every reference to the function reaches the hook."""

from __future__ import annotations

import sys
from types import FunctionType, MethodType

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_VARARGS, _VARKEYWORDS, _COROUTINE, _GENERATORS = 0x4, 0x8, 0x80, 0x220
_HOOK = "the hook"
# Where decorators that return an object, such as a cache or a framework's tool, keep the function.
_INNER = ("__func__", "fget", "__wrapped__", "func", "coroutine", "fn", "function")
_MAX_DECORATORS = 20


class NotHookable(Exception):
    """The message says why, as a clause."""


class Found:
    def __init__(self, function: Any, receiver: Any) -> None:
        self.function = function
        self.receiver = receiver
        """For a method, the class or the instance through which the settings name it."""

    def covers(self, args: tuple[Any, ...]) -> bool:
        """Whether the call is on the named class or instance. Others may share the method."""
        if self.receiver is None or not args or args[0] is self.receiver:
            return True
        of_class = args[0] if isinstance(args[0], type) else type(args[0])
        return any(base is self.receiver for base in of_class.__mro__)


def resolve(namespace: dict[str, Any], path: str) -> Found:
    first, *rest = path.split(".")
    owner, value = None, namespace.get(first)
    for name in rest:
        owner = value
        if isinstance(owner, type):
            value = next((vars(c)[name] for c in owner.__mro__ if name in vars(c)), None)
        else:
            value = _attribute(owner, name)
    if value is None or _attribute(value, "__name__") == "_overload_dummy":
        raise NotHookable(f"its module has no {path}")
    receiver: Any
    receiver = owner if isinstance(owner, type) and not isinstance(value, staticmethod) else None
    if isinstance(value, MethodType):
        receiver = value.__self__
    functions = []
    for _ in range(_MAX_DECORATORS):
        if isinstance(value, FunctionType):
            functions.append(value)
        inner = (_attribute(value, name) for name in _INNER)
        value = None if isinstance(value, type) else next(filter(callable, inner), None)
    if not functions:
        raise NotHookable("it is not a function written in Python")
    # A plain wrapper may or may not await an async function, so only the latter's result is known.
    return Found(next((f for f in functions if _is_async(f.__code__)), functions[0]), receiver)


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name, None)
    except Exception:  # A property or a proxy object of the agent's may raise anything.
        return None


def _is_async(code: CodeType) -> bool:
    return bool(code.co_flags & _COROUTINE)


class Hook:
    def __init__(self, function: Any) -> None:
        self.targets: dict[str, Found] = {}
        self._function, self._code = function, function.__code__
        self._original = FunctionType(
            self._code, function.__globals__, function.__name__, None, function.__closure__
        )
        self._replacement = _forwarding_code(self._code, self)
        _set_code(function, self._replacement)

    def remove(self) -> None:
        self.targets = {}
        if self._function.__code__ is self._replacement:
            _set_code(self._function, self._code)

    def call(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        for target, found in list(self.targets.items()):
            if found.covers(args):
                from .calls import Call

                call = Call(target, found, self._original, args, options)
                return call.make_async() if _is_async(self._code) else call.make()
        return self._original(*args, **options)


def _set_code(function: Any, code: CodeType) -> None:
    if not (function.__code__.co_flags ^ code.co_flags) & _GENERATORS:
        function.__code__ = code
        return
    import warnings

    with warnings.catch_warnings():  # Python warns when a generator becomes a plain function.
        warnings.simplefilter("ignore", DeprecationWarning)
        function.__code__ = code


def _forwarding_code(code: CodeType, hook: Hook) -> CodeType:
    """Code with the parameters, closure, name and place of `code`, which calls the hook."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    named = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & _VARARGS else []
    others = [f"**{next(names)}"] if code.co_flags & _VARKEYWORDS else []
    parameters = [*positional, *(rest or ["*"] * bool(named)), *named, *others]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    args = "".join(f"{name}, " for name in positional + rest)
    options = ", ".join([f"{name!r}: {name}" for name in named] + others)
    define, wait = ("async def", "await") if _is_async(code) else ("def", "")
    free = ", ".join(code.co_freevars)
    source = (
        f"def outer({free}):\n"
        f" {define} _retape_forward({', '.join(parameters)}): {f'nonlocal {free};' if free else ''}"
        f" return {wait} {_HOOK!r}.call(({args}), {{{options}}})\n"
        " return _retape_forward"
    )
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    new: CodeType = namespace["outer"](*code.co_freevars).__code__
    if sys.version_info >= (3, 11):  # noqa: UP036  The agent may run any Python.
        new = new.replace(co_qualname=code.co_qualname)
    return new.replace(
        co_consts=tuple(hook if constant == _HOOK else constant for constant in new.co_consts),
        co_name=code.co_name,
        co_filename=code.co_filename,
        co_firstlineno=code.co_firstlineno,
    )
