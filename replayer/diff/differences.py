"""Lists how a run differs from its baseline: in its steps, their order and its exit status."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retape.cassettes.settings import Rule
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff import local_results, tool_calls
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.causes import Causes
from retape.replayer.diff.details import ExitStatus, Reordered
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.diff.resources import Writes
from retape.replayer.diff.step_comparison import StepComparison
from retape.replayer.diff.write_order import swapped_writes
from retape.replayer.json_changes import Change
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.report import Finding


class Differences(NamedTuple):
    findings: list[Finding]
    roots: dict[int, Finding]
    """For each affected step of the new run, its root cause."""
    unreached: set[int]
    """The baseline's steps that the new run never completed, because of a miss or a failure."""
    alignment: Alignment


def differences(
    old: Run,
    new: Run,
    rules: Sequence[Rule],
    noise: NoiseClassifier,
    noted: NoiseFindings,
    unchecked: UncheckedResults,
    actual: tuple[Run, Run],
) -> Differences:
    """`actual` has both runs as they were before their excused values were reset."""
    alignment = Alignment(old, new, rules)
    comparison = StepComparison(alignment, noise, rules, noted, unchecked)
    causes = Causes(alignment, comparison)
    reordered = list(_reordered(alignment, causes))
    findings = [*causes.findings, *reordered]
    if outcome := _outcome(old, new):
        _link_outcome(outcome, findings, alignment)
        findings.append(outcome)
    local_results.explain_stop(findings, alignment)
    if unchecked.any:
        without_noise = comparison.without_noise
        findings += local_results.unchecked_drift(alignment, actual, unchecked, without_noise)
    failed = outcome is not None and outcome.severity != "expected"
    unreached = _unreached(alignment, failed)
    tool_calls.mark(causes.located(), alignment, unreached)
    return Differences(findings, causes.roots, unreached, alignment)


def _unreached(alignment: Alignment, failed: bool) -> set[int]:
    partners = alignment.partners
    unanswered = {
        before.step
        for before in alignment.old.steps
        if (step := partners.get(before.step))
        if step.source == "miss" or (step.call_id is not None and before.status and not step.status)
    }
    if not (failed or unanswered or alignment.new.has_misses):
        return set()
    last = max(partners.keys() - unanswered, default=0)
    return unanswered | {step.step for step in alignment.old.steps if step.step > last}


def _reordered(alignment: Alignment, causes: Causes) -> Iterator[Finding]:
    old, partners = alignment.old, alignment.partners
    moved = alignment.moved()
    if not moved:
        return
    swapped: dict[int, Step] = {}
    writes = Writes(step for step in old.steps if step.effect == "write")
    for step in old.steps:
        needed = [old.numbered[number] for number in step.parents if number in old.numbered]
        for other in (*needed, *writes.touching(step)):
            if step.step in partners and other.step in partners and _order_matters(step, other):
                comes_first = partners[other.step].step < partners[step.step].step
                if comes_first != (other.step < step.step):
                    swapped[step.step], swapped[other.step] = other, step
    dependent = swapped_writes(alignment, (before for before, _ in moved))
    swapped |= dependent
    # A what-if run is meant to differ.
    may_fail = old.knows_callers and not alignment.new.is_what_if
    caused_by_reordering: dict[Finding, Finding] = {}
    for before, step in moved:
        tool = alignment.new.owner(step).tool
        other_step = swapped.get(before.step) or swapped.get(before.within or 0)
        detail = Reordered(before.step, other_step.tool if other_step else None, step=step.step)
        finding = Finding("reordered", "expected", tool, [step, before], detail)
        if other_step:
            finding.severity = "fatal" if may_fail and before.step in dependent else "suspicious"
            for read, write in ((before, other_step), (other_step, before)):
                root = causes.roots.get(partners[read.step].step)
                drifted = root and root.cause == "environment" and read in root.steps
                if root and drifted and write.effect == "write":
                    caused_by_reordering[root] = finding
        yield finding
    causes.replace_roots(caused_by_reordering)


def _order_matters(step: Step, other: Step) -> bool:
    """Tools that one turn asked for may run in any order, and a model's turns follow its tools."""
    if "model" in (step.kind, other.kind):
        return False
    parallel = step.call_id is not None and step.parents[:1] == other.parents[:1]
    return not parallel and (
        step.within is other.within is None
        or other.step in step.parents
        or step.within == other.within
    )


def _outcome(old: Run, new: Run) -> Finding | None:
    before, after = (run.outcome.exit_code if run.outcome else None for run in (old, new))
    if after is None or after == (before or 0) or old.outcome is None:
        return None
    detail, change = ExitStatus(before or 0, after), Change("exit status", before or 0, after)
    return Finding("outcome", "expected" if after == 0 else "fatal", None, [], detail, [change])


def _link_outcome(outcome: Finding, findings: list[Finding], alignment: Alignment) -> None:
    """Puts a failing exit status under the first finding that is worse than expected.

    If the only such findings are steps missing from the end, the failure is their cause instead.
    """
    if outcome.severity == "expected":
        return
    last = max(alignment.partners, default=0)
    cut_short = []
    for finding in findings:
        root = finding.caused_by or finding
        if root.pattern == "missing" and root.steps[-1].step > last:
            cut_short.append(finding)
        elif finding.severity != "expected":
            outcome.caused_by = root
            break
    else:
        for finding in cut_short:
            finding.caused_by = outcome
