"""DSPy, where every tool is a `Tool`."""

from __future__ import annotations

import sys
from typing import Any

from .. import calls, patches
from ..heap import Heap

MODULE = "dspy.adapters.types.tool"

_AGENTS = "dspy.predict."
"""The modules that define a tool for the final answer, such as ReAct's `submit`."""


def hook(heap: Heap) -> dict[str, bool]:
    kind = sys.modules[MODULE].Tool
    patches.wrap(kind, "__call__", _call)
    patches.wrap(kind, "acall", _acall)
    return {
        tool["name"]: not str(getattr(tool.get("func"), "__module__", "")).startswith(_AGENTS)
        for tool in map(vars, heap.instances(kind))
        if "name" in tool
    }


def _call(original: Any) -> Any:
    def call(self: Any, /, **kwargs: Any) -> Any:
        result = calls.take(self.name, kwargs)
        return result.text if result else original(self, **kwargs)

    return call


def _acall(original: Any) -> Any:
    async def acall(self: Any, /, **kwargs: Any) -> Any:
        result = calls.take(self.name, kwargs)
        return result.text if result else await original(self, **kwargs)

    return acall
