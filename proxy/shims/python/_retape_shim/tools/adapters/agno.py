"""Agno, where a `FunctionCall` runs every tool."""

from __future__ import annotations

import sys
from typing import Any

from .. import calls, patches
from ..heap import Heap

MODULE = "agno.tools.function"


def hook(heap: Heap) -> dict[str, bool]:
    module = sys.modules[MODULE]
    patches.wrap(module.FunctionCall, "execute", _execute)
    patches.wrap(module.FunctionCall, "aexecute", _aexecute)
    tools = map(vars, heap.instances(module.Function))
    # The agent's own code runs an external tool, so no wrapper here covers it.
    return {t["name"]: True for t in tools if "name" in t and not t.get("external_execution")}


def _execute(original: Any) -> Any:
    def execute(self: Any) -> Any:
        return _served(self) or original(self)

    return execute


def _aexecute(original: Any) -> Any:
    async def aexecute(self: Any) -> Any:
        return _served(self) or await original(self)

    return aexecute


def _served(call: Any) -> Any:
    if not (result := calls.take(call.function.name, call.arguments or {}, call.call_id)):
        return None
    outcome = sys.modules[MODULE].FunctionExecutionResult
    if result.failed:
        call.error = result.text
        return outcome(status="failure", error=result.text)
    call.result = result.text
    return outcome(status="success", result=result.text)
