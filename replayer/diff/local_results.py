"""The findings about tools inside the agent that are unchecked, or that never gave a result."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator

from msgspec.structs import replace

from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff import drift
from retape.replayer.diff.alignment import Alignment
from retape.replayer.json_changes import Change, changes
from retape.replayer.local_tools import local_tools
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.report import Amended, Detail, Finding


class UncheckedDrift(Detail, frozen=True):
    tool: str
    call_count: int = 1

    def describe(self) -> tuple[str, str]:
        calls = f" in {self.call_count:,} calls" * (self.call_count > 1)
        return f"{self.tool} is unchecked, and gave another result{calls}.", ""


class StoppedInTool(Amended, frozen=True):
    """A replay that ended between a model's call of a local tool and that tool's result."""

    tool: str

    def describe(self) -> tuple[str, str]:
        message, fix = self.difference.describe()
        return (
            f"{message} The result of {self.tool}, a tool inside the agent, never came.",
            f"{fix} If the tool crashed for want of a database or other local state, replay with "
            "--tools recorded, which serves a Python agent's tools without running them.",
        )


def unchecked_drift(
    alignment: Alignment,
    actual: tuple[Run, Run],
    unchecked: UncheckedResults,
    without_noise: Callable[[Step, list[Change]], list[Change]],
) -> list[Finding]:
    """One finding for each unchecked tool whose results differ. Nothing follows from it.

    `actual` has the aligned runs as they were before their excused values were reset.
    """
    olds, news = _originals(alignment.old, actual[0]), _originals(alignment.new, actual[1])
    found: dict[UncheckedDrift, Finding] = {}
    for step in alignment.new.steps:
        before = alignment.pairs.get(step.step)
        if not (before and before.status and step.status and unchecked.covers(before)):
            continue
        old, new = olds.get(before.step, before), news.get(step.step, step)
        differing = drift.step_changes(old, new) or list(changes(old.output, new.output))
        if not (differing := without_noise(step, differing)):
            continue
        detail = UncheckedDrift(step.tool)
        if finding := found.get(detail):
            finding.steps += [new, old]
            finding.detail = replace(detail, call_count=len(finding.steps) // 2)
        else:
            found[detail] = Finding(
                "drift", "expected", step.tool, [new, old], detail, differing, cause="environment"
            )
    return list(found.values())


def _originals(reset: Run, actual: Run) -> dict[int, Step]:
    """For each tool call of `reset`, that call in `actual`, where its number may be another."""

    def calls(run: Run) -> Iterator[tuple[Hashable, Step]]:
        for step in run.steps:
            if step.call_id is not None:
                asked_by = step.parents[0] if step.parents else 0
                yield (run.exchanges.get(asked_by, asked_by), step.call_id, step.tool), step

    waiting: dict[Hashable, deque[Step]] = {}
    for key, step in calls(actual):
        waiting.setdefault(key, deque()).append(step)
    return {step.step: waiting[key].popleft() for key, step in calls(reset) if waiting.get(key)}


def explain_stop(findings: list[Finding], alignment: Alignment) -> None:
    """Names the tool in the root cause of a replay that ended while a local tool was running."""
    new, pairs = alignment.new, alignment.pairs
    roots = [f for f in findings if f.caused_by is None and f.severity != "expected"]
    if not (new.replayed and len(roots) == 1 and roots[0].pattern in ("outcome", "missing")):
        return
    for step in local_tools(new):
        if step.status is None and step.step in pairs and pairs[step.step].status:
            if roots[0].steps and roots[0].steps[-1].step < pairs[step.step].step:
                return
            roots[0].detail = StoppedInTool(roots[0].detail, step.tool)
            return
