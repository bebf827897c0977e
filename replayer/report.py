"""A finding is one difference or bad pattern; a report is the findings of one comparison."""

from collections.abc import Iterable, Mapping
from typing import Literal

import attrs
import msgspec

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.settings import Pattern, Severity, SeverityRule, Tool, matches_glob
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.json_changes import ABSENT, Change
from retape.replayer.tool_use import ToolUse, tool_use

RANK: dict[str, int] = {"expected": 0, "suspicious": 1, "fatal": 2, "never": 3}
_MOST_CHANGES = 50


@attrs.frozen
class Advice:
    """A model's label for a finding. The label never changes the verdict."""

    pattern: str
    severity: Severity
    fix: str


class Detail(msgspec.Struct, frozen=True):
    """The facts of a finding. Each kind of finding has a subclass, which also holds its wording.

    Code that needs a fact reads a field of the subclass, and never the message.
    """

    def describe(self) -> tuple[str, str]:
        """The message, and the fix, which is empty when there is nothing to do."""
        raise NotImplementedError

    def against(self, baseline: str) -> "Detail":
        """The same facts, worded with `baseline` as the name of the earlier run."""
        return self


class Amended(Detail, frozen=True):
    """The base of the details that add to the wording of another."""

    difference: Detail

    def against(self, baseline: str) -> Detail:
        return msgspec.structs.replace(self, difference=self.difference.against(baseline))


class Text(Detail, frozen=True):
    """Finished wording, which takes the place of the facts when a report is redacted."""

    message: str
    fix: str = ""

    def describe(self) -> tuple[str, str]:
        return self.message, self.fix


@attrs.define(eq=False)
class Finding:
    pattern: Pattern
    severity: Severity
    tool: str | None
    steps: list[Step]
    """The evidence. The first is the step that the finding is about."""
    detail: Detail
    changes: list[Change] = attrs.Factory(list)
    state: Literal["new", "known", "fixed"] = "new"
    cause: Literal["environment", "tool", "model"] | None = None
    caused_by: "Finding | None" = None
    """The root cause that this finding follows from."""
    advice: Advice | None = None
    baseline: str = "baseline"
    """What the wording calls the earlier run: "recording" in a replay."""
    call: Step | None = None
    """The tool call that changed, or is added or missing. A report shows it under any root."""
    run_id: str = ""
    """The run that a check of several runs found this in. A run's budget has no step to name it."""

    @property
    def message(self) -> str:
        return self.detail.against(self.baseline).describe()[0]

    @property
    def fix(self) -> str:
        return self.detail.against(self.baseline).describe()[1]


@attrs.frozen
class Report:
    findings: list[Finding]
    """Worst first, each root cause before what follows from it."""
    runs: list[Run]
    fail_on: str
    gate_all: bool = False
    """Whether each run was checked separately, with no baseline."""
    notes: list[str] = attrs.Factory(list)
    """Lines to show before the verdict."""
    extra: dict[str, Json] = attrs.Factory(dict)
    """Further fields for the JSON summary."""
    objection: str = ""
    """A reason for the command to fail even if no finding fails it."""
    local_tools: ToolUse | None = None
    """What became of the tools inside the agent, if the last run is a replay."""

    def gates(self, finding: Finding) -> bool:
        """Whether `finding` fails the command."""
        return finding.state == "new" and RANK[finding.severity] >= RANK[self.fail_on]

    def gates_any(self, *findings: Finding) -> bool:
        return any(map(self.gates, findings))

    @property
    def passed(self) -> bool:
        return not (self.objection or self.gates_any(*self.findings))

    @property
    def verdict(self) -> str:
        """The word that opens the summary. A fatal finding that is not set to fail is no pass."""
        if not self.passed:
            return "FAIL"
        return "DONE" if self.counts()["fatal"] else "PASS"

    def having_compared_nothing(self, reason: str) -> "Report":
        """This report as a failure, unless nothing is set to fail it."""
        if self.objection or self.fail_on == "never":
            return self
        return attrs.evolve(self, objection=f"nothing was compared: {reason}")

    def requiring_steps(self) -> "Report":
        """This report as a failure if a run of a diff, or every run of a check, has no step."""
        empty = [run.id for run in self.runs if not run.steps]
        if len(empty) < (len(self.runs) if self.gate_all else 1):
            return self
        return self.having_compared_nothing(f"run {empty[0]} has no steps" if empty else "no runs")

    def groups(self) -> dict[Finding, list[Finding]]:
        """Each root cause, with the findings that follow from it."""
        return _groups(self.findings)

    def counts(self) -> dict[str, int]:
        """New root causes, each counted by the worst severity in its group."""
        worst = [
            _worst([root, *rest]) for root, rest in self.groups().items() if root.state == "new"
        ]
        return {name: worst.count(RANK[name]) for name in ("fatal", "suspicious", "expected")}

    def to_json(self) -> dict[str, Json]:
        index = {finding: number for number, finding in enumerate(self.findings)}
        runs = [
            {
                "run_id": run.id,
                "steps": len(run.steps),
                "tokens": sum(step.tokens for step in run.steps),
                "exit_code": run.outcome and run.outcome.exit_code,
            }
            for run in self.runs
        ]
        summary = {**self.counts(), "findings": len(self.findings), "runs": runs, **self.extra}
        if self.objection:
            summary["objection"] = self.objection
        if self.runs and self.runs[-1].replayed and not self.gate_all:
            summary["requests"] = requests(self.runs[-1])
        if self.local_tools:
            summary["local_tools"] = attrs.asdict(self.local_tools)
        return {
            "verdict": "pass" if self.passed else "fail",
            "summary": summary,
            "findings": [
                {
                    "pattern": f.pattern,
                    "severity": f.severity,
                    "tool": f.tool,
                    "state": f.state,
                    "cause": f.cause,
                    "caused_by": index[f.caused_by] if f.caused_by else None,
                    "steps": [{"run_id": step.run_id, "step": step.step} for step in f.steps],
                    "changes": [_change(change) for change in f.changes[:_MOST_CHANGES]],
                    "message": f.message,
                    "fix": f.fix,
                    **({"tool_call": True} if f.call else {}),
                    **({"model_labelled": attrs.asdict(f.advice)} if f.advice else {}),
                }
                for f in self.findings
            ],
        }


