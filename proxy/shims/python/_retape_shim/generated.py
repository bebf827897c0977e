"""Tells the run which ids and temporary names the agent generates. Their values are not changed."""

from __future__ import annotations

import sys

from . import log
from .imports import on_import
from .settings import setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# These packages draw numbers and ids for retape itself, when it shares the agent's process.
OWN_PACKAGES = ("retape", "mitmproxy")
_GENERATORS = ("uuid4", "uuid7")


def install() -> None:
    consequence = "the ids that it generates count as changes"
    on_import("uuid", _patch_uuid, consequence)
    on_import("uuid_utils", _patch_uuid_utils, consequence)
    on_import("uuid_utils.compat", _patch_uuid_utils, consequence)
    on_import("tempfile", _patch_tempfile, consequence)


def calling_package() -> str:
    """The top-level package of the nearest caller outside the shim and the modules it patches."""
    frame: Any = sys._getframe(1)
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name not in ("random", "uuid", "uuid_utils.compat") and "_retape_shim." not in name:
            return name.partition(".")[0]
        frame = frame.f_back
    return ""


def _logged(generate: Callable[..., Any]) -> Callable[..., Any]:
    def logged(*args: Any, **kwargs: Any) -> Any:
        value = generate(*args, **kwargs)
        if setting("RETAPE_SHIM_SEED") and calling_package() not in OWN_PACKAGES:
            log.write("generated", value)
        return value

    return logged


def _log_in_place(module: Any, name: str) -> None:
    """Replaces the function's code, which also reaches those who imported the function earlier."""
    function = getattr(module, name)
    original = type(function)(function.__code__, function.__globals__, name, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    function.__globals__[f"_retape_{name}"] = _logged(original)
    source = f"def {name}(*args, **kwargs): return _retape_{name}(*args, **kwargs)"
    scope: dict[str, Any] = {}
    exec(source, scope)
    function.__code__ = scope[name].__code__
    function.__wrapped__ = original  # Libraries choose their arguments by `inspect.signature`.


def _patch_uuid(module: Any) -> None:
    for name in _GENERATORS:
        function = getattr(module, name, None)
        # A test may have put a mock there.
        if getattr(function, "__globals__", None) is vars(module):
            _log_in_place(module, name)


def _patch_uuid_utils(module: Any) -> None:
    for name in _GENERATORS:
        function = getattr(module, name)
        if hasattr(function, "__code__"):
            _log_in_place(module, name)
        else:
            setattr(module, name, _Builtin(module.__name__, name, function))


class _Builtin:
    """Stands for a compiled function: it does not bind as a method, and it pickles by name."""

    def __init__(self, module: str, name: str, function: Callable[..., Any]) -> None:
        self.__module__, self.__name__, self.__wrapped__ = module, name, function
        self._call = _logged(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


def _patch_tempfile(module: Any) -> None:
    names = module._RandomNameSequence
    names.__next__ = _logged(names.__next__)
