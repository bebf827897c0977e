"""pydantic-ai. Tools are served at the innermost toolset, so that approval and renaming work."""

from __future__ import annotations

import sys
from typing import Any

from .. import calls, patches
from ..heap import Heap

MODULE = "pydantic_ai.toolsets.function"

_RETRY = "\n\nFix the errors and try again."


def hook(heap: Heap) -> dict[str, bool]:
    toolsets = sys.modules["pydantic_ai.toolsets"]
    outer = (toolsets.WrapperToolset, toolsets.CombinedToolset)
    kinds = toolsets.AbstractToolset.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        passes_on = issubclass(kind, outer) or kind.__name__ in ("DynamicToolset", "OutputToolset")
        if "call_tool" in vars(kind) and not passes_on:
            patches.wrap(kind, "call_tool", _call_tool)
    # A run lists its tools before each request, under the names that the model sees.
    tools = heap.instances(sys.modules["pydantic_ai.toolsets.abstract"].ToolsetTool)
    definitions = [tool.tool_def for tool in tools]
    return {d.name: d.kind != "output" for d in definitions if d.kind != "external"}


def _call_tool(original: Any) -> Any:
    async def call_tool(self: Any, name: str, tool_args: Any, ctx: Any, tool: Any) -> Any:
        if not (result := calls.take(name, tool_args, ctx.tool_call_id)):
            return await original(self, name, tool_args, ctx, tool)
        if result.failed or result.text.endswith(_RETRY):
            retry = sys.modules["pydantic_ai.exceptions"].ModelRetry
            raise retry(result.text.removesuffix(_RETRY))
        return result.content if isinstance(result.content, dict) else result.text

    return call_tool
