"""Links steps by what happened during a tool, and by the values that flow between them."""

from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote

from retape.cassettes import identifiers, jsons
from retape.cassettes.model import Json
from retape.cassettes.traces.nodes import Node

_MOST_VALUES = 2000
_MOST_OPEN = 256


def adopt(calls: list[Node], asked: dict[Node, list[Node]]) -> None:
    """Gives each call that started while tools were running to the one that most likely made it."""
    running: list[Node] = []
    wanted: dict[Node, set[str]] = {}
    for call in calls:
        running = [
            tool
            for tool in running[-_MOST_OPEN:]
            # A tool whose result never came back has ended once its agent goes on without it.
            if (tool.answered_by.index > call.index if tool.answered_by else call.kind != "model")
        ]
        if running and not call.parents:
            for tool in running:
                if tool not in wanted:
                    wanted[tool] = {text for _, text in _values(tool.args) if text}
            _give(call, running, wanted)
        if call.kind == "model" and call.parents and call.parents[0].kind == "model":
            call.within = call.within or call.parents[0].within
        for tool in asked.get(call, ()):
            tool.within = call.within
        for node in (call, *asked.get(call, ())):
            if node.within:
                node.within.children.append(node)
        running += asked.get(call, ())


def _give(call: Node, running: list[Node], wanted: dict[Node, set[str]]) -> None:
    sent = {text for _, text in _arguments(call)}
    prose = " ".join(text for text in sent if " " in text)
    busy = {tool.within for tool in running}  # Waiting for a sub-agent's tool.

    def claim(tool: Node) -> tuple[int, bool, bool]:
        shared = sum(text in sent or (len(text) > 3 and text in prose) for text in wanted[tool])
        return shared, tool.tool == call.tool, tool not in busy

    claims = {tool: claim(tool) for tool in running}
    best = max(claims.values())
    leaders = [tool for tool in running if claims[tool] == best]
    if namesakes := [tool for tool in leaders if tool.tool == call.tool]:
        # A model may ask for one MCP tool twice over. Each of the two makes one call.
        leaders = [min(namesakes, key=lambda tool: len(tool.children))]
    if len(leaders) == 1:
        call.parents, call.within = [leaders[0]], leaders[0]
    else:
        model = leaders[-1].parents[0]
        call.parents, call.within = [model], model.within


def link_values(nodes: list[Node]) -> None:
    """Makes a step the child of the first whose output held a value that it sends."""
    producers: dict[str, Node] = {}
    own: set[str] = set()
    for node in nodes:
        if node.kind == "model":
            continue
        for _, text in _arguments(node):
            producer = producers.get(text)
            if producer is None:
                own.add(text)
            elif producer not in node.parents and not _overlap(producer, node):
                node.parents.append(producer)
        for key, text in _values(node.output):
            if text not in own and text not in producers and _is_distinctive(key, text):
                producers[text] = node


def _overlap(producer: Node, node: Node) -> bool:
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
    for path, leaf in islice(jsons.leaves(value), _MOST_VALUES):
        if type(leaf) in (str, int, float):
            yield str(path[-1]) if path else "", str(leaf)
