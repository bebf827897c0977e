"""Compares a run with its baseline."""

from collections.abc import Iterator

from retape.cassettes.model import Outcome
from retape.cassettes.steps import Run, Step
from retape.replayer.alignment import Alignment, call_key
from retape.replayer.changes import Change
from retape.replayer.findings import Finding, Severity
from retape.replayer.nearest import differences, nearest

_RECORD_AGAIN = "Undo the change, or record again if it is intended."
_MOST_EXPLAINED = 20


def diff(old: Run, new: Run) -> list[Finding]:
    alignment = Alignment(old, new)
    severity: Severity = "fatal" if new.replayed else "suspicious"
    recorded = {call_key(step) for step in old.steps} if new.replayed else set()
    findings: list[Finding] = []
    for step in new.steps:
        before = alignment.pairs.get(step.step)
        again = step.source == "miss" and call_key(step) in recorded
        note = " The recording of this very call was already played." * again
        if before is None:
            finding = Finding("added", severity, step.tool, [step], "", _RECORD_AGAIN)
            finding.message = f"Step {step.step} is a call that the baseline does not have.{note}"
            if step.source == "miss" and not again and len(findings) < _MOST_EXPLAINED:
                _add_nearest(finding, old, new)
            findings.append(finding)
        elif (changes := _changes(old, before, new, step)) or step.source == "miss":
            message = f"Step {step.step} differs from step {before.step} of the baseline.{note}"
            findings.append(
                Finding(
                    "changed", severity, step.tool, [step, before], message, _RECORD_AGAIN, changes
                )
            )
    for step in old.steps:
        if step.step not in alignment.partners:
            message = f"Step {step.step} of the baseline did not happen."
            findings.append(Finding("missing", severity, step.tool, [step], message, _RECORD_AGAIN))
    for before, step in alignment.moved():
        message = f"Step {step.step} was step {before.step} in the baseline."
        findings.append(Finding("reordered", "expected", step.tool, [step, before], message, ""))
    findings += _outcome(old.outcome, new.outcome)
    return findings


def _changes(old: Run, before: Step, new: Run, step: Step) -> list[Change]:
    if step.args_sha and (step.tool, step.args_sha) == (before.tool, before.args_sha):
        return []
    return differences((before.tool, old.args(before)), (step.tool, new.args(step)))


def _add_nearest(finding: Finding, old: Run, new: Run) -> None:
    step = finding.steps[0]
    closest = nearest((step.tool, new.args(step)), old.steps, lambda s: (s.tool, old.args(s)))
    if closest:
        finding.steps.append(closest)
        finding.changes = _changes(old, closest, new, step)
        finding.message += f" The nearest is its step {closest.step}, {closest.tool}."


def _outcome(old: Outcome | None, new: Outcome | None) -> Iterator[Finding]:
    before, after = old and old.exit_code, new and new.exit_code
    if after is None or after == (before or 0):
        return
    yield Finding(
        "outcome",
        "expected" if after == 0 else "fatal",
        None,
        [],
        f"The agent exited with status {after}, and in the baseline with {before or 0}.",
        "Record again to keep the fix." if after == 0 else "See the agent's own output.",
        [Change("exit status", before or 0, after)],
    )
