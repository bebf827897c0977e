"""Pairs the steps of two runs into rows, and chooses which rows a long comparison shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import attrs

from retape.cassettes import jsons
from retape.cassettes.settings import Rule
from retape.cassettes.traces.steps import Step
from retape.pages.timeline import in_tree_order
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.drift import same_hash
from retape.replayer.report import Finding, Report

MAX_ROWS = 200
_MIN_FOLDED = 4


@attrs.define(eq=False)
class Row:
    number: int
    old: Step | None
    new: Step | None
    differs: bool
    findings: list[Finding] = attrs.Factory(list)
    """The findings in state `new` that are about this row, in the report's order."""


@attrs.frozen
class Stretch:
    """Consecutive rows that are displayed in the same way."""

    rows: list[Row]
    display: str
    """One of shown, folded and omitted."""


class Pairing:
    def __init__(self, report: Report, rules: Sequence[Rule]) -> None:
        self._runs = report.runs
        alignment = Alignment(report.runs[0], report.runs[1], rules)
        self.rows = [
            Row(number, old, new, _differ(old, new))
            for number, (old, new) in enumerate(_pairs(alignment))
        ]
        self._by_step = {
            (side, step.step): row
            for row in self.rows
            for side, step in enumerate((row.old, row.new))
            if step
        }
        for finding in report.findings:
            if finding.state == "new" and finding.steps and (row := self._row(finding.steps[0])):
                row.findings.append(finding)
        self.kept = set(islice(dict.fromkeys(self._by_importance(report)), MAX_ROWS))

    def side(self, step: Step) -> int | None:
        """0 for a step of the baseline, 1 for a step of the new run. The runs may share an id."""
        sides = [side for side in (1, 0) if self._runs[side].id == step.run_id]
        exact = [side for side in sides if self._runs[side].numbered.get(step.step) is step]
        return next(iter(exact or sides), None)

    def kept_row(self, step: Step) -> Row | None:
        row = self._row(step)
        return row if row and row.number in self.kept else None

    def stretches(self) -> Iterator[Stretch]:
        notable = {row.number for row in self.rows if row.differs or row.findings}

        def display(row: Row) -> str:
            if row.number not in self.kept:
                return "omitted"
            near = notable & {row.number - 1, row.number, row.number + 1}
            return "shown" if near or len(self.rows) <= 20 else "folded"

        for how, group in groupby(self.rows, display):
            rows = list(group)
            yield Stretch(rows, "shown" if how == "folded" and len(rows) < _MIN_FOLDED else how)

    def _row(self, step: Step) -> Row | None:
        side = self.side(step)
        return None if side is None else self._by_step.get((side, step.step))

    def _by_importance(self, report: Report) -> Iterator[int]:
        """Row numbers: around root causes, around other findings, around differences, the rest."""
        for finding in sorted(report.findings, key=lambda finding: finding.caused_by is not None):
            if finding.state == "new" and finding.steps and (row := self._row(finding.steps[0])):
                yield from self._around(row)
        for row in self.rows:
            yield from self._around(row) if row.differs else ()
        if len(self.rows) <= MAX_ROWS:
            yield from range(len(self.rows))

    def _around(self, row: Row) -> list[int]:
        return [n for n in (row.number, row.number - 1, row.number + 1) if 0 <= n < len(self.rows)]


def is_comparison(report: Report) -> bool:
    """Whether the report compares two runs. A check or refresh of two runs does not."""
    return len(report.runs) == 2 and not report.gate_all and "refresh" not in report.extra


def _pairs(alignment: Alignment) -> Iterator[tuple[Step | None, Step | None]]:
    """Pairs in the new run's timeline order. A baseline-only step follows the pair before it."""
    missing: dict[int | None, list[Step]] = defaultdict(list)
    anchor = None
    for step in in_tree_order(alignment.old):
        if step.step in alignment.partners:
            anchor = step.step
        else:
            missing[anchor].append(step)
    yield from ((step, None) for step in missing[None])
    for new in in_tree_order(alignment.new):
        yield (old := alignment.pairs.get(new.step)), new
        yield from ((step, None) for step in (missing[old.step] if old else ()))


def _differ(old: Step | None, new: Step | None) -> bool:
    return not (
        old
        and new
        and old.tool == new.tool
        and (old.status == new.status or None in (old.status, new.status))
        and same_hash(old.output_sha, new.output_sha)
        and jsons.same(old.args, new.args)
    )
