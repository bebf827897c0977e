"""What a stored replay keeps of its report."""

from collections.abc import Callable
from typing import Any, Literal

import attrs

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run
from retape.cassettes.wording import cut
from retape.replayer.report import Report

_MOST_FINDINGS = 100
_MOST_BYTES = 200_000
_MOST_STEPS = 20
_MOST_CHARS = 2000
_CAUSE_CHARS = 300


@attrs.frozen
class Verdict:
    word: Literal["pass", "fail"]
    cause: str
    findings: list[Any]
    """The first findings of the JSON report, with long values cut."""
    baseline: Run | None
    """The trace of the cassette. None if there was no cassette."""


def of_report(
    report: Report, cause: str, baseline: Run | None, redact: Callable[[str], str]
) -> Verdict:
    # A root cause comes before what follows from it, so `caused_by` holds in any prefix.
    first = attrs.evolve(report, findings=report.findings[:_MOST_FINDINGS])
    findings: Any = first.to_json()["findings"]
    kept: list[Any] = []
    size = 0
    for finding in findings:
        del finding["steps"][_MOST_STEPS:]
        for key in ("tool", "message", "fix"):
            finding[key] = _bounded(finding[key], redact)
        for change in finding["changes"]:
            change.update({key: _bounded(change[key], redact) for key in ("path", "old", "new")})
        size += len(jsons.encode(finding))
        if size > _MOST_BYTES and kept:
            break
        kept.append(finding)
    cause = cut(" ".join(redact(cause).split()), _CAUSE_CHARS)
    return Verdict("pass" if report.passed else "fail", cause, kept, baseline)


def with_run_renamed(findings: list[Any], old_id: str, new_id: str) -> list[Any]:
    """The findings, with each step of run `old_id` named as a step of run `new_id`."""

    def renamed(step: dict[str, Json]) -> dict[str, Json]:
        return step | {"run_id": new_id} if step["run_id"] == old_id else step

    return [finding | {"steps": list(map(renamed, finding["steps"]))} for finding in findings]


def _bounded(value: Json, redact: Callable[[str], str]) -> Json:
    """Redacts before it cuts, since the redactor cannot recognise part of a secret."""
    text = jsons.as_text(value)
    shown = cut(redact(text), _MOST_CHARS)
    return value if shown == text else shown
