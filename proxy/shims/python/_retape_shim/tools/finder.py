"""Hooks the tools that a replay names, and searches the agent's objects as rarely as it can."""

from __future__ import annotations

import gc
import sys
from collections.abc import Mapping
from typing import Any

from . import plain_functions
from .adapters import ADAPTERS
from .heap import Heap


class Finder:
    def __init__(self) -> None:
        self._found: dict[str, str] = {}
        self._modules = 0
        self._froze = False

    def hook(self, tools: Mapping[str, Any], now: list[str]) -> dict[str, str]:
        """Hooks all of `tools` that exist. Says how each is hooked, if it is.

        `tools` gives each tool's argument `keys` and its `function` in the settings. `now` names
        those that a model is about to ask for.
        """
        is_new = not self._found.keys() >= set(now)
        if self._froze and (is_new or len(sys.modules) != self._modules):
            self.search(tools, now)  # Sees only the objects made since the last whole search.
        if not self._found.keys() >= set(now):
            gc.unfreeze()
            self.search(tools, now)
            gc.freeze()
            self._froze = True
        return self._found

    def close(self) -> None:
        if self._froze:
            gc.unfreeze()

    def search(self, tools: Mapping[str, Any], now: list[str]) -> None:
        heap = Heap()
        unnamed = {name: tool for name, tool in tools.items() if not tool["function"]}
        found = dict.fromkeys(plain_functions.hook(unnamed, heap), "function")
        for name in now:
            if (path := tools[name]["function"]) and plain_functions.hook_named(name, path):
                found[name] = "function"
        for adapter in ADAPTERS:
            if adapter.MODULE in sys.modules:
                for name, served in adapter.hook(heap).items():
                    if name in tools and (served or found.get(name) != "framework"):
                        found[name] = "framework" if served else "exempt"
        self._found |= {n: how for n, how in found.items() if self._found.get(n) != "framework"}
        self._modules = len(sys.modules)
