"""Compares a run with its baseline."""

from collections.abc import Iterator, Sequence

from retape.cassettes.settings import Rule
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.causes import Causes
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.diff.resources import Writes
from retape.replayer.diff.step_comparison import Differences
from retape.replayer.json_changes import Change
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.report import Finding


def differences(
    old: Run, new: Run, rules: Sequence[Rule], noise: NoiseClassifier, noted: NoiseFindings
) -> tuple[list[Finding], dict[int, Finding]]:
    """The differences, and for each affected step of the new run, its root cause."""
    alignment = Alignment(old, new, rules)
    causes = Causes(alignment, Differences(alignment, noise, rules, noted))
    reordered = list(_reordered(alignment, causes))
    findings = [*causes.findings, *reordered]
    if outcome := _outcome(old, new):
        _blame(outcome, findings, alignment)
        findings.append(outcome)
    return findings, causes.roots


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
            if step.step in partners and other.step in partners and _in_sequence(step, other):
                now = partners[other.step].step < partners[step.step].step
                if now != (other.step < step.step):
                    swapped[step.step], swapped[other.step] = other, step
    overtaken: dict[Finding, Finding] = {}
    for before, step in moved:
        tool = alignment.new.owner(step).tool
        message = f"Step {step.step} was step {before.step} in the baseline"
        finding = Finding("reordered", "expected", tool, [step, before], f"{message}.", "")
        if other_step := swapped.get(before.step) or swapped.get(before.within or 0):
            finding.severity, finding.fix = "suspicious", "Make the two calls in a fixed order."
            finding.message = f"{message}, and passed {other_step.tool}, which shares its data."
            for read, write in ((before, other_step), (other_step, before)):
                root = causes.roots.get(partners[read.step].step)
                drifted = root and root.cause == "environment" and read in root.steps
                if root and drifted and write.effect == "write":
                    overtaken[root] = finding
        yield finding
    causes.refold(overtaken)


def _in_sequence(step: Step, other: Step) -> bool:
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
    ended = f"was killed by signal {-after}" if after < 0 else f"exited with status {after}"
    return Finding(
        "outcome",
        "expected" if after == 0 else "fatal",
        None,
        [],
        f"The agent {ended}; the baseline's status was {before or 0}.",
        "Record again to keep the fix." if after == 0 else "See the agent's own output.",
        [Change("exit status", before or 0, after)],
    )


def _blame(outcome: Finding, findings: list[Finding], alignment: Alignment) -> None:
    """A failure follows from the first thing that went wrong, or else explains an early end."""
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
