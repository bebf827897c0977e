"""Reads a trace that an earlier release wrote as this release reads the same calls.

An earlier release knew fewer model APIs, and left their calls as `http` steps. It also left out the
names of server-sent events, and took the handle of an MCP task for its result.
"""

from collections import defaultdict, deque
from collections.abc import Iterator

import attrs
import msgspec
from msgspec.structs import replace

from retape.cassettes import jsons
from retape.cassettes.http import sse
from retape.cassettes.http.pieces import is_history
from retape.cassettes.model import Exchange, Json, Request
from retape.cassettes.traces import earlier_reading, mcp_tasks, outputs
from retape.cassettes.traces.background import is_unfinished
from retape.cassettes.traces.conversations import Conversations
from retape.cassettes.traces.nodes import Node
from retape.cassettes.traces.steps import Run, Step


def comparable(old: Run, new: Run) -> tuple[Run, Run]:
    """Both runs, read alike. A run that needs no new reading is returned as it is."""
    old, new = earlier_reading.reduced(old, new), earlier_reading.reduced(new, old)
    return _Rereading(old, new).run(), _Rereading(new, old).run()


def same_calls(left: Run, right: Run) -> bool:
    """Whether two traces hold the same calls, made at the same times, however each was read."""

    def calls(run: Run) -> Iterator[tuple[object, ...]]:
        for step in run.steps:
            if step.call_id is None:
                is_answer = step.kind == "model" and isinstance(step.output, dict)
                answer = step.output.get("text") if is_answer else step.output_sha
                yield step.args_sha, step.ts, step.latency_ms, answer

    if not all(step.args_sha for step in (*left.steps, *right.steps)):
        return False
    left, right = comparable(left, right)
    return list(calls(left)) == list(calls(right))


class _Rereading:
    def __init__(self, run: Run, other: Run) -> None:
        self._run, self._other = run, other
        self._requests = {step.args_sha for step in run.steps}
        self._conversations = Conversations()
        self._interned: dict[str, Json] = {}
        self._last_args: dict[str, dict[str, Json]] = {}

    def run(self) -> Run:
        run, other = self._run, self._other
        if run.cassette or not any(s.kind == "http" and s.args_sha for s in run.steps):
            return run
        twins: dict[str | None, deque[Step]] = defaultdict(deque)
        tools_of: dict[int, list[Step]] = defaultdict(list)
        for step in other.steps:
            if step.call_id is None:
                twins[step.args_sha].append(step)
            elif step.parents:
                tools_of[step.parents[0]].append(step)
        apis = {step.api for step in other.steps if step.kind == "model"}

        nodes = {step.step: _node(step) for step in run.steps}
        polls = mcp_tasks.resolve(nodes.values())
        pairs: list[tuple[Step, Node]] = []
        for step in run.steps:
            node, tools = nodes[step.step], list[Node]()
            if node in polls:
                continue
            twin = None
            if step.call_id is None and step.args_sha:
                twin = twins[step.args_sha].popleft() if twins[step.args_sha] else None
                if apis and (step.kind, step.api) == ("http", None) and isinstance(step.args, dict):
                    node, tools = self._as_model(step, apis) or (node, [])
                if twin and node.kind == twin.kind == "model" and _lacks_answer(step, twin):
                    # The answer to the same request in the other run stands in.
                    node.output, node.status = twin.output, twin.status
                    step = replace(step, tokens=twin.tokens, usage=twin.usage)
                    tools = [_node(tool) for tool in tools_of[twin.step]]
                    for tool in tools:
                        tool.parents = [node]
                elif twin and step.api is None and sse.adds_only_names(step.output, twin.output):
                    node.output = twin.output
            pairs += [(step, each) for each in (node, *tools)]
            if twin and step.status == 101 and step.output_sha == twin.output_sha:
                pairs += self._within_socket(step, twin)
        return _assembled(run, pairs)

    def _within_socket(self, socket: Step, twin: Step) -> list[tuple[Step, Node]]:
        """The model and tool steps that only the other run reads from an equal WebSocket."""
        found: dict[int, tuple[Step, Node]] = {}
        step = twin
        while later := self._other.numbered.get(step.step + 1):
            step = later
            is_call = step.kind == "model" and step.ts == twin.ts
            if not (is_call or (step.call_id is not None and found.keys() & step.parents)):
                break
            if is_call and step.args_sha in self._requests:
                return []
            node = _node(step)
            node.parents = [found[number][1] for number in step.parents if number in found]
            own = replace(step, run_id=socket.run_id, ts=socket.ts, source=socket.source)
            found[step.step] = replace(own, step=socket.step, parents=(), within=None), node
        return list(found.values())

    def _as_model(self, step: Step, apis: set[str | None]) -> tuple[Node, list[Node]] | None:
        """The step as a call to one of `apis`, and the tools that it asked for."""
        node = _node(step)
        node.args = node.whole_args = self._whole_args(step)
        if _is_summary(step.output):
            node.output = []
        tools = self._conversations.interpret(node)
        return (node, tools) if node.kind == "model" and node.api in apis else None

    def _whole_args(self, step: Step) -> dict[str, Json]:
        """The arguments with their whole history, in which equal items are the same object."""
        args = {
            key: [self._interned.setdefault(jsons.spell(item), item) for item in value]
            if is_history(value)
            else value
            for key, value in step.args.items()
        }
        # A step of a long conversation holds only the items that it added.
        for key, before in self._last_args.get(step.tool, {}).items():
            if is_history(before) and is_history(args.get(key)):
                whole = args | {key: before + args[key]}
                if jsons.sha({"args": whole, "tool": step.tool}) == step.args_sha:
                    args = whole
        self._last_args[step.tool] = args
        return args


