"""smolagents' ToolCallingAgent. A CodeAgent's tools cannot be served from its requests, which hold
only what the model's code printed."""

from __future__ import annotations

import sys
from typing import Any

from .. import calls, patches
from ..heap import Heap

MODULE = "smolagents.agents"


def hook(heap: Heap) -> dict[str, bool]:
    agents = sys.modules[MODULE]
    patches.wrap(agents.ToolCallingAgent, "execute_tool_call", _execute_tool_call)
    found = {}
    for agent in map(vars, heap.instances(agents.ToolCallingAgent)):
        for name in [*agent.get("tools", ()), *agent.get("managed_agents", ())]:
            found[name] = name != "final_answer"
    if heap.instances(agents.CodeAgent):  # Its code is traced under this name, and is not hooked.
        found.pop("python_interpreter", None)
    return found


def _execute_tool_call(original: Any) -> Any:
    def execute_tool_call(self: Any, tool_name: str, arguments: Any) -> Any:
        if not (result := calls.take(tool_name, calls.parsed(arguments))):
            return original(self, tool_name, arguments)
        if result.failed:
            raise sys.modules[MODULE].AgentToolExecutionError(result.text, self.logger)
        return result.text

    return execute_tool_call
