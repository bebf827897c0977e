"""How two outputs of one call differ: in shape, or only in value."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import UNSET

from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.model import Json
from retape.cassettes.traces.mcp_steps import lists_tools
from retape.cassettes.traces.outputs import kind_of
from retape.cassettes.traces.steps import Step
from retape.replayer.json_changes import ABSENT, Change, changes
from retape.replayer.noise.clocks import Span, parse
from retape.replayer.report import Finding

_RESPONSE_ID = re.compile(r"(?i)(x-)?(request|req|response|trace|span|correlation)[-_]?id")
_RESPONSE_ID_VALUE = re.compile(r"(chatcmpl|cmpl|gen|msg|req|resp)[-_]\w{4,}")
_CLOCK_FIELD = re.compile(
    r"(?i)created|timestamp|ts|now|server_?time|(generated|fetched|retrieved|served)_?at"
)
_STOPWATCH_FIELD = re.compile(
    r"(?i)(took|elapsed|latency|(response|processing|generation|query|execution)_?time)(_?m?s)?"
    r"|duration_?ms"
)
_VERSION_FIELD = re.compile(r"(?i)(api|schema)[-_]?version")


def same_hash(old: str, new: str) -> bool:
    """An abbreviated hash compares by prefix."""
    if old == new:
        return True
    old, new = (text.lower().removeprefix("sha256:").rstrip(".…") for text in (old, new))
    return bool(old and new) and (old.startswith(new) or new.startswith(old))


def output_changes(old: Json, new: Json) -> list[Change]:
    """The differences, less response ids and clocks."""
    return [change for change in changes(old, new) if not _is_incidental(change)]


def step_changes(old: Step, new: Step) -> list[Change]:
    """How the answers of two steps differ; empty when they mean the same."""
    found = []
    if old.status != new.status and None not in (old.status, new.status):
        found.append(Change("status", old.status, new.status))
    versions = [(step.schema or "").partition("@")[2] for step in (old, new)]
    if versions[0] != versions[1] and all(versions):
        found.append(Change("API version", *versions))
    if same_hash(old.output_sha, new.output_sha):
        return found
    if old.output is UNSET or new.output is UNSET or jsons.same(old.output, new.output):
        # No output was kept, or only a summary of it.
        kept = old.output is not UNSET and new.output is not UNSET
        summary = isinstance(old.output, dict) and "starts" in old.output
        hashes = [Change("output_sha", old.output_sha[:12], new.output_sha[:12])]
        return found + (hashes if summary or not kept else [])
    return found + [
        change
        for change in output_changes(old.output, new.output)
        if not (_is_now(change.old, old) and _is_now(change.new, new))
    ]


def _is_incidental(change: Change) -> bool:
    old, new = change.old, change.new
    if kind_of(old) != kind_of(new) or ABSENT in (old, new) or not change.path:
        return False
    key = str(change.path[-1])
    if key == "id":
        return all(_RESPONSE_ID_VALUE.match(str(value)) for value in (old, new))
    if _CLOCK_FIELD.fullmatch(key):
        readings = [parse(str(value)) for value in (old, new)]
        return len(change.path) <= 2 and all(hasattr(value, "hour") for value in readings)
    return bool(_RESPONSE_ID.fullmatch(key) or _STOPWATCH_FIELD.fullmatch(key))


def _is_now(value: Json, step: Step) -> bool:
    with suppress(ValueError, OverflowError):
        at = moment(step.ts)
        return hasattr(parse(str(value)), "hour") and Span(at, at).holds(str(value))
    return False


def drift(old: Step, new: Step, found: list[Change], distinct: int = 2) -> Finding:
    """The finding for one call whose answers differ by `found`."""
    message = f"{new.tool} drifted: {distinct} distinct outputs for the same call"
    finding = Finding("drift", "suspicious", new.tool, [new, old], message, "", found)
    comparable = not (old.failed or new.failed)
    if new.kind == "model" and comparable:
        finding.severity, finding.cause = "expected", "model"
        finding.message += ". A model samples its answers."
        return finding
    broken, added = _shape(old.output, new.output) if comparable else ([], [])
    version = any(
        _VERSION_FIELD.fullmatch(str(c.path[-1])) or c.path == "API version"
        for c in found
        if c.path
    )
    unseen = UNSET in (old.output, new.output) and old.schema and new.schema
    if comparable and lists_tools(new):
        finding.severity, finding.cause = "fatal" if broken else "suspicious", "tool"
        finding.message += f"; {', '.join([*broken, *added][:5]) or 'a definition changed'}."
        finding.fix = "Check the agent against the server's new tools, and record again."
    elif broken or added or version or (comparable and unseen and old.schema != new.schema):
        finding.severity, finding.cause = "fatal" if broken else "suspicious", "tool"
        notes = [*broken, *added][:5] or ["its version changed" if version else "its shape changed"]
        finding.message += f"; {', '.join(notes)}."
        finding.fix = "Update the code that parses this output."
        finding.changes.sort(key=lambda c: kind_of(c.old) == kind_of(c.new))
    else:
        finding.cause = "environment"
        finding.message += "." if comparable else "; one of them is a failure."
        finding.fix = "Add a freshness check, or pin the data that this call reads."
    return finding


def _shape(old: Json, new: Json) -> tuple[list[str], list[str]]:
    """Notes on the fields that were lost or retyped, and on those added."""
    if old is UNSET or new is UNSET:
        return [], []
    notes = list(_compare([old], [new], "$"))
    return [n for n in notes if not n.endswith("added")], [n for n in notes if n.endswith("added")]


def _compare(olds: Sequence[Json], news: Sequence[Json], path: str) -> Iterator[str]:
    """Compares all the values at one path, so that the items of a list count together."""
    kinds = [{kind_of(value) for value in values} - {"null"} for values in (olds, news)]
    if all(kinds) and not kinds[0] & kinds[1]:
        yield f"{path} was retyped from {min(kinds[0])} to {min(kinds[1])}"
        return
    items = [[item for v in values if isinstance(v, list) for item in v] for values in (olds, news)]
    if all(items):
        yield from _compare(items[0], items[1], f"{path}[*]")
    objects = [[value for value in values if isinstance(value, dict)] for values in (olds, news)]
    if not all(objects):
        return
    before, after = (_fields(values) for values in objects)
    for key in before | after:
        where = path + jsons.jsonpath((key,))[1:]
        if key in before and key in after:
            yield from _compare(before[key], after[key], where)
        elif not re.search(r"\d{2}|^\d| ", key):  # Such a key is data: an id or a date.
            # A field that only some items had may be optional.
            if key in after:
                yield f"{where} was added"
            elif len(before[key]) == len(objects[0]):
                yield f"{where} was lost"


def _fields(objects: list[dict[str, Json]]) -> dict[str, list[Json]]:
    fields: dict[str, list[Json]] = {}
    for item in objects:
        for key, value in item.items():
            fields.setdefault(key, []).append(value)
    return fields


def echo(old: Step, new: Step, found: list[Change], write: Step) -> Finding:
    message = (
        f"Step {new.step} reads what a differing write changed: {write.tool}, step {write.step}."
    )
    return Finding("echo", "expected", new.tool, [new, old, write], message, "", found)