def _lacks_answer(step: Step, twin: Step) -> bool:
    """Whether the step has only its answer's size, or the receipt for a background call."""
    if step.kind == "http":
        return _is_summary(step.output)
    return is_unfinished(step.output) and not is_unfinished(twin.output)


def _is_summary(output: Json) -> bool:
    return isinstance(output, dict) and type(output.get("bytes")) is int


def _node(step: Step) -> Node:
    exchange, sha, source = Exchange(Request("", "")), step.args_sha or "", step.source or "live"
    node = Node(step.kind, step.tool, step.args, step.args, sha, exchange, step.step, source)
    node.output, node.status, node.effect = step.output, step.status, step.effect
    node.api, node.call_id = step.api, step.call_id
    return node


def _assembled(run: Run, pairs: list[tuple[Step, Node]]) -> Run:
    """`pairs` has each node with the step that it came from. A tool follows its model's step."""
    if len(pairs) == len(run.steps) and all(_is_unchanged(*pair) for pair in pairs):
        return run
    numbers = {node: number for number, (_, node) in enumerate(pairs, 1)}
    moved = {step.step: numbers[node] for step, node in reversed(pairs)}
    steps = []
    for step, node in pairs:
        parents = [numbers[parent] for parent in node.parents if parent in numbers]
        inherited = [moved[number] for number in step.parents if number in moved]
        new = replace(
            step,
            step=numbers[node],
            parents=tuple(parents or inherited),
            within=moved.get(step.within or 0),
        )
        steps.append(new if _is_unchanged(step, node) else _with_reading(new, node))
    excused = run.excused and replace(
        run.excused, steps={moved[n]: shas for n, shas in run.excused.steps.items() if n in moved}
    )
    return attrs.evolve(run, steps=steps, excused=excused)


def _is_unchanged(step: Step, node: Node) -> bool:
    return node.kind == step.kind and node.output is step.output


def _with_reading(step: Step, node: Node) -> Step:
    output = None if node.output is msgspec.UNSET else node.output
    is_call = node.call_id is None
    _, at, version = (step.schema or "").partition("@") if is_call else ("", "", "")
    return replace(
        step,
        kind=node.kind,
        tool=node.tool,
        args=node.args,
        args_sha=node.args_sha,
        output=output,
        output_sha=jsons.sha(output),
        schema=outputs.schema(output) + at + version,
        tokens=node.usage.total if node.usage else step.tokens * is_call,
        usage=node.stored_usage or (step.usage if is_call else None),
        latency_ms=step.latency_ms if is_call else None,
        effect=node.effect,
        status=node.status,
        call_id=node.call_id,
        api=node.api,
    )
