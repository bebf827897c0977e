"""Groups the differences between two runs under their root causes.

A root cause passes from a step whose result differs to that step's children, in either run.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from retape.cassettes.traces.mcp_steps import is_optional
from retape.cassettes.traces.steps import Step
from retape.replayer import text_changes
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.details import AboutStep, LedToMiss, OnlyMissing
from retape.replayer.diff.drift import same_hash
from retape.replayer.diff.step_comparison import StepComparison
from retape.replayer.noise.noise_free_key import call_key
from retape.replayer.report import RANK, Finding


class _StepId(NamedTuple):
    """Identifies a step across both runs. A paired step goes by its number in the new run."""

    in_new_run: bool
    number: int


class Causes:
    def __init__(self, alignment: Alignment, comparison: StepComparison) -> None:
        self._alignment, self._comparison = alignment, comparison
        self._old, self._new = alignment.old, alignment.new
        self._result_cause: dict[_StepId, Finding] = {}
        """Why a step's result differs. The step's children inherit this root cause."""
        self._conversation_cause: dict[_StepId, Finding] = {}
        """Why a model call's conversation differs, even if the model's answer is the same."""
        self._first_of_fault: dict[Hashable, Finding] = {}
        self._missed: dict[tuple[str, str | None], Finding] = {}
        """The root cause of each missed call, which an agent may send again."""
        self._merged: set[_StepId] = set()
        """The steps whose drift was added to an earlier finding about the same call."""
        self.roots: dict[int, Finding] = {}
        """The root cause behind each step of the new run that differs."""
        self.findings: list[Finding] = []

        timeline = list(self._timeline())
        self._found = {
            at: comparison.compare(step) if at.in_new_run else [comparison.missing(step)]
            for at, step in timeline
        }
        self._found |= {at: [] for at, step in timeline if not at.in_new_run and is_optional(step)}
        for at, step in timeline:
            self._merge_with_owner(at, step)
        first_miss = None
        for at, step in timeline:
            root = self._assign_root(at, step, first_miss)
            if root and at.in_new_run and step.source == "miss":
                self._fail_for_miss(at, step, root)
                first_miss = first_miss or root
                if step.args_sha:
                    self._missed.setdefault((step.tool, step.args_sha), root)
            self._pass_on(at, step, root)
        self._group_if_only_missing()

    def _group_if_only_missing(self) -> None:
        """Gives one root cause to a run that only lacks some calls, as a warm cache leaves it."""
        statuses = {run.outcome.exit_code or 0 for run in (self._old, self._new) if run.outcome}
        if not self.findings or len(statuses) > 1:
            return
        if any(f.pattern != "missing" or f.steps[-1].effect == "write" for f in self.findings):
            return
        first, *rest = self.findings
        if isinstance(detail := first.detail, AboutStep):
            first.caused_by = None
            first.detail = OnlyMissing(
                len(self.findings), step=detail.step, under_tool=detail.under_tool
            )
            for finding in rest:
                finding.caused_by = first

    def replace_roots(self, causes: dict[Finding, Finding]) -> None:
        """Moves each key of `causes`, and the findings that follow from it, under its value."""
        for finding in self.findings:
            finding.caused_by = causes.get(finding.caused_by or finding, finding.caused_by)
        self.roots = {step: causes.get(root, root) for step, root in self.roots.items()}

    def located(self) -> Iterator[tuple[Step, Finding]]:
        """Each finding, with the step that it was found at."""
        for at in self._found:
            if step := self._step(at):
                yield from ((step, finding) for finding in self._reported(at))

    def _timeline(self) -> Iterator[tuple[_StepId, Step]]:
        """The new run's steps, with each missing step after the step that it followed."""
        partners = self._alignment.partners
        missing_after: dict[int | None, list[Step]] = {}
        last = None
        for step in self._old.steps:
            if step.step in partners:
                # A tool that never ran is numbered where it was asked for, which is too early.
                earliest = 0 if step.call_id is None else last or 0
                last = max(earliest, partners[step.step].step)
            else:
                missing_after.setdefault(last, []).append(step)
        if last in missing_after and (miss := self._ending_miss(last or 0)):
            missing_after[miss.step] = missing_after.pop(last)
        yield from ((_StepId(False, old.step), old) for old in missing_after.get(None, ()))
        for step in self._new.steps:
            yield _StepId(True, step.step), step
            yield from ((_StepId(False, old.step), old) for old in missing_after.get(step.step, ()))

    def _ending_miss(self, after: int) -> Step | None:
        """A new call that missed and ended the agent, before it reached the remaining steps."""
        has_failed = self._new.outcome and self._new.outcome.exit_code
        ending = [step for step in self._new.steps if step.step > after]
        if not has_failed or any(step.step in self._alignment.pairs for step in ending):
            return None
        return next((step for step in ending if step.source == "miss"), None)

    def _baseline_id(self, number: int) -> _StepId:
        partner = self._alignment.partners.get(number)
        return _StepId(True, partner.step) if partner else _StepId(False, number)

    def _step(self, at: _StepId) -> Step | None:
        return (self._new if at.in_new_run else self._old).numbered.get(at.number)

    def _parents(self, at: _StepId, step: Step) -> list[_StepId]:
        if not at.in_new_run:
            return [self._baseline_id(number) for number in step.parents]
        before = self._alignment.pairs.get(step.step)
        old = [self._baseline_id(number) for number in before.parents] if before else []
        return [_StepId(True, number) for number in step.parents] + old

    def _owner(self, at: _StepId, step: Step) -> _StepId | None:
        """The tool that made a call. If changed arguments hide the link, the baseline's is used."""
        before = self._alignment.pairs.get(step.step) if at.in_new_run else step
        known = self._baseline_id(before.within) if before and before.within is not None else None
        if not at.in_new_run or step.within is None:
            return known
        unclaimed = _is_service_call(step) and step.within not in step.parents
        return known if known and unclaimed else _StepId(True, step.within)

    def _merge_with_owner(self, at: _StepId, step: Step) -> None:
        """Keeps a tool and a call that the tool made from both reporting the same difference."""
        owner = self._owner(at, step) if self._found[at] else None
        tool = self._step(owner) if owner else None
        if owner is None or tool is None:
            return
        of_tool, is_call = self._found[owner], _is_service_call(step)
        if of_tool and of_tool[0].pattern in ("drift", "echo"):
            # The call explains why the tool's result differs.
            self._found[owner] = []
            first = self._found[at][0]
            if is_call and first.pattern == "drift" and first.cause:
                first.severity = max(first.severity, of_tool[0].severity, key=RANK.__getitem__)
        elif of_tool and is_call:
            # The tool explains why the call differs, but a new write must still be reported.
            unreported = all(finding.pattern != "mutation" for finding in of_tool)
            self._found[at] = [f for f in self._found[at] if f.pattern == "mutation" and unreported]
        for finding in self._found[at] if is_call else ():
            finding.tool, finding.steps = tool.tool, [tool, *finding.steps]
            if isinstance(finding.detail, AboutStep):
                finding.detail = replace(finding.detail, under_tool=tool.tool)

    def _assign_root(self, at: _StepId, step: Step, first_miss: Finding | None) -> Finding | None:
        """Finds the root cause that affects a step, and puts the step's findings under it."""
        found, parents = self._found[at], self._parents(at, step)
        root = next((self._result_cause[p] for p in parents if p in self._result_cause), None)
        from_conversation = self._conversation_cause.get(parents[0]) if parents else None
        if found:
            first = found[0]
            if write := self._comparison.echoes.get(first):
                in_new_run = self._new.numbered.get(write.step) is write
                root = self._result_cause.get(_StepId(in_new_run, write.step), root)
            elif step.kind == "model" and (
                first in self._comparison.inherited or first.pattern == "drift"
            ):
                root = root or from_conversation
            elif first.pattern == "missing" or _is_unrecorded_model_call(first, step):
                root = root or first_miss
            if step.source == "miss" and at.in_new_run:
                root = root or self._missed.get((step.tool, step.args_sha))
            earlier = self._first_of_fault.setdefault(_fault_key(first, step), first)
            if earlier is not first and earlier.pattern == "drift" and earlier.caused_by is root:
                earlier.steps += first.steps
                found = []
                self._merged.add(at)
            root = root or earlier.caused_by or earlier
            for finding in found:
                finding.caused_by = None if finding is root else root
            self.findings += found
        if step.kind == "model" and (cause := root or from_conversation):
            self._conversation_cause[at] = cause
        return root

    def _reported(self, at: _StepId) -> list[Finding]:
        return [] if at in self._merged else self._found[at]

    def _fail_for_miss(self, at: _StepId, step: Step, root: Finding) -> None:
        """A miss fails the replay, even when it is reported through its tool or its root cause."""
        owner = self._owner(at, step) if step.kind != "model" else None
        finding = (self._reported(at) or (owner and self._found[owner]) or [root])[0]
        if finding.severity != "fatal":
            finding.severity = "fatal"
            finding.detail = LedToMiss(finding.detail, step.step, step.tool)

    def _pass_on(self, at: _StepId, step: Step, root: Finding | None) -> None:
        """Records `root` for the steps that use this step's result, if the result is affected."""
        before = self._alignment.pairs.get(step.step) if at.in_new_run else None
        same_answer = before is not None and same_hash(before.output_sha, step.output_sha)
        if root is None or (same_answer and (step.kind == "model" or not self._reported(at))):
            return
        self._result_cause[at] = root
        if at.in_new_run:
            self.roots[step.step] = root
            if first_try := self._comparison.repeats.get(step.step):
                # A step that used the first answer in the baseline may have used this miss instead.
                self._result_cause.setdefault(_StepId(True, first_try.step), root)
        owner = self._owner(at, step)
        if owner and not self._has_same_result(owner):
            self._result_cause.setdefault(owner, root)

    def _has_same_result(self, at: _StepId) -> bool:
        step, before = self._step(at), self._alignment.pairs.get(at.number)
        return bool(at.in_new_run and step and before and step.output_sha == before.output_sha)


def _is_service_call(step: Step) -> bool:
    """Whether a step is neither a model call nor a tool that ran inside the agent."""
    return step.kind != "model" and step.call_id is None


def _is_unrecorded_model_call(finding: Finding, step: Step) -> bool:
    """After a miss, such a call is the agent's retry, its fallback or its report of the error."""
    return finding.pattern == "added" and step.kind == "model" and step.source == "miss"


def _fault_key(finding: Finding, step: Step) -> Hashable:
    """A key that is equal for findings that show the same fault at different steps."""
    if finding.pattern == "drift":
        return call_key(step), step.args_sha
    if finding.pattern == "changed" and finding.changes:
        texts = [(c.old, c.new) for c in finding.changes if type(c.old) is type(c.new) is str]
        if step.kind == "model" and len(texts) == len(finding.changes):
            # An agent quotes its task in several prompts, such as one that asks for a title.
            return frozenset(edit for pair in texts for edit in text_changes.edits(*pair))
        return finding.tool, tuple(
            (c.where, repr([new for _, new in c.fragments()[0]])) for c in finding.changes
        )
    return finding
