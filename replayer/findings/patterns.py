"""Finds bad patterns within one run: repeats, stale values, exploring and wide turns."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from msgspec import UNSET

from retape.cassettes import jsons
from retape.cassettes.dialects import is_turn
from retape.cassettes.model import Json
from retape.cassettes.settings import Rule, Settings, Severity, Thresholds
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff.resources import PAGING, resource_ids
from retape.replayer.diff.tool_output import Outputs
from retape.replayer.json_changes import Change
from retape.replayer.noise.noise_free_key import NoiseFreeKey, call_key
from retape.replayer.report import Detail, Finding
from retape.startup import lazy_pattern

_ADVANCING_NAME = lazy_pattern(r"cursor|page|offset|version|revision|etag|token")
_CONSTANT_NAME = lazy_pattern(
    r"size|count|total|limit|^(per|prev|has|max|api|last|first)|start(?!ing)|s$"
)
_POSITIONS = ("cursor", "page", "offset")

type Calls = dict[Hashable, list[Step]]


class Occurrence(NamedTuple):
    finding: Finding
    identity: Hashable
    """A key that is equal for the same pattern in another run."""
    size: float = 1
    """How large the pattern is. It is `known` only if the baseline's is at least as large."""


class Retry(Detail, frozen=True):
    steps: tuple[int, ...]

    def describe(self) -> tuple[str, str]:
        return f"The call was tried again after a failure: {_listed(self.steps)}.", ""


class Poll(Detail, frozen=True):
    steps: tuple[int, ...]

    def describe(self) -> tuple[str, str]:
        return f"The same call gave changing answers: {_listed(self.steps)}.", ""


class Repeat(Detail, frozen=True):
    steps: tuple[int, ...]
    writes: bool
    output_varies: bool

    def describe(self) -> tuple[str, str]:
        same = "tool and arguments" if self.output_varies else "tool, arguments and output"
        calls = f"The calls at {_listed(self.steps)} repeat{' a write' * self.writes}"
        return f"{calls}: same {same}.", "Cap the calls per step, or reuse the first result."


class Exploring(Detail, frozen=True):
    tool: str
    distinct_calls: int

    def describe(self) -> tuple[str, str]:
        message = f"{self.tool} was called with {self.distinct_calls} different arguments."
        return message, "Tighten the tool's budget, or the prompt."


class Fanout(Detail, frozen=True):
    step: int
    tools: int
    median: float

    def describe(self) -> tuple[str, str]:
        message = f"Step {self.step} asks for {self.tools} tools; the median is {self.median:g}."
        return message, "Offer fewer tools."


class Stale(Detail, frozen=True):
    step: int
    argument: str
    replaced_at: int

    def describe(self) -> tuple[str, str]:
        message = f"Step {self.step} sends a {self.argument} that step {self.replaced_at} replaced."
        return message, f"Send the {self.argument} from the answer at step {self.replaced_at}."


def calls(run: Run, rules: Sequence[Rule]) -> Calls:
    """The steps of a run, grouped by tool and arguments, ignoring generated values."""
    groups: Calls = defaultdict(list)
    noise_free = NoiseFreeKey(run, rules)
    siblings = Counter(step.parents[:1] for step in run.steps if step.kind == "model")
    for step in run.steps:
        key: Hashable = step.tool, step.args_sha
        if step.kind != "model" or not step.args_sha:
            key = noise_free.key(step)
        # A model step's `args` hold only the new messages. Its hash covers the whole request,
        # noise included, so the noise-free key is used for turns that share a parent.
        elif siblings[step.parents[:1]] > 1 and (blanked := noise_free.key(step)) != call_key(step):
            key = blanked, step.parents[:1]
        groups[key].append(step)
    return groups


