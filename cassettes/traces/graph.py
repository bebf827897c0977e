"""Links steps by what happened during a tool, and by the values that flow between them."""

from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote

from retape.cassettes import identifiers, jsons
from retape.cassettes.dialects import is_turn
from retape.cassettes.model import Json
from retape.cassettes.traces.nodes import Node

_MAX_VALUES = 2000
_MAX_RUNNING_TOOLS = 256


def adopt(calls: list[Node], asked: dict[Node, list[Node]]) -> None:
    """Makes each call that started while tools ran a child of the tool most likely to own it."""
    running: list[Node] = []
    tool_values: dict[Node, set[str]] = {}
    for call in calls:
        turn = is_turn(call.kind, call.api)
        running = [
            tool
            for tool in running[-_MAX_RUNNING_TOOLS:]
            # A tool whose result never came back counts as ended at the next turn.
            if (tool.answered_by.index > call.index if tool.answered_by else not turn)
        ]
        if running and not call.parents:
            for tool in running:
                if tool not in tool_values:
                    tool_values[tool] = {text for _, text in _values(tool.args) if text}
            _choose_parent(call, running, tool_values)
        if call.kind == "model" and call.parents and call.parents[0].kind == "model":
            call.within = call.within or call.parents[0].within
        for tool in asked.get(call, ()):
            tool.within = call.within
        for node in (call, *asked.get(call, ())):
            if node.within:
                node.within.children.append(node)
        running += asked.get(call, ())


def _choose_parent(call: Node, running: list[Node], tool_values: dict[Node, set[str]]) -> None:
    sent = {text for _, text in _arguments(call)}
    prose = " ".join(text for text in sent if " " in text)
    busy = {tool.within for tool in running}  # These wait for a sub-agent's tool.

    def likelihood(tool: Node) -> tuple[int, int, bool, bool]:
        shared = sum(
            text in sent or (len(text) > 3 and text in prose) for text in tool_values[tool]
        )
        # A tool runs in the thread or task that asked the model, or in one that it started.
        asker = tool.exchange.caller
        nearness = len(asker) if f"{call.exchange.caller}/".startswith(f"{asker}/") else 0
        return nearness, shared, tool.tool == call.tool, tool not in busy

    scores = {tool: likelihood(tool) for tool in running}
    best = max(scores.values())
    leaders = [tool for tool in running if scores[tool] == best]
    if same_name := [tool for tool in leaders if tool.tool == call.tool]:
        # A model may ask for the same MCP tool twice. Each of the two makes one call.
        leaders = [min(same_name, key=lambda tool: len(tool.children))]
    if len(leaders) == 1:
        call.parents, call.within = [leaders[0]], leaders[0]
    else:
        model = leaders[-1].parents[0]
        call.parents, call.within = [model], model.within


def link_values(nodes: list[Node]) -> None:
    """Makes a step that sends a value a child of the first step whose output held that value."""
    producers: dict[str, Node] = {}
    from_agent: set[str] = set()
    for node in nodes:
        if node.kind == "model":
            continue
        for _, text in _arguments(node):
            producer = producers.get(text)
            if producer is None:
                from_agent.add(text)
            elif producer not in node.parents and not _was_still_running(producer, node):
                node.parents.append(producer)
        for key, text in _values(node.output):
            if text not in from_agent and text not in producers and _is_distinctive(key, text):
                producers[text] = node


def _was_still_running(producer: Node, node: Node) -> bool:
    """Whether `producer` is a tool that had not returned when `node` started."""
    asked = producer.call_id is not None
    return asked and (producer.answered_by is None or producer.answered_by.index > node.index)


def _is_distinctive(key: str, text: str) -> bool:
    if not text or len(text) > 2000 or " " in text:
        return False
    return identifiers.looks_like_id(text) or identifiers.names_reference(key)


def _arguments(node: Node) -> Iterator[tuple[str, str]]:
    yield from _values(node.args)
    if node.kind == "http":
        yield from (("", unquote(segment)) for segment in node.tool.split("/")[1:])
        yield "", node.exchange.request.url


def _values(value: Json) -> Iterator[tuple[str, str]]:
    """Each string and number, as text, under its field's name: a query spells 2 as "2"."""
    for path, leaf in islice(jsons.leaves(value), _MAX_VALUES):
        if type(leaf) in (str, int, float):
            yield str(path[-1]) if path else "", str(leaf)
