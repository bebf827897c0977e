"""Replaces a function's code, so that every reference to the function reaches the hook."""

from __future__ import annotations

from types import FunctionType, MethodType

from .. import forwarding

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

# Where decorators that return an object, such as a cache or a framework's tool, keep the function.
_INNER = ("__func__", "fget", "__wrapped__", "func", "coroutine", "fn", "function", "entrypoint")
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
    return Found(
        next((f for f in functions if forwarding.is_async(f.__code__)), functions[0]), receiver
    )


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name, None)
    except Exception:  # A property or a proxy object of the agent's may raise anything.
        return None


class Hook:
    def __init__(self, function: Any) -> None:
        self.targets: dict[str, Found] = {}
        self._function, self._code = function, function.__code__
        self._original = FunctionType(
            self._code, function.__globals__, function.__name__, None, function.__closure__
        )
        self._replacement = forwarding.stub(self._code, self)
        _set_code(function, self._replacement)

    def remove(self) -> None:
        self.targets = {}
        if self._function.__code__ is self._replacement:
            _set_code(self._function, self._code)

    def call(self, _cells: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        for target, found in list(self.targets.items()):
            if found.covers(args):
                from .calls import Call

                call = Call(target, found, self._original, args, options)
                return call.make_async() if forwarding.is_async(self._code) else call.make()
        return self._original(*args, **options)


def _set_code(function: Any, code: CodeType) -> None:
    if not (function.__code__.co_flags ^ code.co_flags) & forwarding.GENERATORS:
        function.__code__ = code
        return
    import warnings

    with warnings.catch_warnings():  # Python warns when a generator becomes a plain function.
        warnings.simplefilter("ignore", DeprecationWarning)
        function.__code__ = code
