"""LlamaIndex, where each class of tool has its own `call` and `acall`."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from .. import calls, patches
from ..heap import Heap

MODULE = "llama_index.core.tools.types"

_HANDOFFS = "llama_index.core.agent.workflow.multi_agent_workflow"


def hook(heap: Heap) -> dict[str, bool]:
    base = sys.modules[MODULE].BaseTool
    kinds = base.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        for name, make in ("__call__", _call), ("call", _call), ("acall", _acall):
            if name in vars(kind):
                patches.wrap(kind, name, make)
    found = {}
    for tool in heap.instances(base):
        with suppress(AttributeError):  # Another thread may be building the tool.
            function = vars(tool).get("_real_fn")
            found[tool.metadata.name] = getattr(function, "__module__", None) != _HANDOFFS
    return found


def _call(original: Any) -> Any:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        served = _served(self, args, kwargs)
        return original(self, *args, **kwargs) if served is None else served

    return call


def _acall(original: Any) -> Any:
    async def acall(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        served = _served(self, args, kwargs)
        return await original(self, *args, **kwargs) if served is None else served

    return acall


def _served(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = tool.metadata.name or ""
    if not (result := calls.take(name, {str(n): value for n, value in enumerate(args)} | kwargs)):
        return None
    return sys.modules[MODULE].ToolOutput(
        content=result.text,
        tool_name=name,
        raw_input={"args": args, "kwargs": kwargs},
        raw_output=result.text,
        is_error=result.failed,
    )
