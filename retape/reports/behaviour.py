"""The behaviour of two runs, as `replayer.diff.behaviour` gives it, as lines of text."""

from collections.abc import Iterator

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.wording import listed
from retape.reports.text import count, plain

_MAX_CALLS = 8
_MAX_NAMES = 12
_WIDTH = 200


def lines(behaviour: dict[str, Json]) -> Iterator[str]:
    """Plain lines with no indent. A line that starts with `-` is before, and `+` is after."""
    if tools := behaviour.get("tools"):
        yield from _tools(tools)
    if answer := behaviour.get("answer"):
        yield "answer:"
        yield from _pair(answer, *(_answer(answer[side]) for side in ("before", "after")))


def _tools(tools: Json) -> Iterator[str]:
    before, after, calls = tools["before"], tools["after"], tools["calls"]
    yield "tools:" if before == after else f"tools: {_names(before)} -> {_names(after)}"
    if not calls:
        yield "  the same calls, in another order"
    for call in calls[:_MAX_CALLS]:
        yield from _pair(call, _call(call["before"]), _call(call["after"]))
    if len(calls) > _MAX_CALLS:
        yield f"  … and {count(len(calls) - _MAX_CALLS, 'more call')}"


def _pair(entry: Json, before: str, after: str) -> Iterator[str]:
    for sign, text in (("-", before), ("+", after)):
        if text:
            yield f"{sign} {plain(text, _WIDTH)}"
    # The difference may lie in the part that was cut off.
    if entry["before"] and entry["after"] and max(len(before), len(after)) > _WIDTH:
        yield from (f"  {plain(change, 3 * _WIDTH)}" for change in entry["changes"])


def _names(names: list[str]) -> str:
    return listed([plain(name, 60) for name in names], _MAX_NAMES) or "(none)"


def _call(call: Json) -> str:
    if call is None:
        return ""
    args = call["args"]
    return f"{call['tool']} {args if isinstance(args, str) else jsons.spell(args)}"


def _answer(text: str | None) -> str:
    return "(no answer)" if text is None else jsons.spell(text)
