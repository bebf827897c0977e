"""Derives a run's trace from its exchanges, as a pure function."""

from collections.abc import Container, Iterator, Sequence
from datetime import MAXYEAR, datetime, timedelta

from retape.cassettes import jsons
from retape.cassettes.convert import timestamp
from retape.cassettes.dialects.base import Usage
from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.http.pieces import extends, is_history
from retape.cassettes.kinds import function, kind_of
from retape.cassettes.kinds.base import StepFields
from retape.cassettes.model import Cassette, Effect, Exchange, Json
from retape.cassettes.settings import Settings
from retape.cassettes.traces import background, graph, mcp_tasks, outputs, socket_calls
from retape.cassettes.traces.conversations import Conversations
from retape.cassettes.traces.function_steps import FunctionSteps
from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.cassettes.traces.nodes import Node
from retape.cassettes.traces.readings import Readings
from retape.cassettes.traces.steps import Billing, Kind, Run, Source, Step
from retape.cassettes.traces.tools import Tools, evident_effect

_LONG_HISTORY = 16


def trace(
    cassette: Cassette,
    canonicalizer: Canonicalizer,
    settings: Settings,
    sources: Sequence[Source] | None = None,
    readings: Readings | None = None,
    loose: Container[int] = (),
) -> Run:
    """`sources` says where each exchange's answer came from, when the run was a replay, and
    `loose` has the indexes of the exchanges that it matched in spite of a change.

    Give the same `readings` to traces that share responses.
    """
    readings = readings or Readings()
    tools, conversations = Tools(settings.tools), Conversations(readings)
    calls: list[Node] = []
    tools_asked: dict[Node, list[Node]] = {}
    latest_by_tool: dict[str, Node] = {}
    functions = FunctionSteps(cassette.exchanges)
    exchange_nodes = _exchange_nodes(cassette.exchanges, canonicalizer, sources, readings)
    fetched_by = background.join(node for node, _ in exchange_nodes)
    in_sockets: set[Node] = set()
    for node, call in exchange_nodes:
        if node.api == function.API and functions.carries_out_a_tool(node):
            continue
        calls.append(node)
        if node.api:
            continue
        if named := tools.named(call):
            node.kind, (node.tool, node.args) = "tool", named
            node.whole_args, node.args_sha = node.args, canonicalizer.sha(node.tool, node.args)
        else:
            is_changed = node.source == "miss" or node.index in loose
            tools_asked[node] = conversations.interpret(node, is_changed)
            functions.expect(tools_asked[node])
            for inner in socket_calls.nodes(node, canonicalizer):
                asked = conversations.interpret(inner, is_changed)
                if inner.kind == "model":
                    calls.append(inner)
                    in_sockets.add(inner)
                    tools_asked[inner] = asked
        if node.kind != "model":
            node.output = readings.with_event_names(node.output, node.exchange.response)
        if node.kind == "http" and node.tool in latest_by_tool:
            node.args = _without_history(node.args, latest_by_tool[node.tool].whole_args)
        latest_by_tool[node.tool] = node

    # The tools of a background call start once the agent has fetched the answer.
    for start, fetch in fetched_by.items():
        tools_asked[fetch] = tools_asked.pop(start, [])
        for tool in tools_asked[fetch]:
            tool.exchange = fetch.exchange

    functions.adopt(calls)
    graph.adopt([call for call in calls if not is_housekeeping(call)], tools_asked)
    nodes = list(_in_start_order(calls, tools_asked))
    graph.link_values([node for node in nodes if not is_housekeeping(node)])
    for node in reversed(nodes):
        node.effect = tools.stated_effect(node.tool) or _effect_of_children(node) or node.effect

    numbers = {node: number for number, node in enumerate(nodes, 1)}
    return Run(
        cassette.header.run_id,
        [_step(node, numbers, cassette, readings) for node in nodes],
        cassette.outcome,
        replayed=sources is not None,
        whole_args={numbers[node]: node.whole_args for node in nodes},
        whole_outputs={numbers[node]: node.output for node in nodes},
        exchanges={numbers[node]: node.index for node in calls if node not in in_sockets},
        utc_offset_minutes=cassette.header.utc_offset_minutes,
        cassette=cassette,
        callers={numbers[node]: node.exchange.caller for node in calls},
        knows_callers="callers" in cassette.header.features,
        billing={numbers[node]: _billing(node, node.usage) for node in nodes if node.usage},
    )


