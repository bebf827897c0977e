"""Follows the conversations of a run: which model call continues which, and the tools between."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from urllib.parse import unquote

import msgspec

from retape.cassettes import jsons
from retape.cassettes.dialects import DIALECTS, text_tools
from retape.cassettes.dialects.base import Answer, Dialect, ToolCall, ToolResult
from retape.cassettes.http.pieces import extends, is_history
from retape.cassettes.model import Json
from retape.cassettes.traces.dialogue import message_of
from retape.cassettes.traces.envelopes import Envelopes
from retape.cassettes.traces.nodes import Node
from retape.cassettes.traces.readings import Readings

_LOOK_BACK = 200
"""How many items from the end of a conversation the previous turn's last item may lie."""


class _Turn(msgspec.Struct, eq=False):
    node: Node
    history: list[Json]
    tools: list[Node]

    @property
    def is_waiting(self) -> bool:
        """Whether no answered request has carried a result of this turn's tools."""
        return all(not t.answered_by or t.answered_by.source == "miss" for t in self.tools)


class Conversations:
    def __init__(self, readings: Readings | None = None) -> None:
        self._readings = readings or Readings()
        self._envelopes = Envelopes()
        self._by_last_item: dict[int, list[_Turn]] = {}
        self._by_response: dict[str, _Turn] = {}
        self._by_call: dict[str, _Turn] = {}
        self._by_position: dict[tuple[int, ...], _Turn] = {}
        self._by_text_call: dict[str | None, list[_Turn]] = {}
        """The turns that asked for tools in text, by the `args_sha` of the last call."""

    def interpret(self, node: Node, is_changed: bool = False) -> list[Node]:
        """Makes an HTTP step a model step if a dialect reads it. Returns the tools asked for.

        `is_changed` marks a replayed request that differs from its recording. Any other request
        must be read exactly as its recording is, or an unchanged replay would have findings.
        """
        if not node.tool.startswith("POST "):
            return []
        path = "/" + unquote(node.tool.partition("/")[2])
        for dialect in DIALECTS:
            # A call that a dialect cannot read stays plain HTTP, so `node` is changed only below.
            with suppress(Exception):
                if dialect.recognises(path, node.args):
                    model = str(dialect.model(path, node.args) or dialect.NAME)
                    succeeded = isinstance(node.status, int) and node.status < 300
                    has_answer = succeeded and node.output != []
                    read = partial(dialect.answer, node.output)
                    answer = (
                        self._readings.once(node.output, dialect.NAME, read) if has_answer else None
                    )
                    args = self._envelopes.opened(dialect, node.args)
                    history = args.get(dialect.HISTORY)
                    history = history if is_history(history) else []
                    previous, added = self._continuation(dialect, args, history)
                    if is_changed and not (previous and previous.is_waiting):
                        previous, added = self._waiting_turn(history, previous) or (previous, added)
                    results = _results(dialect, previous, history, added)
                    calls = _calls(answer, args, history) if answer else ()
                    break
        else:
            return []

        node.kind, node.tool, node.effect, node.api = "model", model, "read", dialect.NAME
        node.args = node.whole_args = args
        if previous:
            before = previous.node.whole_args
            changed = {k: v for k, v in node.args.items() if not jsons.same(before.get(k), v)}
            node.args = changed | ({dialect.HISTORY: added} if history else {})
            node.parents, node.within = [previous.node], previous.node.within
            # A result may come a turn or more after its call.
            earlier = [self._by_call[r.id] for r in results if r.id in self._by_call]
            late = [
                t for turn in dict.fromkeys(earlier) if turn is not previous for t in turn.tools
            ]
            previous_ids = {tool.call_id for tool in previous.tools}
            waiting = [t for t in late if t.answered_by is None and t.call_id not in previous_ids]
            node.parents += _assign_results(previous.tools + waiting, results, node)
        turn = _Turn(node, history, [])
        if answer:
            node.output = self._readings.once(answer, "output", partial(_output, answer))
            node.usage = answer.usage
            node.status = "error" if answer.error else node.status
            turn.tools = [_tool_node(call, node) for call in calls]
            self._by_response[answer.id] = turn
            self._by_call |= {tool.call_id: turn for tool in turn.tools if tool.call_id}
            if turn.tools and not answer.tool_calls:
                self._by_text_call.setdefault(turn.tools[-1].args_sha, []).append(turn)
            if history:
                self._by_last_item.setdefault(id(history[-1]), []).append(turn)
                if turn.tools:
                    self._by_position[_position(history)] = turn
        return turn.tools

    def _continuation(
        self, dialect: Dialect, args: Json, history: list[Json]
    ) -> tuple[_Turn | None, list[Json]]:
        """The turn that a request continues, and the items that the request adds to it."""
        turn = self._by_position.get(_position(history))
        if turn and (error := text_tools.appended_error(history[-1], turn.history[-1])):
            return turn, [error]
        turn = self._previous(dialect, args, history) or self._restated(dialect, history)
        return turn, _added(history, turn.history) if turn else history

    def _restated(self, dialect: Dialect, history: list[Json]) -> _Turn | None:
        """The turn whose call, asked for in text, is the last one in the API's own form here.

        DSPy makes up the ids of such calls, and rewrites the last message of the earlier request.
        """
        for item in reversed(history[-_LOOK_BACK:]) if self._by_text_call else ():
            parts = message_of(dialect, item).parts
            if calls := [part for part in parts if isinstance(part, ToolCall)]:
                turns = self._by_text_call.get(_sha(calls[-1]), [])[:-9:-1]
                return max(
                    turns,
                    key=lambda turn: (extends(history, turn.history[:-1]), turn.is_waiting),
                    default=None,
                )
        return None

    def _waiting_turn(
        self, history: list[Json], after: _Turn | None
    ) -> tuple[_Turn, list[Json]] | None:
        """The turn, later than `after`, whose open tool calls a request repeats, and the items
        that the request adds to it.

        A replay is compared with its noise reset in every request but a changed one, whose history
        then no longer continues its turn's. Without call ids, only the calls tie the two.
        """
        shortest = len(after.history) if after else 0
        for turn in islice(reversed(self._by_position.values()), _LOOK_BACK):
            size = len(turn.history)
            fits = shortest < size < len(history) - 1 and turn.is_waiting
            if fits and _resemblance(turn, jsons.spell(history[size])) == 0:
                return turn, history[size:]
        return None

    def _previous(self, dialect: Dialect, args: Json, history: list[Json]) -> _Turn | None:
        response_id = args.get("previous_response_id") or args.get("previous_interaction_id")
        if isinstance(response_id, str) and response_id and response_id in self._by_response:
            return self._by_response[response_id]
        by_call = None
        for back, item in enumerate(reversed(history[-_LOOK_BACK:])):
            turns = self._by_last_item.get(id(item), [])[:-9:-1] if back else []
            related = [turn for turn in turns if _continues(history, turn.history)]
            if related:
                echoed = jsons.spell(history[len(history) - back]) if len(related) > 1 else ""
                return max(related, key=lambda turn: (_resemblance(turn, echoed), turn is by_call))
            for result in dialect.results(item):
                by_call = by_call or self._by_call.get(result.id)
            # A history that is rewritten between turns is tied together by its call ids alone.
            if by_call and len(history) - back <= len(by_call.history) - 1:
                break
        return by_call


