"""JSON readers that the dialects share. Each treats null as absent."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from retape.cassettes import jsons
from retape.cassettes.dialects.base import Answer, Part, ToolDefinition, ToolResult, Usage
from retape.cassettes.model import Json

type Object = dict[str, Json]

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_MEDIA_BLOCKS = {"image", "image_url", "input_image", "document", "file", "input_file", "video"}


def text(value: Json) -> str:
    """`value` as a string. Raises ValueError for any other type."""
    if not isinstance(value, str | None):
        raise ValueError("expected text")
    return value or ""


def objects(value: Json) -> list[Object]:
    """The objects in `value`, if it is a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(value: Json) -> int:
    """`value` if it is a positive integer, or else 0."""
    return value if type(value) is int and value > 0 else 0


def usage(
    prompt: Json, output: Json, cached: Json = 0, reasoning: Json = 0, total: Json = 0
) -> Usage:
    prompt, output = count(prompt), count(output)
    return Usage(prompt, output, count(cached), count(reasoning), count(total) or prompt + output)


def with_cache_writes(counts: Usage, written: Json, for_an_hour: Json = 0) -> Usage:
    return replace(counts, cache_written=count(written), cache_written_1h=count(for_an_hour))


def present(value: Object | None, *, but: tuple[str, ...] = ()) -> Object:
    """The fields that are not null, except those named in `but`."""
    return {k: v for k, v in (value or {}).items() if v is not None and k not in but}


def arguments(value: Json) -> Json:
    """A call's arguments. Text that is cut short, or is not JSON, stays text."""
    if isinstance(value, str):
        return jsons.parsed(value) if value.strip() else {}
    return {} if value is None else value


def result(value: Json) -> Json:
    """A tool's output, with text blocks joined and JSON text parsed."""
    if isinstance(value, list) and value and all(map(_is_text_block, value)):
        value = "".join(block["text"] for block in value)
    return jsons.parsed(value) if isinstance(value, str) else value


def _is_text_block(block: Json) -> bool:
    return (
        isinstance(block, dict)
        and isinstance(block.get("text"), str)
        and (block.get("type") in _TEXT_BLOCKS or len(block) == 1)
    )


def parts(content: Json, read: Callable[[Object], Iterable[Part]]) -> Iterator[Part]:
    """The parts of a text, or of a list of blocks. `read` reads each block that is not text."""
    for block in content if isinstance(content, list) else [content]:
        if _is_text_block(block):
            yield block["text"]
        elif isinstance(block, dict):
            yield from read(block)
        elif block is not None:
            yield jsons.as_text(block)


def result_parts(found: ToolResult, read: Callable[[Object], Iterable[Part]]) -> Iterator[Part]:
    """A result, and then its text and attachments if it is a list of blocks that mixes them."""
    output = found.output
    if any(_MEDIA_BLOCKS & {str(b.get("type", next(iter(b), "")))} for b in objects(output)):
        yield replace(found, output="")
        yield from parts(output, read)
    else:
        yield found


def definition(tool: Object, schema: str) -> ToolDefinition:
    """A tool whose field `schema` has its parameters. A provider's own tool may have no name."""
    name = text(tool.get("name") or tool.get("type") or next(iter(tool), ""))
    return ToolDefinition(name, text(tool.get("description")), tool.get(schema))


def events(content: list[Json]) -> list[Object]:
    """The objects of a stream, without its end marker, its pings or an unfinished last event."""
    return objects([_repaired(event) if isinstance(event, str) else event for event in content])


def chunks(content: Json) -> list[Object]:
    """The objects of a stream, or the one object of an unstreamed answer.

    JSON lines arrive as text if their media type does not name them.
    """
    if isinstance(content, str):
        if not content.startswith("{"):
            raise ValueError("not JSON lines")
        content = content.split("\n")
    return events(content) if isinstance(content, list) else [content]


def _repaired(event: str) -> Json:
    # Some hosts cut text between the halves of a surrogate pair, which strict JSON refuses.
    with suppress(ValueError, RecursionError):
        return jsons.loads(
            json.dumps(json.loads(event), ensure_ascii=False).encode(errors="replace")
        )
    return None


def extras(**values: Json) -> list[Json]:
    """An `Answer.other` entry for each keyword argument that is not empty."""
    return [{kind: value} for kind, value in values.items() if value]


def alternative(answer: Answer) -> Json:
    """A further choice, as an `Answer.other` entry. The agent is assumed to use the first one."""
    calls = [{"name": call.name, "args": call.args} for call in answer.tool_calls]
    choice = {"text": answer.text, "tool_calls": calls, "finish": answer.finish}
    return {"choice": choice | ({"other": list(answer.other)} if answer.other else {})}
