"""openai-agents, where each `FunctionTool` holds its own `on_invoke_tool`."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .. import calls, patches
from ..heap import Heap

MODULE = "agents.handoffs"


def hook(heap: Heap) -> dict[str, bool]:
    tools = sys.modules["agents.tool"]
    handoff = sys.modules[MODULE].Handoff
    # Later releases have one function that runs every tool, which also covers tools made later.
    runner = "_invoke_function_tool_with_metadata"
    if hasattr(tools, runner):
        original = getattr(tools, runner)
        for name, module in list(sys.modules.items()):
            if name.startswith("agents.") and vars(module).get(runner) is original:
                patches.wrap(module, runner, _invoke)
    else:
        patches.wrap(tools.FunctionTool, "__init__", _init)
        for tool in heap.instances(tools.FunctionTool):
            _hook_tool(tool)
    agents = heap.instances(sys.modules["agents.agent"].Agent)
    found = {handoff.default_tool_name(agent): False for agent in agents}
    found |= {each.tool_name: False for each in heap.instances(handoff)}
    for tool in heap.instances(tools.FunctionTool):
        found[tool.name] = found.get(tool.name) or not getattr(tool, "_is_agent_tool", False)
    return found


def _take(tool: Any, context: Any, arguments: str) -> calls.Result | None:
    return calls.take(tool.name, calls.parsed(arguments), getattr(context, "tool_call_id", None))


def _output(result: calls.Result) -> Any:
    """Text, or the SDK's own form of a list of text, image and file parts."""
    if not isinstance(result.content, list):
        return result.text
    return [part | {"type": part["type"].removeprefix("input_")} for part in result.content]


def _invoke(original: Any) -> Any:
    async def invoke(*, function_tool: Any, context: Any, arguments: str) -> Any:
        if result := _take(function_tool, context, arguments):
            return sys.modules["agents.tool"]._FunctionToolInvocationResult(_output(result))
        return await original(function_tool=function_tool, context=context, arguments=arguments)

    return invoke


def _init(original: Any) -> Any:
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _hook_tool(self)

    return init


def _hook_tool(tool: Any) -> None:
    original = tool.on_invoke_tool

    @functools.wraps(original)
    async def on_invoke_tool(context: Any, arguments: str) -> Any:
        result = _take(tool, context, arguments)
        return _output(result) if result else await original(context, arguments)

    if not hasattr(original, "_retape"):
        vars(on_invoke_tool)["_retape"] = True
        tool.on_invoke_tool = on_invoke_tool
        patches.on_undo(lambda: setattr(tool, "on_invoke_tool", original))
