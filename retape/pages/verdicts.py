"""Rebuilds a replay's report from what was stored, so that no page judges the run again."""

from typing import Any, Literal

import attrs
import msgspec

from retape.cassettes.model import Json
from retape.cassettes.settings import Settings, Severity
from retape.cassettes.traces.steps import Run
from retape.pages.library import Library, RunFilter, RunSummary
from retape.replayer.json_changes import ABSENT, Change
from retape.replayer.report import Advice, Finding, Report, Text, report

_NEWEST_SEARCHED = 200


class _Step(msgspec.Struct):
    run_id: str
    step: int


class _Change(msgspec.Struct):
    path: str
    old: Any = None
    new: Any = None
    absent: str | None = None


class _Finding(msgspec.Struct):
    pattern: Any
    severity: Severity
    message: str = ""
    fix: str = ""
    tool: str | None = None
    state: Literal["new", "known", "fixed"] = "new"
    cause: Literal["environment", "tool", "model"] | None = None
    caused_by: int | None = None
    steps: list[_Step] = []
    changes: list[_Change] = []
    tool_call: bool = False
    model_labelled: Advice | None = None


def latest_replay(library: Library) -> RunSummary | None:
    """The newest run that has a baseline. Beyond the newest runs, it is looked for by verdict."""
    newest = library.runs(RunFilter(), None, _NEWEST_SEARCHED)[0]
    if found := next((run for run in newest if run.baseline), None):
        return found
    judged = [
        run
        for wanted in (RunFilter(verdict="pass"), RunFilter(verdict="fail"))
        for run in library.runs(wanted, None, 1)[0]
        if run.baseline
    ]
    return max(judged, key=lambda run: run.started.timestamp() if run.started else 0, default=None)


def stored_report(
    about: RunSummary, stored: list[Json], runs: list[Run], settings: Settings
) -> Report:
    """A report with the stored verdict and findings. A step outside `runs` is left out."""
    empty = report([], runs, "never" if about.verdict == "pass" else "fatal", tools=settings.tools)
    try:
        entries = msgspec.convert(stored, list[_Finding])
    except msgspec.ValidationError as error:
        entries = []
        empty.notes.append(f"The stored findings cannot be read: {error}.")
    findings: list[Finding] = []
    for entry in entries:
        finding = _finding(entry, runs)
        if entry.caused_by is not None and 0 <= entry.caused_by < len(findings):
            cause = findings[entry.caused_by]
            finding.caused_by = cause.caused_by or cause
        findings.append(finding)
    rebuilt = attrs.evolve(empty, findings=findings)
    if about.verdict == "fail" and rebuilt.passed:
        return attrs.evolve(rebuilt, objection=about.cause or "the replay failed")
    return rebuilt


def _finding(entry: _Finding, runs: list[Run]) -> Finding:
    numbered = {run.id: run.numbered for run in runs}
    steps = [step for at in entry.steps if (step := numbered.get(at.run_id, {}).get(at.step))]
    return Finding(
        entry.pattern,
        entry.severity,
        entry.tool,
        steps,
        Text(entry.message, entry.fix),
        [_change(change) for change in entry.changes],
        entry.state,
        entry.cause,
        advice=entry.model_labelled,
        baseline="recording",
        call=steps[0] if entry.tool_call and steps else None,
    )


def _change(change: _Change) -> Change:
    old = ABSENT if change.absent == "old" else change.old
    new = ABSENT if change.absent == "new" else change.new
    return Change(change.path, old, new)