def report(
    findings: list[Finding],
    runs: list[Run],
    fail_on: str,
    rules: Iterable[SeverityRule] = (),
    gate_all: bool = False,
    tools: Mapping[str, Tool] | None = None,
) -> Report:
    """Applies the severity `rules`, and sorts `findings` worst first. Ties keep their order."""
    if not gate_all and [run.replayed for run in runs] == [False, True]:
        for finding in findings:
            finding.baseline = "recording"
    for rule in rules:
        for finding in findings:
            if rule.pattern in (None, finding.pattern) and matches_glob(
                rule.tool, finding.tool or ""
            ):
                finding.severity = rule.level

    def precedence(group: list[Finding]) -> tuple[int, int]:
        return ("new", "known", "fixed").index(group[0].state), -_worst(group)

    groups = [[root, *rest] for root, rest in _groups(findings).items()]
    ordered = [finding for group in sorted(groups, key=precedence) for finding in group]
    use = tool_use(runs[-1], tools or {}) if runs and runs[-1].replayed and not gate_all else None
    return Report(ordered, runs, fail_on, gate_all, use.warnings() if use else [], local_tools=use)


def requests(run: Run) -> dict[str, int]:
    """How many of a run's requests were answered from each source."""
    sources = [step.source for step in run.steps if step.call_id is None]
    return {name: sources.count(name) for name in ("cassette", "miss", "live", "injected")}


def _groups(findings: list[Finding]) -> dict[Finding, list[Finding]]:
    groups: dict[Finding, list[Finding]] = {f: [] for f in findings if f.caused_by is None}
    for finding in findings:
        if finding.caused_by:
            groups[finding.caused_by].append(finding)
    return groups


def _worst(findings: list[Finding]) -> int:
    return max(RANK[finding.severity] for finding in findings)


def _change(change: Change) -> dict[str, Json]:
    shown, more = change.fragments()
    old, new = shown[0] if len(shown) == 1 else map(_joined, zip(*shown, strict=True))
    absent = {"absent": "old" if old is ABSENT else "new"} if ABSENT in (old, new) else {}
    old, new = map(_reported, (old, new))
    return {"path": change.where, "old": old, "new": new, **absent} | (
        {"more_fragments": more} if more else {}
    )


def _reported(value: Json) -> Json:
    """A number that a reader's float would round is reported as text."""
    if value is ABSENT:
        return None
    return jsons.spell(value) if jsons.holds_exact_number(value) else value


def _joined(fragments: tuple[str, ...]) -> str:
    first, *middle, last = fragments
    inner = (text.removeprefix("…").removesuffix("…") for text in middle)
    return " … ".join([first.removesuffix("…"), *inner, last.removeprefix("…")])
