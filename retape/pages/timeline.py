"""A run as rows on a time axis, each under the step that it branches from."""

import math
from collections import defaultdict
from datetime import UTC, datetime

import attrs

from retape.cassettes.traces.steps import Run, Step
from retape.reports.tree import branch

ROWS_A_PAGE = 200
_ROWS_AN_AXIS = 20
_DEEPEST = 5
_YEAR_MS = 365 * 86_400_000


@attrs.frozen
class Row:
    step: Step
    depth: int
    last: bool
    """Of the steps under the same one."""
    parallel: bool
    interval: tuple[float, float] | None
    """In milliseconds since the run began. None when the step has no usable time."""


@attrs.frozen
class Section:
    """Rows that share an axis. On one axis for a long run, every bar would be a hairline."""

    rows: list[Row]
    start: float
    end: float

    def percent(self, milliseconds: float) -> float:
        return round(99.4 * (milliseconds - self.start) / ((self.end - self.start) or 1), 2)


@attrs.frozen
class Timeline:
    sections: list[Section]
    """Those of one page."""
    page: int
    pages: int
    started: datetime | None
    duration: float


def moment(text: str) -> datetime | None:
    """In UTC, which is also what a time with no zone is taken for. None if `text` is no time."""
    try:
        parsed = datetime.fromisoformat(text.upper())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def latency(step: Step) -> float | None:
    given = step.latency_ms
    return given if given is not None and 0 <= given < _YEAR_MS else None


def lay_out(run: Run, page: int, chosen: int | None) -> Timeline:
    """The page that holds the `chosen` step, or else the one nearest to `page`."""
    moments = {step.step: at for step in run.steps if (at := moment(step.ts))}
    started = min(moments.values(), default=None)
    intervals = {}
    for number, at in moments.items():
        start = (at - (started or at)).total_seconds() * 1000
        intervals[number] = start, start + (latency(run.numbered[number]) or 0)
    rows = _rows(run, intervals)
    pages = max(1, math.ceil(len(rows) / ROWS_A_PAGE))
    if chosen is not None:
        page = [row.step.step for row in rows].index(chosen) // ROWS_A_PAGE + 1
    page = max(1, min(page, pages))
    rows = rows[(page - 1) * ROWS_A_PAGE : page * ROWS_A_PAGE]
    duration = max((end for _, end in intervals.values()), default=0)
    return Timeline(_sections(rows), page, pages, started, duration)


def branched(run: Run) -> list[Step]:
    """The steps in the timeline's order: each followed by those under it."""
    return [row.step for row in _rows(run, {})]


def _sections(rows: list[Row]) -> list[Section]:
    groups: list[list[Row]] = []
    for place, row in enumerate(rows):
        room = groups and min(len(groups[-1]), len(rows) - place) >= _ROWS_AN_AXIS
        if not groups or (room and row.depth == 0 and not row.parallel):
            groups.append([])
        groups[-1].append(row)
    sections = []
    for group in groups:
        edges = [edge for row in group for edge in row.interval or ()] or [0]
        sections.append(Section(group, min(edges), max(edges)))
    return sections


def _rows(run: Run, intervals: dict[int, tuple[float, float]]) -> list[Row]:
    children: dict[int | None, list[Step]] = defaultdict(list)
    for step in run.steps:
        children[branch(run, step)].append(step)

    def under(number: int | None, depth: int) -> list[Row]:
        steps = children.get(number, [])
        parallel = _overlapping({s.step: intervals[s.step] for s in steps if s.step in intervals})
        return [
            Row(step, depth, step is steps[-1], step.step in parallel, intervals.get(step.step))
            for step in reversed(steps)
        ]

    rows, pending = [], under(None, 0)
    while pending:
        rows.append(row := pending.pop())
        pending += under(row.step.step, min(row.depth + 1, _DEEPEST))
    return rows


def _overlapping(intervals: dict[int, tuple[float, float]]) -> set[int]:
    found: set[int] = set()
    holder, reach = 0, -math.inf
    for number, (start, end) in sorted(intervals.items(), key=lambda item: item[1]):
        if start < reach - 1:  # Start times are rounded to a millisecond.
            found |= {holder, number}
        if end > reach:
            holder, reach = number, end
    return found
