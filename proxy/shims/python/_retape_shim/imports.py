"""Patches a module when the agent imports it, so that the shim itself imports no library."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MARK = "_retape_patches"
_patches: dict[str, dict[Callable[[Any], None], str]] = {}


def on_import(name: str, patch: Callable[[Any], None], consequence: str) -> None:
    """Calls `patch(module)` once for the module `name`: now if it is loaded, or else on import.

    `consequence` ends the warning that is printed if the module lacks what `patch` expects.
    """
    _patches.setdefault(name, {})[patch] = consequence
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    if sys.modules.get(name):
        _apply(name, sys.modules[name])


def _apply(name: str, module: Any) -> None:
    # The mark is kept on the module, because a process may hold two copies of the shim. The mark
    # includes the module's spec, which a reload replaces along with the patched classes.
    spec, applied = vars(module).get(_MARK, (False, ()))
    if spec is not module.__spec__:
        applied = set()
        setattr(module, _MARK, (module.__spec__, applied))
    for patch, consequence in _patches[name].items():
        key = patch.__module__.rpartition(".")[2], patch.__qualname__
        if key in applied:
            continue
        applied.add(key)
        try:
            patch(module)
        except (AttributeError, KeyError) as error:
            unknown = f"this version of {name} is unknown to the shim ({error})"
            print(f"retape: {unknown}, so {consequence}", file=sys.stderr)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return spec_after(self, _execute, name, path, target) if name in _patches else None


def _execute(loader: Any, module: Any) -> None:
    loader.exec_module(module)
    _apply(module.__spec__.name, module)


def spec_after(
    own: Any, execute: Callable[[Any, Any], None], name: str, path: Any, target: Any
) -> Any:
    """The spec from the finders after `own`. Its module is run by `execute(loader, module)`."""
    for finder in sys.meta_path[sys.meta_path.index(own) + 1 :]:
        spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
        if spec:
            spec.loader = spec.loader and _Loader(spec.loader, execute)
            return spec
    return None


class _Loader:
    def __init__(self, loader: Any, execute: Callable[[Any, Any], None]) -> None:
        self._loader, self._execute = loader, execute

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._execute(self._loader, module)


_finder = _Finder()
