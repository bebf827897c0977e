"""Finds tool results inside model requests, exactly as the agent spelled them."""

from collections.abc import Iterator

import attrs

from retape.cassettes import jsons
from retape.cassettes.dialects import DIALECTS, reading
from retape.cassettes.dialects.base import Dialect, ToolResult
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run, Step

_MAX_DEPTH = 4
"""How far inside one item of a conversation a result can begin."""


@attrs.frozen
class Spelled:
    content: Json
    failed: bool = False
    path: jsons.Path = ()
    """Where `content` lies in its item of the conversation. Empty if it is part of a text."""
    fields: dict[str, Json] = attrs.Factory(dict)
    """The fields that make up the result: the one with `content`, and any mark of an error."""

    @property
    def text(self) -> str:
        match self.content:
            case str(text):
                return text
            case [{"json": value}]:
                return jsons.spell(value)
        blocks = reading.objects(self.content)
        if blocks and all(isinstance(block.get("text"), str) for block in blocks):
            return "".join(block["text"] for block in blocks)
        return jsons.spell(self.content)


def dialect_of(step: Step) -> Dialect | None:
    return next((dialect for dialect in DIALECTS if step.api == dialect.NAME), None)


def in_item(dialect: Dialect, item: Json) -> Iterator[tuple[ToolResult, Spelled]]:
    """Each result in one item of a conversation."""
    results = list(dialect.results(item))
    places = list(_places(dialect, item, item, ())) if results else []
    for result in results:
        for place in places:
            path, holder, fields = place
            key = next((k for k, v in fields.items() if _reads_as(v, result.output)), None)
            if key and (not result.id or result.id in holder.values()):
                places.remove(place)
                yield result, Spelled(fields[key], result.failed, (*path, key), fields)
                break
        else:
            yield result, Spelled(result.output, result.failed)


def recorded(run: Run, tool: Step, carrier: Step) -> Spelled:
    """The result of `tool`, from the request of the model call that carried it."""
    dialect = dialect_of(carrier)
    history = run.args(carrier).get(dialect.HISTORY) if dialect else None
    for item in reversed(history) if isinstance(history, list) else ():
        assert dialect
        for result, spelled in in_item(dialect, item):
            same_call = not (result.id and tool.call_id) or result.id == tool.call_id
            if same_call and jsons.sha(result.output) == tool.output_sha:
                return spelled
    return Spelled(tool.output, tool.failed)


def are_unclaimed(carrier: Step) -> bool:
    """Whether a model call sends tool results, although it follows from no earlier step."""
    dialect = dialect_of(carrier)
    if dialect is None or carrier.parents:
        return False
    items = reading.objects(carrier.args.get(dialect.HISTORY))
    return any(any(dialect.results(item)) for item in items)


def _reads_as(content: Json, output: Json) -> bool:
    return content == [{"json": output}] or jsons.same(reading.result(content), output)


def _places(
    dialect: Dialect, item: Json, value: Json, path: jsons.Path
) -> Iterator[tuple[jsons.Path, dict[str, Json], dict[str, Json]]]:
    """Each object that holds a result: its path, itself, and those of its fields that do."""
    if len(path) >= _MAX_DEPTH:
        return
    if isinstance(value, dict):
        if fields := {k: v for k, v in value.items() if dialect.in_result(item, (*path, k))}:
            yield path, value, fields
            return
        for key, child in value.items():
            yield from _places(dialect, item, child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            if isinstance(child, dict):
                yield from _places(dialect, item, child, (*path, index))
