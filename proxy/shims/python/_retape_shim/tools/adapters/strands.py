"""Strands Agents, where each class of tool has its own `stream`."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from .. import calls, patches
from ..heap import Heap

MODULE = "strands.types._events"

_NOT_SERVED = ("StructuredOutputTool", "_AgentAsTool", "_SubagentTool")


def hook(heap: Heap) -> dict[str, bool]:
    base = sys.modules["strands.types.tools"].AgentTool
    kinds = base.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        if "stream" in vars(kind) and kind.__name__ not in _NOT_SERVED:
            patches.wrap(kind, "stream", _stream)
    found = {}
    for tool in heap.instances(base):
        with suppress(AttributeError):  # Another thread may be building the tool.
            found[tool.tool_name] = type(tool).__name__ not in _NOT_SERVED
    return found


def _stream(original: Any) -> Any:
    def stream(self: Any, tool_use: Any, *args: Any, **kwargs: Any) -> Any:
        call_id = tool_use.get("toolUseId")
        result = calls.take(self.tool_name, calls.parsed(tool_use.get("input", {})), call_id)
        return _events(result, call_id) if result else original(self, tool_use, *args, **kwargs)

    return stream


async def _events(result: calls.Result, call_id: str) -> Any:
    status = "error" if result.failed else "success"
    tool_result = {"toolUseId": call_id, "status": status, "content": _blocks(result)}
    yield sys.modules[MODULE].ToolResultEvent(tool_result)


def _blocks(result: calls.Result) -> list[dict[str, Any]]:
    """The result's text and JSON blocks, where the request kept them apart, or else its text."""
    content = result.content
    if isinstance(content, list) and all(isinstance(block, dict) for block in content):
        blocks = [{key: b[key] for key in ("text", "json") if key in b} for b in content]
        if all(blocks):
            return blocks
    return [{"text": result.text}]
