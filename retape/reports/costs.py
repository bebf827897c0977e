"""The cost of runs, for `show` and `diff`."""

from collections.abc import Iterator

from retape.cassettes.traces import cost
from retape.cassettes.traces.steps import Run
from retape.replayer.report import Report


def lines(run: Run) -> Iterator[str]:
    if total := cost.total(run):
        yield f"cost {total}"


def add_to_diff(report: Report) -> None:
    old, new = report.runs
    totals = cost.total(old), cost.total(new, old)
    if any(totals):
        report.notes.append(f"cost {totals[0]} -> {totals[1]}")
        report.extra["cost"] = [{"usd": t.usd, "unpriced": t.unpriced} for t in totals]