def occurrences(
    run: Run, groups: Calls, settings: Settings, baseline: Run | None = None
) -> list[Occurrence]:
    thresholds, outputs = settings.thresholds, Outputs([run], settings.rules)
    stale = list(_stale(run))
    found = [*stale, *_exploring(groups, thresholds), *_fanout(run, thresholds, baseline)]
    stale_at = {step.step: o.finding for o in stale for step in o.finding.steps[:-1]}
    for key, steps in groups.items():
        if len(steps) > 1:
            answered = [step for step in steps if step.source != "miss"]
            for occurrence in _repetitions(key, answered, outputs):
                occurrence.finding.caused_by = stale_at.get(occurrence.finding.steps[-1].step)
                found.append(occurrence)
    if any(step.within is not None for step in run.steps):
        found = list(_merge_with_owners(run, found))
    return sorted(found, key=lambda occurrence: occurrence.finding.steps[0].step)


def _merge_with_owners(run: Run, found: list[Occurrence]) -> Iterator[Occurrence]:
    """Leaves out a pattern among calls when the tools that made the calls show the same pattern."""
    reported = {(o.finding.pattern, step.step) for o in found for step in o.finding.steps}
    dropped = set()
    for occurrence in found:
        finding = occurrence.finding
        owners = [run.numbered.get(step.within or 0) for step in finding.steps]
        if all(owner and (finding.pattern, owner.step) in reported for owner in owners):
            dropped.add(finding)
            continue
        if finding.caused_by in dropped:
            finding.caused_by = None
        if owners[0] and finding.steps[0].kind == "http":
            finding.tool = owners[0].tool
        yield occurrence


def _listed(steps: Sequence[int]) -> str:
    names = [f"step {step}" for step in steps[:4]]
    last = f"{len(steps) - 4} more" if len(steps) > 4 else names.pop()
    return f"{', '.join(names)} and {last}" if names else last


def _repetitions(key: Hashable, steps: list[Step], outputs: Outputs) -> Iterator[Occurrence]:
    """Classifies the steps that make the same call as a retry, a poll or a repeat."""
    if len(steps) < 2:
        return
    tool = steps[0].tool
    succeeded = [step for step in steps if step.status is None or not step.failed]
    if len(succeeded) < len(steps):
        pairs = [pair for pair in pairwise(steps) if pair[0].failed]
        if retried := list({step.step: step for pair in pairs for step in pair}.values()):
            retry = Retry(tuple(step.step for step in retried))
            yield Occurrence(Finding("retry", "expected", tool, retried, retry), ("retry", key))
    # A tool whose result never came back may not have run.
    succeeded = [step for step in succeeded if step.call_id is None or step.status]
    if len(succeeded) < 2:
        return
    first = succeeded[0]
    varies = any(
        step.output_sha != first.output_sha and outputs.changes(first, step) for step in succeeded
    )
    writes = first.effect == "write"
    numbers = tuple(step.step for step in succeeded)
    if varies and not writes:
        yield Occurrence(Finding("poll", "expected", tool, succeeded, Poll(numbers)), ("poll", key))
        return
    severity: Severity = "fatal" if writes and not varies else "suspicious"
    finding = Finding("repeat", severity, tool, succeeded, Repeat(numbers, writes, varies))
    yield Occurrence(finding, ("repeat", key), len(succeeded))


def _stale(run: Run) -> Iterator[Occurrence]:
    """Finds calls that send a cursor, version or token that an earlier answer replaced."""
    replaced: dict[Hashable, dict[str, tuple[Json, Step]]] = {}
    sent: dict[Hashable, str] = {}
    found: dict[Hashable, Finding] = {}
    if all(step.output is UNSET for step in run.steps):
        return
    for step in run.steps:
        if step.kind == "model" or not isinstance(step.args, dict):
            continue
        for name, value in step.args.items():
            if type(value) not in (str, int) or not (kind := _advancing_kind(name)):
                continue
            scope = _scope(step, kind)
            sent[scope] = str(value)
            if known := replaced.get(scope, {}).get(str(value)):
                newer, source = known
                if (finding := found.get((scope, step.tool))) is None:
                    detail = Stale(step.step, name, source.step)
                    finding = Finding("stale", "suspicious", step.tool, [source], detail)
                    found[scope, step.tool] = finding
                    finding.changes = [Change((name,), newer, value)]
                finding.steps.insert(-1, step)
        for kind, value in _replacements(step) if sent and not step.failed else ():
            scope = _scope(step, kind)
            if sent.get(scope, str(value)) != str(value):
                replaced.setdefault(scope, {}).setdefault(sent[scope], (value, step))
    for identity, finding in found.items():
        yield Occurrence(finding, ("stale", identity), len(finding.steps))


