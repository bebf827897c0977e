"""The result of one scenario or test, in a form that can pass between processes as JSON."""

from collections.abc import Iterable
from typing import Any, Literal

import attrs

from retape.cassettes.convert import converter
from retape.cassettes.diagnostics import Notice
from retape.replayer.report import Report
from retape.suite.causes import Cause, causes, tolerated

type Status = Literal[
    "passed",
    "recorded",
    "updated",
    "accepted",
    "unchanged",
    "changed",
    "added",
    "deleted",
    "renamed",
    "failed",
    "missing",
    "error",
    "interrupted",
]

COMPARED: tuple[Status, ...] = ("unchanged", "changed", "added", "deleted", "renamed")
"""The statuses of a cassette that passes a comparison with its version at a commit."""
GOOD: tuple[Status, ...] = ("passed", "recorded", "updated", "accepted", *COMPARED)
_WARNING = "warning: "


@attrs.frozen
class Result:
    """Every text in a result is already redacted."""

    name: str
    cassette: str
    status: Status
    """`missing` is a scenario with no cassette, and `error` one that retape could not run."""
    message: str = ""
    """What went wrong, when no report says it."""
    report: dict[str, Any] | None = None
    revision: dict[str, Any] | None = None
    behaviour: dict[str, Any] | None = None
    """The tools called and the final answer, before and after, where they differ."""
    causes: tuple[Cause, ...] = ()
    warnings: tuple[str, ...] = ()
    output: str = ""
    """What the agent printed, if it was asked for."""
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return self.status in GOOD

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Result":
        return converter.structure(data, cls)


def of_replay(
    name: str,
    cassette: str,
    report: Report,
    notices: Iterable[Notice] = (),
    revision: dict[str, Any] | None = None,
) -> Result:
    """`revision` is the JSON of an update or an accept, which then decides the status."""
    status: Status = "passed" if report.passed else "failed"
    if revision and revision["refusal"]:
        status = "failed"
    elif revision and revision["written"]:
        status = "updated" if revision["mode"] == "update" else "accepted"
    warnings = [text for level, text in notices if level != "debug"]
    warnings += [note.removeprefix(_WARNING) for note in report.notes if note.startswith(_WARNING)]
    warnings += [f.message for f in report.findings if f.pattern == "escape"]
    warnings += tolerated(report) if status == "passed" else ()
    return Result(
        name,
        cassette,
        status,
        message=revision["refusal"] if revision else "",
        report=report.to_json(),
        revision=revision,
        behaviour=revision["behaviour"] if revision and revision["written"] else None,
        causes=tuple(causes(report)) if status == "failed" else (),
        warnings=tuple(warnings),
    )