def _position(history: list[Json]) -> tuple[int, ...]:
    """A key that two histories share when only their last items differ."""
    return len(history), *map(id, history[-2:-1])


def _calls(answer: Answer, args: Json, history: list[Json]) -> Sequence[ToolCall]:
    if answer.tool_calls or not answer.text:
        return answer.tool_calls
    return text_tools.calls(answer.text, args, history)


def _resemblance(turn: _Turn, answer: str) -> int:
    """Scores `answer` against a turn's tool calls, as one prompt may have had two answers."""
    values = (
        value
        for tool in turn.tools
        for _, value in jsons.leaves([tool.tool, tool.args, tool.call_id])
    )
    return -sum(jsons.spell(value).strip('"') not in answer for value in values)


def _continues(history: list[Json], earlier: list[Json]) -> bool:
    """Whether `history` follows `earlier`, even with old turns dropped or a new system prompt."""
    if extends(history, earlier):
        return len(history) > len(earlier)
    recent = earlier[1:][-2:]
    return bool(recent) and set(map(id, recent)) <= set(map(id, history[:-1]))


def _added(history: list[Json], earlier: list[Json]) -> list[Json]:
    if extends(history, earlier):
        return history[len(earlier) :]
    known = set(map(id, earlier))
    return [item for item in history[:-1] if id(item) not in known] + history[-1:]


