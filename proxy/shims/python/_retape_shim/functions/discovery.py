"""Finds each listed function as soon as it is defined, and tells the run what became of it.

A script calls its functions before its module has finished, and an imported module may too. So the
module's top-level lines are traced until its listed functions exist.
"""

from __future__ import annotations

import os
import sys

from .. import log
from ..imports import on_import, spec_after
from .hooks import Hook, NotHookable, resolve

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAIN = ("__main__", "__mp_main__")


class Discovery:
    def __init__(self, targets: list[str]) -> None:
        self._targets = targets
        self._modules = {target.partition(":")[0] for target in targets}
        self._hooks: dict[Any, Hook] = {}
        self._hooked: set[str] = set()

    def start(self, at_start_up: bool) -> None:
        sys.meta_path.insert(0, self)
        for name in (*self._modules, "__main__"):
            if sys.modules.get(name) and not (at_start_up and name == "__main__"):
                self._hook_all(vars(sys.modules[name]), finished=name != "__main__")
        if at_start_up:
            self._watch(_MAIN)
            on_import("multiprocessing.spawn", self._spawn, "a script's functions are not hooked.")

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for hook in self._hooks.values():
            hook.remove()

    def report(self) -> None:
        """Logs why each function that is not hooked is not."""
        in_script = self._listed_in(vars(sys.modules["__main__"]))
        for target in self._targets:
            module, _, path = target.partition(":")
            if target in self._hooked:
                continue
            loaded = sys.modules.get("__main__" if target in in_script else module)
            if loaded is None:
                if _exists(module):
                    log.write("function", target, "unused", "")
                continue
            try:
                resolve(vars(loaded), path)
                reason = "it was defined while a debugger or a coverage tool was tracing"
                log.write("function", target, "failed", reason)
            except NotHookable as error:
                # Any process has a `__main__`, and a script may end before it defines a function.
                log.write("function", target, "absent" if target in in_script else "failed", error)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._modules:
            return None
        return spec_after(self, self._execute, name, path, target)

    def _execute(self, loader: Any, module: Any) -> None:
        stop_watching = self._watch((module.__name__,))
        try:
            loader.exec_module(module)
        finally:
            stop_watching()
        if self in sys.meta_path:
            self._hook_all(vars(module), finished=True)

    def _spawn(self, module: Any) -> None:
        """A process that multiprocessing spawns runs its parent's script again."""
        prepare = module.prepare

        def watched_prepare(data: Any) -> None:
            stop_watching = self._watch(_MAIN)
            try:
                prepare(data)
            finally:
                stop_watching()

        module.prepare = watched_prepare

    def _watch(self, names: tuple[str, ...]) -> Callable[[], None]:
        """Traces the next module that runs under one of `names`. Returns a function that stops."""
        before, begun = sys.gettrace(), False
        if before and not hasattr(before, "retape_watches"):
            return lambda: None  # A debugger or a coverage tool keeps its place.

        def stop() -> None:
            if sys.gettrace() is on_call:
                sys.settrace(before)

        def on_call(frame: Any, event: str, _: Any) -> Any:
            nonlocal begun
            # Later frames of the same kind come from `exec`, which `dataclass` uses.
            if begun or frame.f_code.co_name != "<module>":
                return None
            begun = frame.f_globals.get("__name__") in names
            return on_line(frame, event, None) if begun else None

        def on_line(frame: Any, event: str, _: Any) -> Any:
            if self._hook_all(frame.f_globals, finished=False) or event == "return":
                frame.f_trace = None
                stop()
                return None
            return on_line

        vars(on_call)["retape_watches"] = True
        sys.settrace(on_call)
        return stop

    def _listed_in(self, namespace: dict[str, Any]) -> list[str]:
        names = {namespace.get("__name__")}
        if names & set(_MAIN):
            script = os.path.splitext(os.path.abspath(namespace.get("__file__") or ""))[0]
            names |= {"__main__", getattr(namespace.get("__spec__"), "name", None)}
            names |= {m for m in self._modules if script.endswith("/" + m.replace(".", "/"))}
        return [target for target in self._targets if target.partition(":")[0] in names]

    def _hook_all(self, namespace: dict[str, Any], finished: bool) -> bool:
        """Returns whether all of the module's listed functions are hooked."""
        complete = True
        for target in self._listed_in(namespace):
            try:
                found = resolve(namespace, target.partition(":")[2])
            except NotHookable as error:
                complete = False
                if finished:
                    log.write("function", target, "failed", error)
                continue
            if found.function not in self._hooks:
                self._hooks[found.function] = Hook(found.function)
            self._hooks[found.function].targets[target] = found
            if target not in self._hooked:
                self._hooked.add(target)
                log.write("function", target, "hooked", "")
        return complete


def _exists(module: str) -> bool:
    """Whether the module could be imported. Nothing is imported to find out."""
    path, parts = None, module.split(".")
    for end in range(1, len(parts) + 1):
        name = ".".join(parts[:end])
        if name in sys.modules:
            path = getattr(sys.modules[name], "__path__", [])
            continue
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        try:
            spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        except KeyError:  # A namespace package looks for its parent among the loaded modules.
            return True
        if spec is None:
            return False
        path = spec.submodule_search_locations or []
    return True
