"""How two outputs of one call differ: in shape, or only in value."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import UNSET

from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.model import Json
from retape.cassettes.traces.mcp_steps import lists_tools
from retape.cassettes.traces.outputs import is_summary, json_type
from retape.cassettes.traces.steps import Step
from retape.replayer.diff.details import Echo
from retape.replayer.json_changes import ABSENT, Change, changes
from retape.replayer.noise.clocks import Span, parse
from retape.replayer.noise.shapes import LEARN_HINT, looks_like_noise
from retape.replayer.report import Detail, Finding
from retape.startup import lazy_pattern

_RESPONSE_ID = lazy_pattern(r"(?i)(x-)?(request|req|response|trace|span|correlation)[-_]?id")
_RESPONSE_ID_VALUE = lazy_pattern(r"(chatcmpl|cmpl|gen|msg|req|resp)[-_]\w{4,}")
_CLOCK_FIELD = lazy_pattern(
    r"(?i)created|timestamp|ts|now|server_?time|(generated|fetched|retrieved|served)_?at"
)
_STOPWATCH_FIELD = lazy_pattern(
    r"(?i)(took|elapsed|latency|(response|processing|generation|query|execution)_?time)(_?m?s)?"
    r"|duration_?ms"
)
_VERSION_FIELD = lazy_pattern(r"(?i)(api|schema)[-_]?version")
_API_VERSION = "API version"
_MOST_FIELDS = 5

type Reason = Literal["sampling", "definitions", "version", "shape", "values", "failure"]

_PIN = "Add a freshness check, or pin the data that this call reads."
_RESTORE = (
    "Check whether this tool's code has changed. If it has not, restore the files or other local "
    "state that it reads. Record again if the change is intended."
)
_TOOL_MODES = (
    "Or replay with --tools recorded, which serves a Python agent's tools without running them, "
    "or with --tools unchecked, which runs them and accepts any result."
)
_REPARSE = "Update the code that parses this output."
_WORDING: dict[Reason, tuple[str, str]] = {
    "sampling": (". A model samples its answers", ""),
    "definitions": (
        "; a definition changed",
        "Check the agent against the server's new tools, and record again.",
    ),
    "version": ("; its version changed", _REPARSE),
    "shape": ("; its shape changed", _REPARSE),
    "values": ("", _PIN),
    "failure": ("; one of them is a failure", _PIN),
}
"""For each reason, the end of the message when no field can be named, and the fix."""


class FieldChange(NamedTuple):
    path: str
    what: Literal["added", "lost", "retyped"]
    types: tuple[str, str] | None = None

    def __str__(self) -> str:
        types = " from {} to {}".format(*self.types) if self.types else ""
        return f"{self.path} was {self.what}{types}"


class Drift(Detail, frozen=True):
    tool: str
    reason: Reason
    fields: tuple[FieldChange, ...]
    """Lost and retyped fields come before added ones."""
    distinct_outputs: int
    like_noise: bool
    cassette: str | None
    """Set by a refresh, which compares a new answer with the answer in this file."""
    local: bool = False
    """Whether the tool ran inside the agent."""
    in_replay: bool = False

    def describe(self) -> tuple[str, str]:
        start = f"{self.tool} drifted: {self.distinct_outputs} distinct outputs for the same call"
        if self.cassette is not None:
            start = f"The answer differs from the one in {self.cassette}"
        elif self.in_replay:
            start = f"{self.tool} ran inside the agent, and its result is not the recorded one"
        end, fix = _WORDING[self.reason]
        if self.local and (fix == _PIN or self.in_replay):
            fix = _RESTORE
        if self.fields:
            end = f"; {', '.join(map(str, self.fields[:_MOST_FIELDS]))}"
        fix = LEARN_HINT if self.like_noise else fix
        return f"{start}{end}.", f"{fix} {_TOOL_MODES}" if self.local and self.in_replay else fix


def same_hash(old: str, new: str) -> bool:
    """Whether two hashes agree. An abbreviated hash is compared as a prefix."""
    if old == new:
        return True
    old, new = (text.lower().removeprefix("sha256:").rstrip(".…") for text in (old, new))
    return bool(old and new) and (old.startswith(new) or new.startswith(old))


def output_changes(old: Json, new: Json) -> list[Change]:
    """How two outputs differ, ignoring response ids, timestamps and durations."""
    return [change for change in changes(old, new) if not _is_incidental(change)]


def step_changes(old: Step, new: Step) -> list[Change]:
    """How the answers of two steps differ; empty when they mean the same."""
    found = []
    if old.status != new.status and None not in (old.status, new.status):
        found.append(Change("status", old.status, new.status))
    versions = [(step.schema or "").partition("@")[2] for step in (old, new)]
    if versions[0] != versions[1] and all(versions):
        found.append(Change(_API_VERSION, *versions))
    if same_hash(old.output_sha, new.output_sha):
        return found
    if old.output is UNSET or new.output is UNSET or jsons.same(old.output, new.output):
        # No output was kept, or only a summary, so the hashes are all that can be compared.
        kept = old.output is not UNSET and new.output is not UNSET
        hashes = [Change("output_sha", old.output_sha[:12], new.output_sha[:12])]
        return found + (hashes if is_summary(old.output) or not kept else [])
    return found + [
        change
        for change in output_changes(old.output, new.output)
        if not (_is_time_of_step(change.old, old) and _is_time_of_step(change.new, new))
    ]


def _is_incidental(change: Change) -> bool:
    old, new = change.old, change.new
    if json_type(old) != json_type(new) or ABSENT in (old, new) or not change.path:
        return False
    key = str(change.path[-1])
    if key == "id":
        return all(_RESPONSE_ID_VALUE.match(str(value)) for value in (old, new))
    if _CLOCK_FIELD.fullmatch(key):
        readings = [parse(str(value)) for value in (old, new)]
        return len(change.path) <= 2 and all(hasattr(value, "hour") for value in readings)
    return bool(_RESPONSE_ID.fullmatch(key) or _STOPWATCH_FIELD.fullmatch(key))


def _is_time_of_step(value: Json, step: Step) -> bool:
    with suppress(ValueError, OverflowError):
        at = moment(step.ts)
        return hasattr(parse(str(value)), "hour") and Span(at, at).holds(str(value))
    return False


def drift(
    old: Step,
    new: Step,
    found: list[Change],
    distinct_outputs: int = 2,
    *,
    in_replay: bool = False,
    cassette: str | None = None,
) -> Finding:
    """The finding for one call whose answers differ by `found`.

    With `in_replay`, changes that look like noise get the advice to learn a rule.
    """
    reason, fields = _classify(old, new, found)
    if reason in ("version", "shape"):
        found.sort(key=lambda c: json_type(c.old) == json_type(c.new))
    like_noise = in_replay and looks_like_noise(found)
    local = new.call_id is not None
    detail = Drift(
        new.tool, reason, fields, distinct_outputs, like_noise, cassette, local, in_replay
    )
    finding = Finding("drift", "suspicious", new.tool, [new, old], detail, found, cause="tool")
    if reason == "sampling":
        finding.severity, finding.cause = "expected", "model"
    elif reason in ("values", "failure"):
        finding.cause = "environment"
    if any(field.what != "added" for field in fields):
        finding.severity = "fatal"
    return finding


def _classify(old: Step, new: Step, found: list[Change]) -> tuple[Reason, tuple[FieldChange, ...]]:
    paths = [change.path for change in found if change.path]
    new_version = any(p == _API_VERSION or _VERSION_FIELD.fullmatch(str(p[-1])) for p in paths)
    if old.failed or new.failed:
        return "version" if new_version else "failure", ()
    if new.kind == "model":
        return "sampling", ()
    kept = old.output is not UNSET and new.output is not UNSET
    changed = _field_changes([old.output], [new.output], "$") if kept else ()
    fields = tuple(sorted(changed, key=lambda field: field.what == "added"))
    if lists_tools(new):
        return "definitions", fields
    if new_version:
        return "version", fields
    new_schema = not kept and old.schema and new.schema and old.schema != new.schema
    return "shape" if fields or new_schema else "values", fields


def _field_changes(olds: Sequence[Json], news: Sequence[Json], path: str) -> Iterator[FieldChange]:
    """Compares all the values at one path, so that the items of a list count together."""
    kinds = [{json_type(value) for value in values} - {"null"} for values in (olds, news)]
    if all(kinds) and not kinds[0] & kinds[1]:
        yield FieldChange(path, "retyped", (min(kinds[0]), min(kinds[1])))
        return
    items = [[item for v in values if isinstance(v, list) for item in v] for values in (olds, news)]
    if all(items):
        yield from _field_changes(items[0], items[1], f"{path}[*]")
    objects = [[value for value in values if isinstance(value, dict)] for values in (olds, news)]
    if not all(objects):
        return
    before, after = (_fields(values) for values in objects)
    for key in before | after:
        where = path + jsons.jsonpath((key,))[1:]
        if key in before and key in after:
            yield from _field_changes(before[key], after[key], where)
        elif not re.search(r"\d{2}|^\d| ", key):  # An id or a date as a key is not a field.
            # A field that only some items had may be optional.
            if key in after:
                yield FieldChange(where, "added")
            elif len(before[key]) == len(objects[0]):
                yield FieldChange(where, "lost")


def _fields(objects: list[dict[str, Json]]) -> dict[str, list[Json]]:
    fields: dict[str, list[Json]] = {}
    for item in objects:
        for key, value in item.items():
            fields.setdefault(key, []).append(value)
    return fields


def echo(old: Step, new: Step, found: list[Change], write: Step) -> Finding:
    """The finding for a read whose answer differs because `write` differs."""
    detail = Echo(write.tool, write.step, step=new.step)
    return Finding("echo", "expected", new.tool, [new, old, write], detail, found)
