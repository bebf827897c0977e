"""Bad patterns within one run."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from msgspec import UNSET

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.settings import Rule, Severity, Thresholds
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff.drift import step_changes
from retape.replayer.diff.resources import PAGING, named_things
from retape.replayer.json_changes import Change
from retape.replayer.noise.noise_free_key import NoiseFreeKey, call_key
from retape.replayer.report import Finding

_ADVANCES = re.compile(r"cursor|page|offset|version|revision|etag|token")
_STAYS = re.compile(r"size|count|total|limit|^(per|prev|has|max|api|last|first)|start(?!ing)|s$")
_POSITIONS = ("cursor", "page", "offset")

type Calls = dict[Hashable, list[Step]]


class Occurrence(NamedTuple):
    finding: Finding
    identity: Hashable
    """The same for the same pattern in another run."""
    size: float = 1
    """A baseline with less of it does not excuse it."""


def calls(run: Run, rules: Sequence[Rule]) -> Calls:
    """The steps of a run, grouped by tool and arguments, generated values aside."""
    groups: Calls = defaultdict(list)
    quiet = NoiseFreeKey(run, rules)
    siblings = Counter(step.parents[:1] for step in run.steps if step.kind == "model")
    for step in run.steps:
        key: Hashable = step.tool, step.args_sha
        if step.kind != "model" or not step.args_sha:
            key = quiet.key(step)
        # A model step's arguments are only what is new. Its hash covers them all, noise included.
        elif siblings[step.parents[:1]] > 1 and (blanked := quiet.key(step)) != call_key(step):
            key = blanked, step.parents[:1]
        groups[key].append(step)
    return groups


def occurrences(
    run: Run, groups: Calls, thresholds: Thresholds, baseline: Run | None = None
) -> list[Occurrence]:
    stale = list(_stale(run))
    found = [*stale, *_exploring(groups, thresholds), *_fanout(run, thresholds, baseline)]
    stale_at = {step.step: o.finding for o in stale for step in o.finding.steps[:-1]}
    for key, steps in groups.items():
        if len(steps) > 1:
            for occurrence in _again(key, [step for step in steps if step.source != "miss"]):
                occurrence.finding.caused_by = stale_at.get(occurrence.finding.steps[-1].step)
                found.append(occurrence)
    if any(step.within is not None for step in run.steps):
        found = list(_one_level(run, found))
    return sorted(found, key=lambda occurrence: occurrence.finding.steps[0].step)


def _one_level(run: Run, found: list[Occurrence]) -> Iterator[Occurrence]:
    """Leaves out a pattern among calls when the tools that made them show it too."""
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


def _listed(steps: Sequence[Step]) -> str:
    names = [f"step {step.step}" for step in steps[:4]]
    last = f"{len(steps) - 4} more" if len(steps) > 4 else names.pop()
    return f"{', '.join(names)} and {last}" if names else last


def _again(key: Hashable, steps: list[Step]) -> Iterator[Occurrence]:
    """Tells a retry, a poll and a repeat apart."""
    if len(steps) < 2:
        return
    tool = steps[0].tool
    succeeded = [step for step in steps if step.status is None or not step.failed]
    if len(succeeded) < len(steps):
        pairs = [pair for pair in pairwise(steps) if pair[0].failed]
        if retried := list({step.step: step for pair in pairs for step in pair}.values()):
            message = f"The call was tried again after a failure: {_listed(retried)}."
            yield Occurrence(
                Finding("retry", "expected", tool, retried, message, ""), ("retry", key)
            )
    # A tool whose result never came back may not have run.
    succeeded = [step for step in succeeded if step.call_id is None or step.status]
    if len(succeeded) < 2:
        return
    first = succeeded[0]
    varies = any(
        step.output_sha != first.output_sha and step_changes(first, step) for step in succeeded
    )
    writes = first.effect == "write"
    if varies and not writes:
        message = f"The same call gave changing answers: {_listed(succeeded)}."
        yield Occurrence(Finding("poll", "expected", tool, succeeded, message, ""), ("poll", key))
        return
    severity: Severity = "fatal" if writes and not varies else "suspicious"
    same = "tool and arguments" if varies else "tool, arguments and output"
    message = f"The calls at {_listed(succeeded)} repeat{' a write' * writes}: same {same}."
    fix = "Cap the calls per step, or reuse the first result."
    finding = Finding("repeat", severity, tool, succeeded, message, fix)
    yield Occurrence(finding, ("repeat", key), len(succeeded))


def _stale(run: Run) -> Iterator[Occurrence]:
    replaced: dict[Hashable, dict[str, tuple[Json, Step]]] = {}
    sent: dict[Hashable, str] = {}
    found: dict[Hashable, Finding] = {}
    if all(step.output is UNSET for step in run.steps):
        return
    for step in run.steps:
        if step.kind == "model" or not isinstance(step.args, dict):
            continue
        for name, value in step.args.items():
            if type(value) not in (str, int) or not (word := _advancing(name)):
                continue
            scope = _scope(step, word)
            sent[scope] = str(value)
            if known := replaced.get(scope, {}).get(str(value)):
                newer, source = known
                if (finding := found.get((scope, step.tool))) is None:
                    message = f"Step {step.step} sends a {name} that step {source.step} replaced."
                    finding = found[scope, step.tool] = Finding(
                        "stale",
                        "suspicious",
                        step.tool,
                        [source],
                        message,
                        "Pass the new value on.",
                    )
                    finding.changes = [Change((name,), newer, value)]
                finding.steps.insert(-1, step)
        for word, value in _replacements(step) if sent and not step.failed else ():
            scope = _scope(step, word)
            if sent.get(scope, str(value)) != str(value):
                replaced.setdefault(scope, {}).setdefault(sent[scope], (value, step))
    for identity, finding in found.items():
        yield Occurrence(finding, ("stale", identity), len(finding.steps))


def _advancing(name: str) -> str | None:
    """Which kind of moving value a field holds, if any."""
    name = re.sub(r"[^a-z]", "", name.lower())
    if _STAYS.search(name):
        return None
    if re.fullmatch(r"(starting)?after|next|(next)?(pagetoken|continuationtoken)|nexttoken", name):
        return "cursor"
    match = _ADVANCES.search(name)
    return match[0] if match else None


def _scope(step: Step, word: str) -> Hashable:
    """A position belongs to one listing; a version or a token, to the thing that it is for."""
    if word not in _POSITIONS:
        return word, step.tool.partition("/")[2] * (step.kind == "http"), named_things(step)
    rest = {key: value for key, value in step.args.items() if not _advancing(key)}
    return word, step.tool, jsons.spell(rest)


def _replacements(step: Step) -> Iterator[tuple[str, Json]]:
    for path, value in islice(_outside_lists(step.output), 200):
        word = _advancing(path) if type(value) in (str, int) and value != "" else None
        # An output's plain `page` says where it is; only `next_page` says where to go.
        if word and (word not in ("page", "offset") or "next" in path.lower()):
            yield word, value


def _outside_lists(value: Json) -> Iterator[tuple[str, Json]]:
    for key, child in value.items() if isinstance(value, dict) else ():
        yield key, child
        yield from _outside_lists(child)


def _exploring(groups: Calls, thresholds: Thresholds) -> Iterator[Occurrence]:
    firsts: dict[str, list[Step]] = defaultdict(list)
    for steps in groups.values():
        if steps[0].kind != "model":
            firsts[steps[0].tool].append(steps[0])
    for tool, steps in firsts.items():
        if len(steps) < thresholds.exploring:
            continue
        names = {name for step in steps if isinstance(step.args, dict) for name in step.args}
        if paging := set(filter(PAGING.fullmatch, names)):
            steps = list({_spelled_without(step.args, paging): step for step in steps}.values())
        if len(steps) >= thresholds.exploring:
            message = f"{tool} was called with {len(steps)} different arguments."
            fix = "Tighten the tool's budget, or the prompt."
            finding = Finding("exploring", "suspicious", tool, steps, message, fix)
            yield Occurrence(finding, ("exploring", tool))


def _spelled_without(args: Json, names: set[str]) -> str:
    kept = {k: v for k, v in args.items() if k not in names} if isinstance(args, dict) else args
    return jsons.spell(kept)


def widths(run: Run) -> dict[int, int]:
    """How many tools each model step asked for."""
    models = [step.step for step in run.steps if step.kind == "model"]
    if not models:
        return {}
    asked = Counter(step.parents[0] for step in run.steps if step.kind == "tool" and step.parents)
    return {number: asked[number] for number in models}


def _fanout(run: Run, thresholds: Thresholds, baseline: Run | None) -> Iterator[Occurrence]:
    turns = widths(run)
    if max(turns.values(), default=0) < thresholds.fanout:
        return
    from statistics import median

    ranked = sorted(turns.values())
    # The run's own median leaves out its widest turn, which in a short run would set it.
    medians = [median(ranked[:-1] or [0])]
    if baseline and (before := widths(baseline)):
        medians.append(median(before.values()))
    wide = [
        n
        for n, w in turns.items()
        if w >= max(thresholds.fanout, thresholds.fanout_ratio * min(medians))
    ]
    for count, number in enumerate(wide):
        step = run.numbered[number]
        message = f"Step {number} asks for {turns[number]} tools; the median is {min(medians):g}."
        finding = Finding("fanout", "suspicious", step.tool, [step], message, "Offer fewer tools.")
        yield Occurrence(finding, ("fanout", count), turns[number])