def _exchange_nodes(
    exchanges: Sequence[Exchange],
    canonicalizer: Canonicalizer,
    sources: Sequence[Source] | None,
    readings: Readings,
) -> list[tuple[Node, Call]]:
    """A node for each exchange that is a step, as its kind reads it, with its canonical request."""
    nodes: list[tuple[Node, Call]] = []
    tool_calls: list[tuple[str, Node]] = []
    effects: dict[tuple[str, str], Effect] = {}
    last_answers: dict[str, Json] = {}
    for index, exchange in enumerate(exchanges):
        kind, source = kind_of(exchange), sources[index] if sources else "live"
        if kind.is_session_upkeep(exchange.request):
            continue
        call = canonicalizer.cached_call(exchange.request)
        fields = kind.step(exchange, call, readings.output(kind, exchange), missed=source == "miss")
        node = _node(fields, call, exchange, index, source)
        effects |= {(fields.server, name): e for name, e in fields.declared_effects.items()}
        if fields.is_tool:
            tool_calls.append((fields.server, node))
        if is_housekeeping(node):
            # Parallel calls each list the tools until the first list arrives. One step is enough.
            is_repeat = last_answers.get(node.args_sha) == (node.status, node.output)
            last_answers[node.args_sha] = node.status, node.output
            if is_repeat and source != "miss":
                continue
        nodes.append((node, call))
    # Effects come last, because an SDK may list the tools only after calling one of them.
    for server, node in tool_calls:
        node.effect = effects.get((server, node.tool), node.effect)
    polls = mcp_tasks.resolve(node for node, _ in nodes)
    return [(node, call) for node, call in nodes if node not in polls]


def _node(fields: StepFields, call: Call, exchange: Exchange, index: int, source: Source) -> Node:
    tool, args = fields.tool, fields.args
    is_unchanged = args is call.args and tool == call.tool
    sha = call.sha if is_unchanged else jsons.sha({"args": args, "tool": tool})
    step_kind: Kind = "tool" if fields.is_tool else "http"
    node = Node(step_kind, tool, args, args, sha, exchange, index, source)
    node.output, node.status, node.api = fields.output, fields.status, fields.api
    node.effect = fields.effect or evident_effect(call)
    return node


def _without_history(args: dict[str, Json], before: dict[str, Json]) -> dict[str, Json]:
    """Keeps the trace of a long conversation in an unknown dialect from growing with its square."""
    return args | {
        key: args[key][len(old) :]
        for key, old in before.items()
        if is_history(old) and is_history(args.get(key))
        if _LONG_HISTORY <= len(old) < len(args[key]) and extends(args[key], old)
    }


def _in_start_order(calls: list[Node], tools_asked: dict[Node, list[Node]]) -> Iterator[Node]:
    """A tool goes just before its first call or, with no calls, after the model that asked."""
    for call in calls:
        if call.within and call.within.call_id is not None and call.within.children[0] is call:
            yield call.within
        yield call
        yield from (tool for tool in tools_asked.get(call, ()) if not tool.children)


def _effect_of_children(node: Node) -> Effect | None:
    """The most dangerous effect among the calls that a tool made."""
    effects = {child.effect for child in node.children}
    order: tuple[Effect, ...] = ("write", "unknown", "read")
    return next((effect for effect in order if effect in effects), None)


def _step(node: Node, numbers: dict[Node, int], cassette: Cassette, readings: Readings) -> Step:
    output = readings.stored(node.output)
    version = outputs.api_version(node.exchange.response) if node.call_id is None else ""
    start, latency_ms = _timing(node, cassette.header.recorded_at)
    number = numbers[node]
    return Step(
        run_id=cassette.header.run_id,
        step=number,
        tool=node.tool,
        args=readings.once(node.args, "abridged", lambda: outputs.abridged(node.args)),
        output_sha=output.sha,
        tokens=node.usage.total if node.usage else 0,
        ts=timestamp(start),
        kind=node.kind,
        args_sha=node.args_sha,
        output=output.value,
        schema=f"{output.shape_sha}@{version}" if version else output.shape_sha,
        effect=node.effect,
        parents=tuple(numbers[parent] for parent in node.parents if numbers[parent] < number),
        latency_ms=latency_ms,
        status=node.status,
        usage=node.stored_usage,
        source=node.source,
        within=numbers[node.within] if node.within else None,
        call_id=node.call_id,
        api=node.api,
    )


def _billing(node: Node, usage: Usage) -> Billing:
    place = node.exchange.request.url.partition("://")[2].partition("?")[0]
    return Billing(f"https://{place}", usage.cache_written, usage.cache_written_1h)


def _timing(node: Node, default: datetime) -> tuple[datetime, int | None]:
    def span(exchange: Exchange) -> tuple[datetime, datetime]:
        start = exchange.started or default
        duration = timedelta(milliseconds=min(abs(exchange.latency_ms), 10**10))
        return start, start + (duration if start.year < MAXYEAR else timedelta())

    if node.call_id is None:
        return span(node.exchange)[0], node.exchange.latency_ms
    # A tool is seen only through its calls, or as the gap between two model calls.
    start, end = span(node.exchange)[1], None
    if node.children:
        start = span(node.children[0].exchange)[0]
        end = max(span(child.exchange)[1] for child in node.children)
    elif node.answered_by:
        end = span(node.answered_by.exchange)[0]
        start = min(start, end)
    return start, None if end is None else round((end - start).total_seconds() * 1000)
