"""Folds each difference under the one that it follows from.

A root cause reaches a step through a parent, in either run, whose result differs.
"""

import re
from collections.abc import Hashable, Iterator

from retape.cassettes.traces.mcp_steps import is_optional
from retape.cassettes.traces.steps import Step
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.drift import same_hash
from retape.replayer.diff.step_comparison import Differences
from retape.replayer.noise.noise_free_key import call_key
from retape.replayer.report import RANK, Finding

type Place = tuple[bool, int]
"""A step of the new run (True) or one that only the baseline has (False), and its number."""


class Causes:
    def __init__(self, alignment: Alignment, differences: Differences) -> None:
        self._alignment = alignment
        self._old, self._new = alignment.old, alignment.new
        self._differences = differences
        self._reach: dict[Place, Finding] = {}
        """The root cause that each place hands on."""
        self._history: dict[Place, Finding] = {}
        """The root cause that a model call's conversation carries, whatever it was answered."""
        self._alike: dict[Hashable, Finding] = {}
        self.roots: dict[int, Finding] = {}
        """The root cause behind each step of the new run that differs."""
        self.findings: list[Finding] = []

        self._found = {
            place: self._differences.at(step) if place[0] else [self._differences.missing(step)]
            for place, step in self._places()
        }
        self._found |= {p: [] for p, step in self._places() if not p[0] and is_optional(step)}
        for place, step in self._places():
            self._lift(place, step)
        first_miss = None
        for place, step in self._places():
            root = self._fold(place, step, first_miss)
            if place[0] and step.source == "miss":
                first_miss = first_miss or root

    def refold(self, causes: dict[Finding, Finding]) -> None:
        """Puts root causes, and all that follows from them, under the causes found for them."""
        for finding in self.findings:
            finding.caused_by = causes.get(finding.caused_by or finding, finding.caused_by)
        self.roots = {step: causes.get(root, root) for step, root in self.roots.items()}

    def _places(self) -> Iterator[tuple[Place, Step]]:
        """In the order they happened: a missing step right after the step that it followed."""
        partners = self._alignment.partners
        after: dict[int | None, list[Step]] = {}
        last = None
        for step in self._old.steps:
            if step.step in partners:
                # A tool that never ran is numbered where it was asked for, which is too early.
                earliest = 0 if step.call_id is None else last or 0
                last = max(earliest, partners[step.step].step)
            else:
                after.setdefault(last, []).append(step)
        yield from (((False, step.step), step) for step in after.get(None, ()))
        for step in self._new.steps:
            yield (True, step.step), step
            yield from (((False, old.step), old) for old in after.get(step.step, ()))

    def _of_old(self, number: int) -> Place:
        partner = self._alignment.partners.get(number)
        return (True, partner.step) if partner else (False, number)

    def _step(self, place: Place) -> Step | None:
        return (self._new if place[0] else self._old).numbered.get(place[1])

    def _parents(self, place: Place, step: Step) -> list[Place]:
        if not place[0]:
            return [self._of_old(number) for number in step.parents]
        before = self._alignment.pairs.get(step.step)
        old = [self._of_old(number) for number in before.parents] if before else []
        return [(True, number) for number in step.parents] + old

    def _owner(self, place: Place, step: Step) -> Place | None:
        """The tool that made this call. Wrong arguments can hide it, but the baseline knows."""
        before = self._alignment.pairs.get(step.step) if place[0] else step
        known = self._of_old(before.within) if before and before.within is not None else None
        if not place[0] or step.within is None:
            return known
        unclaimed = (
            step.kind != "model" and step.call_id is None and step.within not in step.parents
        )
        return known if known and unclaimed else (True, step.within)

    def _lift(self, place: Place, step: Step) -> None:
        """One cause is one finding: a tool and the calls that it makes do not both report it."""
        owner = self._owner(place, step) if self._found[place] else None
        tool = self._step(owner) if owner else None
        if owner is None or tool is None:
            return
        own = self._found[owner]
        is_call = step.kind != "model" and step.call_id is None
        if own and own[0].pattern in ("drift", "echo"):
            self._found[owner] = []
            first = self._found[place][0]
            if (
                is_call
                and first.pattern == "drift"
                and first.cause
                and RANK[own[0].severity] > RANK[first.severity]
            ):
                first.severity = own[0].severity
        elif own and is_call:
            unreported = all(finding.pattern != "mutation" for finding in own)
            self._found[place] = [
                f for f in self._found[place] if f.pattern == "mutation" and unreported
            ]
        if is_call:
            for finding in self._found[place]:
                finding.tool, finding.steps = tool.tool, [tool, *finding.steps]
                finding.message = re.sub(r"^Step", "Its call at step", finding.message)

    def _fold(self, place: Place, step: Step, first_miss: Finding | None) -> Finding | None:
        found, parents = self._found[place], self._parents(place, step)
        root = next((self._reach[p] for p in parents if p in self._reach), None)
        carried = next((self._history[p] for p in parents[:1] if p in self._history), None)
        if found:
            first = found[0]
            if write := self._differences.echoes.get(first):
                is_new = self._new.numbered.get(write.step) is write
                root = self._reach.get((is_new, write.step), root)
            elif step.kind == "model" and (
                first in self._differences.inherited or first.pattern == "drift"
            ):
                root = root or carried
            elif first.pattern == "missing":
                root = root or first_miss
            earlier = self._alike.setdefault(_sameness(first, step), first)
            if earlier is not first and earlier.pattern == "drift" and earlier.caused_by is root:
                earlier.steps += first.steps
                found = []
            root = root or earlier.caused_by or earlier
            for finding in found:
                finding.caused_by = None if finding is root else root
            self.findings += found

        if place[0] and step.source == "miss" and root:
            # A miss fails the replay, whichever finding has come to stand for it.
            lifted = self._owner(place, step) if step.kind != "model" else None
            standing = (found or (lifted and self._found[lifted]) or [root])[0]
            if standing.severity != "fatal":
                standing.severity = "fatal"
                standing.message += f" Step {step.step}, {step.tool}, is not in the cassette."
        before = self._alignment.pairs.get(step.step) if place[0] else None
        answered_alike = before is not None and same_hash(before.output_sha, step.output_sha)
        if step.kind == "model" and (cause := root or carried):
            self._history[place] = cause
        if root is None or (answered_alike and (step.kind == "model" or not found)):
            return root
        self._reach[place] = root
        if place[0]:
            self.roots[step.step] = root
        if place[0] and (first_try := self._differences.repeats.get(step.step)):
            # What used the first answer in the baseline may have used this refusal instead.
            self._reach.setdefault((True, first_try.step), root)
        owner = self._owner(place, step)
        if owner and self._hands_on(owner):
            self._reach.setdefault(owner, root)
        return root

    def _hands_on(self, owner: Place) -> bool:
        tool, before = self._step(owner), self._alignment.pairs.get(owner[1])
        return not (owner[0] and tool and before and tool.output_sha == before.output_sha)


def _sameness(finding: Finding, step: Step) -> Hashable:
    """Equal for findings that are one fault showing itself again."""
    if finding.pattern == "drift":
        return call_key(step), step.args_sha
    if finding.pattern == "changed" and finding.changes:
        return finding.tool, tuple((c.where, repr(c.brief()[1])) for c in finding.changes)
    return finding
