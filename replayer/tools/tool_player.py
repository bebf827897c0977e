"""Serves the tools that run inside the agent, for one replay.

A call is open from the answer that asks for it until a request carries its result. The agent's hook
gets a result only for an open call. No answer opens a call unless the tool is known to be hooked.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import attrs

from retape.cassettes import jsons
from retape.cassettes.dialects.base import Dialect
from retape.cassettes.model import Json, Request
from retape.cassettes.traces.steps import Run, Source, Step
from retape.replayer.report import Finding
from retape.replayer.shim_socket import Handler, Message, ShimConnection
from retape.replayer.tools import arguments, respelling, results
from retape.replayer.tools.agents import AgentProcesses
from retape.replayer.tools.problems import NO_SHIM, NO_SHIM_FIX, UNREAD_FORM, NotServed, Reason
from retape.replayer.tools.recorded_calls import RecordedCalls
from retape.replayer.tools.results import Spelled

_SHOWN_CHARACTERS = 200
_OTHER_LANGUAGES = {
    "bun",
    "cargo",
    "deno",
    "dotnet",
    "go",
    "java",
    "node",
    "npm",
    "npx",
    "pnpm",
    "yarn",
    "ruby",
    "tsx",
}


@attrs.define(eq=False)
class _Call:
    exchange: int
    """The position in this run of the answer that asked for the call."""
    name: str
    id: str
    args: Json
    recording: Step | None
    result: Spelled | None
    hook: str = ""
    taken: bool = False
    by_framework: bool = False
    problem: NotServed | None = None
    beside: Sequence["_Call"] = ()
    """The served calls of the same answer."""


class ToolPlayer:
    """The caller of each public method holds `lock`."""

    def __init__(
        self,
        recorded: Callable[[], RecordedCalls],
        fit: Callable[[Json], Json],
        skip: Callable[[int], object],
        lock: threading.Condition,
        has_shim: bool,
    ) -> None:
        """`fit` puts this run's folders and generated values into a recorded value. `skip` is told
        the position of each recorded exchange that a served tool does not make."""
        self._skip = skip
        self._load, self._fit, self._lock, self._has_shim = recorded, fit, lock, has_shim
        self._agents = AgentProcesses()
        self._calls: list[_Call] = []
        self._open: list[_Call] = []
        self._running: list[tuple[str, Json]] = []
        """The name and arguments of each call that runs, though other calls of its tool do not."""
        self._by_id: dict[str, list[_Call]] = {}
        self._withheld: set[int] = set()
        self._uses: Counter[int] = Counter()
        self._dialects: dict[str, Dialect] = {}
        self._items: dict[int, tuple[Json, Json]] = {}
        """By `id()`, each conversation item that was seen, and its form for matching."""
        self._notes: list[str] = []
        self.skipped: set[int] = set()
        """The positions of the recorded exchanges that served tools would have made."""

    @cached_property
    def _recorded(self) -> RecordedCalls:
        return self._load()

    @cached_property
    def _wanted(self) -> Message:
        """What the shim needs to find each served tool. One search then finds them all."""
        return {
            name: self._description(name, steps[-1].args)
            for name, steps in self._recorded.by_name.items()
            if any(self._recorded.serves(name, step) for step in steps)
        }

    @property
    def handlers(self) -> dict[str, Handler]:
        return {
            "tools": self._agents.attend,
            "tool call": self._answer_hook,
            "tool list": self._list,
        }

    @property
    def notes(self) -> list[str]:
        return self._notes + [UNREAD_FORM] * self._recorded.may_hide_tools

    def warning(self, command: Sequence[str]) -> str:
        """What to say as the run starts, if its tools evidently cannot be served."""
        program = os.path.basename(command[0]) if command else ""
        if self._has_shim and program not in _OTHER_LANGUAGES:
            return ""
        return f"{NO_SHIM}. An answer that asks for one will be withheld. {NO_SHIM_FIX}"

    def open_recorded(self, index: int, position: int) -> NotServed | None:
        """Opens the calls in the cassette's answer at `index`, or says why it must be withheld."""
        recorded, calls = self._recorded, []
        for step in recorded.by_exchange.get(index, ()):
            if recorded.serves(step.tool, step):
                args = self._fit(recorded.run.args(step))
                calls.append(self._call(position, step, args, step))
            elif step.tool in self._wanted:
                self._running.append((step.tool, self._fit(recorded.run.args(step))))
        if not calls or not calls[0].recording:
            return None
        model = recorded.run.numbered[calls[0].recording.parents[0]]
        return self._open_calls(calls, recorded.run, model)

    def open_new(self, answer: Run, position: int) -> NotServed | None:
        """Like `open_recorded`, for the trace of one answer that is not from the cassette."""
        recorded, calls = self._recorded, []
        for step in answer.steps:
            if step.call_id is not None and step.status is None:
                args = answer.args(step)
                equal = [
                    old
                    for old in recorded.by_name.get(step.tool, ())
                    if old.status and jsons.same(self._fit(recorded.run.args(old)), args)
                ]
                # Equal calls get their results in recorded order, and then the last one again.
                unused = (old for old in equal if not self._uses[old.step])
                recording = next(unused, equal[-1] if equal else None)
                if recorded.serves(step.tool, recording):
                    calls.append(self._call(position, step, args, recording))
        return self._open_calls(calls, answer, answer.steps[0]) if calls else None

    def _call(self, position: int, step: Step, args: Json, recording: Step | None) -> _Call:
        result = self._recorded.result(recording) if recording else None
        if recording and result:
            self._uses[recording.step] += 1
            content, fields = self._fit([result.content, result.fields])
            result = attrs.evolve(result, content=content, fields=fields)
        return _Call(position, step.tool, step.call_id or "", args, recording, result)

    def _description(self, name: str, args: Json) -> Message:
        keys = list(args) if isinstance(args, dict) else []
        return {"keys": keys, "function": self._recorded.functions.get(name)}

    def _open_calls(self, calls: list[_Call], run: Run, model: Step) -> NotServed | None:
        for call in calls:
            self._wanted.setdefault(call.name, self._description(call.name, call.args))
        names = [call.name for call in calls]
        found = self._agents.hook(self._wanted, names) if self._has_shim else None
        for call in calls:
            call.beside = calls
            call.hook = (found or {}).get(call.name, "")
            if not (call.hook or call.result) and _is_forced(run.args(model), call.name):
                call.hook = "exempt"  # The request uses a tool's schema for structured output.
            if not call.hook:
                self._refuse(call, "no shim" if found is None else "not found")
            elif call.hook != "exempt" and not call.recording:
                self._refuse(call, "new call")
        self._calls += calls
        if problem := next((call.problem for call in calls if call.problem), None):
            self._withheld.add(calls[0].exchange)
            return problem
        if dialect := results.dialect_of(model):
            self._dialects[dialect.NAME] = dialect
        for call in calls:
            if call.hook != "exempt" or (call.result and self._recorded.is_named(call.name)):
                self._open.append(call)
                self._by_id.setdefault(call.id, []).append(call)
        return None

    def _refuse(self, call: _Call, reason: Reason) -> Message:
        shown = f"arguments {jsons.spell(call.args)}"[:_SHOWN_CHARACTERS]
        function = self._recorded.functions.get(call.name)
        call.problem = NotServed(call.name, reason, function, shown)
        return {"refusal": ". ".join(call.problem.describe())}

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def _list(self, _: Message, connection: ShimConnection) -> None:
        with self._lock:
            wanted = dict(self._wanted)
        connection.send(wanted)

    def _answer_hook(self, message: Message, connection: ShimConnection) -> None:
        with self._lock:
            reply = self._take(message)
        connection.send(reply)

    def _take(self, message: Message) -> Message:
        named = [call for call in self._open if call.name in message["names"]]
        fitting = [call for call in self._open if call.id and call.id == message["id"]]
        if len(fitting) != 1:  # Some servers give every call the same id.
            named = fitting or named
            fitting = [call for call in named if arguments.agree(call.args, message["arguments"])]
        if not fitting:
            waiting = next((call for call in named if not call.taken), None)
            if not waiting or any(
                name in message["names"] and arguments.agree(args, message["arguments"])
                for name, args in self._running
            ):
                return {}
            return self._refuse(waiting, "arguments")
        # A call that was taken already is served again, since the agent may retry a tool.
        call = min(fitting, key=lambda call: (call.taken, -len(jsons.spell(call.args))))
        if not (call.result and call.recording):
            return self._refuse(call, "no result")
        call.taken, call.by_framework = True, message["by_framework"]
        self.skipped |= self._recorded.exchanges_within(call.recording)
        if not self._recorded.unowned(call.recording):
            for index in self._recorded.exchanges_within(call.recording):
                self._skip(index)
        else:
            self._note(f"{call.name} was served, so a call that it may have made is not checked")
        result = call.result
        return {"result": {"content": result.content, "text": result.text, "failed": result.failed}}

    def read(self, request: Request) -> Request:
        """Closes the calls whose results `request` carries. Returns the request to match."""
        body = request.body
        for dialect in self._dialects.values() if isinstance(body, dict) else ():
            assert isinstance(body, dict)
            if isinstance(history := body.get(dialect.HISTORY), list):
                # A result that is part of a message's text cannot be recognised.
                self._open = [
                    c for c in self._open if not (c.taken and c.result and not c.result.path)
                ]
                items = [self._read_item(dialect, item) for item in history]
                if any(new is not old for new, old in zip(items, history, strict=True)):
                    return attrs.evolve(request, body=body | {dialect.HISTORY: items})
        return request

    def _read_item(self, dialect: Dialect, item: Json) -> Json:
        seen = self._items.get(id(item))
        if seen and not (seen[1] is item and "" in self._by_id):
            return seen[1]
        restored = item
        for result, sent in results.in_item(dialect, item):
            calls = [c for c in self._by_id.get(result.id, ()) if result.name in ("", c.name)]
            calls = calls or (self._by_id.get(result.id, []) if result.id else [])
            call: _Call | None
            for call in calls:
                served = call.result if call.taken else None
                if served and any(
                    respelling.is_respelling(sent, other, call.by_framework)
                    for other in self._interchangeable(call)
                ):
                    if sent.path and served.path and sent.fields != served.fields:
                        restored = respelling.restored(restored, sent.path[:-1], sent, served)
                        self._note(f"the served result of {call.name} was sent in another format")
                    break
            else:
                call = calls[-1] if calls and result.id else None
            if call and call in self._open:
                self._open.remove(call)
        self._items[id(item)] = item, restored
        return restored

    def _interchangeable(self, call: _Call) -> Iterator[Spelled]:
        """The call's result, then those of its equals, which threads may take in any order."""
        for other in (call, *call.beside):
            if other.result and (other.name, other.args) == (call.name, call.args):
                yield other.result

    def sources(self) -> dict[tuple[int, str | None, str], Source]:
        """The source of each call that did not run, by its answer's position, its id and name."""
        return {
            (c.exchange, c.id, c.name): "cassette" if c.taken else "miss"
            for c in self._calls
            if c.taken or c.problem or c.exchange in self._withheld
        }

    def findings(self, run: Run) -> list[Finding]:
        """One for each call that was not served. A withheld recording is a miss already."""
        steps = {
            (run.exchanges.get(s.parents[0]), s.call_id, s.tool): s for s in run.steps if s.parents
        }
        served = {call.name for call in self._calls if call.taken}
        found = []
        for call in self._calls:
            step, problem = steps.get((call.exchange, call.id, call.name)), call.problem
            if step and step.status and call.hook == "function" and call.name not in served:
                problem = problem or NotServed(call.name, "not called")
            if problem and step:
                found.append(Finding("changed", "fatal", call.name, [step], problem))
        return found


def _is_forced(request: Json, name: str) -> bool:
    """Whether a request leaves the model no choice but the tool `name`."""
    choices = [request.get(key) for key in ("tool_choice", "function_call")]
    config = request.get("toolConfig")
    if isinstance(config, dict):
        choices += [config.get("toolChoice"), config.get("functionCallingConfig")]
    return any(value == name for _, value in jsons.leaves(choices))
