"""Places the calls of listed functions among the other steps of a run."""

from collections import deque
from collections.abc import Sequence

from retape.cassettes.kinds import function
from retape.cassettes.model import Exchange
from retape.cassettes.traces.nodes import Node


class FunctionSteps:
    """Is given the steps in start order."""

    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._enclosing = function.enclosing_calls(exchanges)
        self._asked: dict[str, deque[Node]] = {}

    def expect(self, tools: list[Node]) -> None:
        """Notes the tools that a model has asked for."""
        for tool in tools:
            self._asked.setdefault(tool.tool, deque()).append(tool)

    def carries_out_a_tool(self, call: Node) -> bool:
        """Whether a model asked for the call, so that the tool's step stands for it.

        A miss keeps a step of its own, which shows the arguments that differ.
        """
        waiting = self._asked.get(call.tool)
        while waiting:
            if waiting.popleft().answered_by is None:
                return call.source != "miss"
        return False

    def adopt(self, calls: list[Node]) -> None:
        """Makes each call that a function made a child of that function's step."""
        by_index = {call.index: call for call in calls}
        for inner, outer in self._enclosing.items():
            if inner in by_index and outer in by_index and not by_index[inner].parents:
                by_index[inner].parents, by_index[inner].within = [by_index[outer]], by_index[outer]
