"""What the Python API gives back. These classes are public, and wrap the engine's private ones."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import attrs
import click
import msgspec

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import matches_glob
from retape.cassettes.traces.steps import Run
from retape.replayer import report
from retape.reports import terminal, tree


@attrs.frozen(kw_only=True)
class Step:
    """One line of a trace. docs/traces.md describes the fields."""

    run_id: str
    step: int
    tool: str
    args: Any
    output_sha: str
    tokens: int
    ts: str
    kind: Literal["model", "tool", "http"]
    args_sha: str | None
    output: Any
    schema: str | None
    effect: Literal["read", "write", "unknown"]
    parents: tuple[int, ...]
    latency_ms: float | None
    status: int | str | None
    usage: dict[str, Any] | None
    source: Literal["live", "cassette", "miss", "injected"] | None


class Trace:
    """The steps of one run. That of an open recording or replay holds those so far."""

    def __init__(self, run: Callable[[], Run]) -> None:
        self._run = run

    @property
    def run_id(self) -> str:
        return self._run().id

    @property
    def steps(self) -> list[Step]:
        fields = [field.name for field in attrs.fields(Step)]
        lines = [msgspec.structs.asdict(step) for step in self._run().steps]
        for line in lines:
            line["output"] = None if line["output"] is msgspec.UNSET else line["output"]
        return [Step(**{name: line[name] for name in fields}) for line in lines]

    @property
    def tokens(self) -> int:
        return sum(step.tokens for step in self._run().steps)

    @property
    def tools(self) -> list[str]:
        """The name of each tool step, in order."""
        return [step.tool for step in self._own() if step.kind == "tool"]

    def calls(self, tool: str) -> list[Step]:
        """The steps of one tool, model or endpoint. `*` stands for any text."""
        return [step for step in self._own() if matches_glob(tool, step.tool)]

    def _own(self) -> Iterator[Step]:
        """A tool and its own MCP call are one call."""
        run = self._run()
        counted = {step.step for step in run.counted}
        return (step for step in Trace(lambda: run).steps if step.step in counted)

    def __str__(self) -> str:
        return click.unstyle("\n".join(tree.lines(self._run())))

    def __repr__(self) -> str:
        return f"<Trace {tree.totals(self._run())}>"


@attrs.frozen(kw_only=True)
class Finding:
    """One finding, with the fields of the JSON report. docs/findings.md describes them."""

    pattern: str
    severity: Literal["expected", "suspicious", "fatal"]
    tool: str | None
    state: Literal["new", "known", "fixed"]
    cause: str | None
    caused_by: int | None
    steps: list[dict[str, Any]]
    changes: list[dict[str, Any]]
    message: str
    fix: str


class Report:
    """The findings of a replay, a diff or a check. As text, it is what the command prints."""

    def __init__(self, report: report.Report) -> None:
        self._report = report

    @property
    def passed(self) -> bool:
        return self._report.passed

    @property
    def findings(self) -> list[Finding]:
        """Worst first, each root cause before what follows from it."""
        fields = [field.name for field in attrs.fields(Finding)]
        return [Finding(**{name: f[name] for name in fields}) for f in self.to_json()["findings"]]

    def to_json(self) -> dict[str, Any]:
        return self._report.to_json()

    def __str__(self) -> str:
        return click.unstyle("\n".join(terminal.lines(self._report)))

    def __repr__(self) -> str:
        return f"<Report {'pass' if self.passed else 'fail'}: {terminal.summary(self._report)}>"


class ReplayError(AssertionError):
    """A replay had a finding at or above its `fail_on`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


class Session:
    """What `record` and `replay` give to their block."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        """A replay's findings, once its block has ended."""
        if self._report is None:
            raise RetapeError("only a replay has a report, and only once its block has ended.")
        return self._report
