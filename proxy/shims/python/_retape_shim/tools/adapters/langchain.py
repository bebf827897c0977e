"""LangChain and LangGraph, whose tools all run through `BaseTool.run` or `BaseTool.arun`."""

from __future__ import annotations

import sys
from typing import Any

from .. import calls, patches, stubs, values
from ..heap import Heap

MODULE = "langchain_core.tools.base"


def hook(heap: Heap) -> dict[str, bool]:
    base = sys.modules[MODULE].BaseTool
    patches.wrap(base, "run", _run)
    patches.wrap(base, "arun", _arun)
    structured = sys.modules.get("langchain.agents.structured_output")
    outputs = heap.instances(structured.OutputToolBinding) if structured else []
    tools = {vars(tool).get("name", ""): not _hands_off(tool) for tool in heap.instances(base)}
    return tools | {output.tool.name: False for output in outputs}


def _hands_off(tool: Any) -> bool:
    fields = vars(tool)
    code = getattr(fields.get("func") or fields.get("coroutine"), "__code__", None)
    if code and fields["name"].startswith(("transfer_", "handoff_")):
        return "Command" in stubs.original(code).co_names
    return "__handoff_destination" in (fields.get("metadata") or ())


def _run(original: Any) -> Any:
    def run(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        served = _served(self, tool_input, kwargs.get("tool_call_id"))
        return served[0] if served else original(self, tool_input, *args, **kwargs)

    return run


def _arun(original: Any) -> Any:
    async def arun(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        served = _served(self, tool_input, kwargs.get("tool_call_id"))
        return served[0] if served else await original(self, tool_input, *args, **kwargs)

    return arun


def _served(tool: Any, arguments: Any, call_id: str | None) -> list[Any]:
    """The tool's output in a list, or an empty list if the tool should run."""
    if not (result := calls.take(tool.name, calls.parsed(arguments), call_id, call_id is not None)):
        return []
    if call_id is None:  # The agent's own loop builds the message.
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
        return [values.returned(result, function)]
    message = sys.modules["langchain_core.messages.tool"].ToolMessage
    content = result.content if isinstance(result.content, list) else result.text
    status = "error" if result.failed else "success"
    return [message(content, tool_call_id=call_id, name=tool.name, status=status)]
