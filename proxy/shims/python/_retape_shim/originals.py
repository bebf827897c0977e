"""Keeps the built-in clock functions that the shim replaced, and shows them to time-machine.

time-machine writes into the memory of those built-ins, and crashes on any other object. It looks
them up when its extension loads, and in some versions when a travel starts.
"""

from __future__ import annotations

import sys

from .imports import on_import

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from typing import Any

replaced: dict[tuple[Any, str], tuple[Any, Any]] = {}
"""The original and the replacement, by module or class and name."""
travels: list[Any] = []
"""time-machine's own list of open travels, during which it decides the time."""


def put(owner: Any, name: str, value: Any) -> None:
    """Sets an attribute of a module, or of a built-in class, which refuses `setattr`."""
    if not isinstance(owner, type):
        setattr(owner, name, value)
        return
    import gc

    gc.get_referents(vars(owner))[0][name] = value
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def show_to_time_machine() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    on_import("time_machine", _patch_time_machine, "its times may be wrong. Use --clock now.")


def _with_originals(function: Any) -> Any:
    def call(*args: Any) -> Any:
        ours = {at: pair for at, pair in replaced.items() if vars(at[0])[at[1]] is pair[1]}
        for (owner, name), (original, _) in ours.items():
            put(owner, name, original)
        try:
            return function(*args)
        finally:
            for (owner, name), (_, replacement) in ours.items():
                put(owner, name, replacement)

    return call


def _patch_time_machine(module: Any) -> None:
    global travels
    extension = sys.modules["_time_machine"]
    for name in {"patch", "unpatch", "patch_if_needed"} & vars(extension).keys():
        setattr(extension, name, _with_originals(getattr(extension, name)))
    names = vars(module)
    travels = names["traveller_stack" if "traveller_stack" in names else "coordinates_stack"]


class _ExtensionFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "_time_machine":
            return None
        import datetime  # noqa: F401  Or the extension would import it, and get the replacements.
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path, target)
        if spec and spec.loader:
            spec.loader.exec_module = _with_originals(spec.loader.exec_module)
        return spec


_finder = _ExtensionFinder()
