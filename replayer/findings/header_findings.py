"""Reports changed request headers: one finding for each header, however many calls sent it."""

from collections.abc import Iterable, Iterator
from itertools import islice

from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff.alignment import Alignment
from retape.replayer.json_changes import Change
from retape.replayer.matching.headers import HeaderChanges, HeaderComparison
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.noise.noise_free_key import scope
from retape.replayer.noise.rules import Applicable
from retape.replayer.report import Detail, Finding

_MAX_CANDIDATES = 300


class ChangedHeader(Detail, frozen=True):
    name: str
    counts: bool
    step: int
    step_count: int = 1
    missed: bool = False

    def describe(self) -> tuple[str, str]:
        more = self.step_count - 1
        steps = f"step {self.step}" + f" and {more:,} more" * bool(more)
        effect = "so the cassette has no answer for it" if self.missed else "which counts"
        message = f"The header {self.name} changed at {steps}"
        rule = f"""path = '$["header:{self.name}"]'"""
        return (
            f"{message}, {effect}." if self.counts else f"{message}.",
            "Undo the change, or record again if it is intended. "
            f"If the header does not count, add a rule with {rule}.",
        )


def add(found: list[Finding], run: Run, changed: Iterable[tuple[Step, HeaderChanges]]) -> None:
    """Adds to `found` the header changes of the steps of `run`."""
    misses = {
        finding.steps[0].step: finding
        for finding in found
        if finding.pattern in ("changed", "added") and finding.steps[0].run_id == run.id
        if finding.steps[0].source == "miss"
    }
    groups: dict[tuple[str, bool], tuple[Change, list[Step]]] = {}
    for step, changes in changed:
        counted = changes.counted
        if counted and (miss := misses.get(step.step)):
            if not miss.changes:
                miss.detail = ChangedHeader(_name(counted[0]), True, step.step, missed=True)
            miss.changes = [*miss.changes, *counted]
            continue
        for change in (*counted, *changes.minor):
            groups.setdefault((_name(change), change in counted), (change, []))[1].append(step)
    for (name, counts), (change, steps) in groups.items():
        first = steps[0]
        detail = ChangedHeader(name, counts, first.step, len(steps))
        tool = first.tool if first.kind == "model" else run.owner(first).tool
        finding = Finding("changed", "suspicious", tool, steps, detail, [change])
        # As with a changed argument, only a replay is bound to repeat its baseline.
        if counts and run.replayed and any(step.source != "live" for step in steps):
            finding.severity = "fatal"
        found.append(finding)


def _name(change: Change) -> str:
    return str(change.path[0]).partition(":")[2]


def between(
    alignment: Alignment, settings: Settings, noise: NoiseClassifier
) -> Iterator[tuple[Step, HeaderChanges]]:
    """The header changes between two runs. Only a run traced from a cassette has headers."""
    old, new = alignment.old, alignment.new
    if not (old.cassette and new.cassette):
        return
    steps = {index: old.numbered[number] for number, index in old.exchanges.items()}

    def rules_for(index: int, *args: dict[str, str]) -> Applicable:
        return Applicable(settings.rules, scope(old, steps[index]), *args)

    comparison = HeaderComparison(
        old.cassette, settings.match, noise, rules_for, {}, lambda _: True
    )
    # Equal calls may have changed places, so each is compared with the closest of its equals.
    unpaired: dict[str | None, dict[int, None]] = {}
    for index, step in steps.items():
        unpaired.setdefault(step.args_sha, {})[index] = None
    for number, position in new.exchanges.items():
        before = alignment.pairs.get(number)
        equals = unpaired.get(before.args_sha, {}) if before else {}
        headers = comparison.read(new.cassette.exchanges[position].request)
        if best := comparison.best(islice(equals, _MAX_CANDIDATES), headers):
            del equals[best[0]]
            comparison.accept(best[0], headers)
            yield new.numbered[number], best[1]