def _advancing_kind(name: str) -> str | None:
    """Which kind of advancing value, such as a cursor or a version, a field's name suggests."""
    name = re.sub(r"[^a-z]", "", name.lower())
    if _CONSTANT_NAME.search(name):
        return None
    if re.fullmatch(r"(starting)?after|next|(next)?(pagetoken|continuationtoken)|nexttoken", name):
        return "cursor"
    match = _ADVANCING_NAME.search(name)
    return match[0] if match else None


def _scope(step: Step, kind: str) -> Hashable:
    """What a value belongs to: a listing for a position, a resource for a version or token."""
    if kind not in _POSITIONS:
        return kind, step.tool.partition("/")[2] * (step.kind == "http"), resource_ids(step)
    rest = {key: value for key, value in step.args.items() if not _advancing_kind(key)}
    return kind, step.tool, jsons.spell(rest)


def _replacements(step: Step) -> Iterator[tuple[str, Json]]:
    for path, value in islice(_fields_outside_lists(step.output), 200):
        kind = _advancing_kind(path) if type(value) in (str, int) and value != "" else None
        # In an output, `page` is the current page. Only `next_page` replaces the value sent.
        if kind and (kind not in ("page", "offset") or "next" in path.lower()):
            yield kind, value


def _fields_outside_lists(value: Json) -> Iterator[tuple[str, Json]]:
    for key, child in value.items() if isinstance(value, dict) else ():
        yield key, child
        yield from _fields_outside_lists(child)


def _exploring(groups: Calls, thresholds: Thresholds) -> Iterator[Occurrence]:
    distinct_calls: dict[str, list[Step]] = defaultdict(list)
    for steps in groups.values():
        if steps[0].kind != "model":
            distinct_calls[steps[0].tool].append(steps[0])
    for tool, steps in distinct_calls.items():
        if len(steps) < thresholds.exploring:
            continue
        names = {name for step in steps if isinstance(step.args, dict) for name in step.args}
        if paging := set(filter(PAGING.fullmatch, names)):
            steps = list({_spelled_without(step.args, paging): step for step in steps}.values())
        if len(steps) >= thresholds.exploring:
            finding = Finding("exploring", "suspicious", tool, steps, Exploring(tool, len(steps)))
            yield Occurrence(finding, ("exploring", tool))


def _spelled_without(args: Json, names: set[str]) -> str:
    kept = {k: v for k, v in args.items() if k not in names} if isinstance(args, dict) else args
    return jsons.spell(kept)


def tools_per_turn(run: Run) -> dict[int, int]:
    """How many tools each model step asked for."""
    models = [step.step for step in run.steps if is_turn(step.kind, step.api)]
    if not models:
        return {}
    asked = Counter(step.parents[0] for step in run.steps if step.kind == "tool" and step.parents)
    return {number: asked[number] for number in models}


def _fanout(run: Run, thresholds: Thresholds, baseline: Run | None) -> Iterator[Occurrence]:
    turns = tools_per_turn(run)
    if max(turns.values(), default=0) < thresholds.fanout:
        return
    # The run's own median leaves out the widest turn, which would dominate a short run.
    median = _median(sorted(turns.values())[:-1] or [0])
    if baseline and (before := tools_per_turn(baseline)):
        median = min(median, _median(sorted(before.values())))
    limit = max(thresholds.fanout, thresholds.fanout_ratio * median)
    wide = [run.numbered[number] for number, tools in turns.items() if tools >= limit]
    for index, step in enumerate(wide):
        detail = Fanout(step.step, turns[step.step], median)
        finding = Finding("fanout", "suspicious", step.tool, [step], detail)
        yield Occurrence(finding, ("fanout", index), detail.tools)


def _median(ranked: list[int]) -> float:
    """`statistics.median` is slow to import."""
    return (ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2