def _results(
    dialect: Dialect, previous: _Turn | None, history: list[Json], added: list[Json]
) -> list[ToolResult]:
    """The tool results that a request brings. Without ids, only their place says which are new."""
    results = [result for item in added for result in dialect.results(item)]
    if not (previous and previous.tools) or any(result.id for result in results):
        return results
    latest = _latest(history, previous.history, added)
    if latest is not added:
        results = [result for item in latest for result in dialect.results(item)]
    if results:
        return results
    asked = [ToolCall(tool.tool, tool.args, tool.call_id or "") for tool in previous.tools]
    return text_tools.results(asked, latest)


def _latest(history: list[Json], earlier: list[Json], added: list[Json]) -> list[Json]:
    """The items that follow `earlier`. `added` also has the older items that now read otherwise,
    such as a result that the agent has trimmed, or one whose noise a replay did not reset."""
    if len(added) < 2 or extends(history[-len(added) :], added):
        return added
    ends = [end for end, item in enumerate(history[:-1], 1) if item is earlier[-1]]
    if not ends:
        return added
    # Equal items are one object, so the place that has not moved is preferred.
    return history[len(earlier) if len(earlier) in ends else ends[-1] :]


def _assign_results(tools: list[Node], results: list[ToolResult], carrier: Node) -> Iterator[Node]:
    """Gives each tool its result: by id, else by name, else in order."""
    waiting = [tool for tool in tools if tool.answered_by is not tool.parents[0]]
    ids = {tool.call_id for tool in waiting}
    results = [result for result in results if result.id in ids] or results[-len(waiting) :]
    for result in results:
        by_id = [tool for tool in waiting if result.id and tool.call_id == result.id]
        by_name = [tool for tool in waiting if result.name in ("", tool.tool)]
        if not (candidates := by_id or by_name):
            continue
        tool = candidates[0]
        waiting.remove(tool)
        if tool.answered_by is None:  # A retry carries the same results again.
            _set_result(tool, result, carrier)
        yield tool


def _set_result(tool: Node, result: ToolResult, carrier: Node) -> None:
    tool.output, tool.answered_by = result.output, carrier
    tool.status = "error" if result.failed else "ok"


def _sha(call: ToolCall) -> str:
    return jsons.sha({"args": call.args, "tool": call.name})


def _tool_node(call: ToolCall, model: Node) -> Node:
    sha = _sha(call)
    tool = Node(
        "tool", call.name, call.args, call.args, sha, model.exchange, model.index, model.source
    )
    tool.parents, tool.within, tool.call_id = [model], model.within, call.id
    if call.hosted:
        _set_result(tool, call.result or ToolResult(None), model)
    return tool


def _output(answer: Answer) -> Json:
    calls = [
        {"name": call.name, "args": call.args}
        | ({"namespace": call.namespace} if call.namespace else {})
        for call in answer.tool_calls
    ]
    optional = {"other": list(answer.other), "error": answer.error}
    output = {"text": answer.text, "tool_calls": calls, "finish": answer.finish}
    return output | {key: value for key, value in optional.items() if value}
