"""The tool calls that models asked for in a recording, and which of them a replay serves."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from retape.cassettes.dialects import is_turn
from retape.cassettes.dialects.text_tools import INTERPRETER
from retape.cassettes.settings import Tool
from retape.cassettes.traces.dialogue import read_parts
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.matching.tool_modes import ToolModes
from retape.replayer.tools import results


class RecordedCalls:
    def __init__(
        self,
        run: Run,
        modes: ToolModes,
        settings: Mapping[str, Tool],
        recorded_functions: Collection[str],
    ) -> None:
        """`recorded_functions` have exchanges of their own, from which they are served."""
        self._recorded_functions = recorded_functions
        self.run, self._modes = run, modes
        self.functions = {name: tool.function for name, tool in settings.items() if tool.function}
        self.by_exchange: dict[int, list[Step]] = defaultdict(list)
        """The local tool calls in each answer, by the answer's position in the cassette."""
        self.by_name: dict[str, list[Step]] = defaultdict(list)
        self._carriers: dict[int, Step] = {}
        self._children: dict[int, list[Step]] = defaultdict(list)
        self._unowned: dict[int, list[Step]] = defaultdict(list)
        """By model step, the calls that one of its tools made, where the trace cannot say which."""
        for step in run.steps:
            if step.within:
                self._children[step.within].append(step)
            if is_turn(step.kind, step.api):
                for parent in step.parents:
                    self._carriers.setdefault(parent, step)
            elif step.call_id is None and step.parents:
                self._unowned[step.parents[0]].append(step)
        for step in run.steps:
            is_hosted = step.status is not None and step.step not in self._carriers
            # A model call within a WebSocket is no exchange, so its tools cannot be served.
            is_asked_by_exchange = bool(step.parents) and step.parents[0] in run.exchanges
            if step.call_id is not None and is_asked_by_exchange and not is_hosted:
                self.by_exchange[run.exchanges[step.parents[0]]].append(step)
                self.by_name[step.tool].append(step)
        self._callers = {
            name for name, steps in self.by_name.items() if any(map(self._calls, steps))
        }

    def serves(self, name: str, step: Step | None = None) -> bool:
        """Whether a call is served. `step` is its recording, if it has one."""
        stated = self._modes.stated(name) or ("recorded" if name in self.functions else None)
        if (stated or self._modes.default) != "recorded":
            return False
        if name in self.functions and name in self._recorded_functions:
            return False
        if stated or name == INTERPRETER:  # A model's code may call any tool, HTTP or not.
            return True
        if step and not self._calls(step) and not self.unowned(step):
            return True
        return name not in self._callers

    @property
    def may_hide_tools(self) -> bool:
        """Whether tools are to be served, but the agent may have some that the trace cannot show.

        A result needs a second model call, and a tool that a request offers would be seen.
        """
        if self._recorded_functions or not self._modes.uses("recorded"):
            return False
        turns = [step for step in self.run.steps if is_turn(step.kind, step.api)]
        if len(turns) < 2 or any(map(self._offers_tools, turns)):
            return False
        return not self.by_name or any(map(results.are_unclaimed, turns[1:]))

    def is_named(self, name: str) -> bool:
        return self._modes.stated(name) == "recorded"

    def result(self, step: Step) -> results.Spelled | None:
        carrier = self._carriers.get(step.step)
        return results.recorded(self.run, step, carrier) if carrier else None

    def unowned(self, step: Step) -> list[Step]:
        """The calls that `step` or a tool beside it made."""
        return self._unowned.get(step.parents[0], [])

    def exchanges_within(self, step: Step) -> set[int]:
        """The positions of the exchanges that a call made, or may have made."""
        inside = [*self._children.get(step.step, ()), *self.unowned(step)]
        for child in inside:
            inside += self._children.get(child.step, ())
        return {self.run.exchanges[s.step] for s in inside if s.step in self.run.exchanges}

    def _offers_tools(self, turn: Step) -> bool:
        dialect = results.dialect_of(turn)
        return bool(dialect and read_parts(dialect.tools, self.run.args(turn)))

    def _calls(self, step: Step) -> bool:
        return any(c.tool not in self.functions for c in self._children.get(step.step, ()))
