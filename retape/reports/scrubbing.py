"""Redacts a report whose runs came from trace files, which may hold unredacted secrets.

Only what will be shown is redacted, since a file may hold millions of steps.
"""

import attrs
from msgspec import UNSET
from msgspec.structs import replace

from retape.cassettes.model import Json
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.traces.steps import Step
from retape.replayer.json_changes import ABSENT, Change
from retape.replayer.report import Finding, Report, Text


def scrub(report: Report, redactor: Redactor, with_steps: bool = False) -> None:
    """Redacts `report` in place. Set `with_steps` if whole steps will be shown, as in HTML."""
    if all(run.exchanges for run in report.runs):
        return
    if with_steps:
        _scrub_steps(report, redactor)
    with_values = [f for f in report.findings if any(c.path != "output_sha" for c in f.changes)]
    for finding in with_values:
        learn(finding, redactor)
    for finding in with_values:
        finding.changes = [redacted(change, redactor) for change in finding.changes]
    for finding in report.findings:
        if finding.call and finding.caused_by:
            finding.call = replace(finding.call, args=redactor.value(finding.call.args))
    tools = {finding.tool for finding in report.findings if finding.tool}
    hidden = {tool: text for tool in tools if (text := redactor.text(tool)) != tool}
    for finding in report.findings:
        if finding.tool in hidden:
            finding.detail = Text(redactor.text(finding.message), finding.fix)
            finding.tool = hidden[finding.tool]


def learn(finding: Finding, redactor: Redactor) -> None:
    """Shows the finding's steps to `redactor`, since a field's name may mark a value as secret."""
    for step in finding.steps[:4]:
        redactor.value([step.args, None if step.output is UNSET else step.output])


def redacted(change: Change, redactor: Redactor) -> Change:
    """Redacts the change's values under their field's name, which may mark them as secret."""
    path = (change.path,) if isinstance(change.path, str) else change.path
    field = next((part for part in reversed(path) if isinstance(part, str)), "")

    def hidden(value: Json) -> Json:
        return value if value is ABSENT else next(iter(redactor.value({field: value}).values()))

    return Change(change.path, hidden(change.old), hidden(change.new))


def _scrub_steps(report: Report, redactor: Redactor) -> None:
    def clean(step: Step) -> Step:
        output = step.output if step.output is UNSET else redactor.value(step.output)
        return replace(
            step, tool=redactor.text(step.tool), args=redactor.value(step.args), output=output
        )

    cleaned = {id(step): clean(step) for run in report.runs for step in run.steps}
    for finding in report.findings:
        finding.steps = [cleaned.get(id(step), step) for step in finding.steps]
    report.runs[:] = [
        attrs.evolve(run, steps=[cleaned[id(step)] for step in run.steps]) for run in report.runs
    ]
