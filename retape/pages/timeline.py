"""A run as rows on a time axis, each under the step that it branches from."""

import math
from collections import defaultdict
from datetime import UTC, datetime

import attrs

from retape.cassettes import convert
from retape.cassettes.traces.steps import Run, Step
from retape.reports.tree import branch

ROWS_PER_PAGE = 200
_MIN_SECTION_ROWS = 20
_MAX_DEPTH = 5
_YEAR_MS = 365 * 86_400_000


@attrs.frozen
class Row:
    step: Step
    depth: int
    last: bool
    """Whether the step is the last child of its parent."""
    parallel: bool
    interval: tuple[float, float] | None
    """In milliseconds since the run began. None when the step has no usable time."""


@attrs.frozen
class Section:
    """Rows that share a time axis. A long run on a single axis would make the bars too thin."""

    rows: list[Row]
    start: float
    end: float

    def percent(self, milliseconds: float) -> float:
        """A time's position on the axis. The scale stops short of 100 so a last bar is visible."""
        return round(99.4 * (milliseconds - self.start) / ((self.end - self.start) or 1), 2)


@attrs.frozen
class Timeline:
    sections: list[Section]
    """The sections of the current page."""
    page: int
    pages: int
    started: datetime | None
    duration: float


def moment(text: str) -> datetime | None:
    """Parses an ISO time into UTC, assuming UTC if it has no zone. None if `text` is invalid."""
    try:
        return convert.moment(text).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def latency(step: Step) -> float | None:
    given = step.latency_ms
    return given if given is not None and 0 <= given < _YEAR_MS else None


def lay_out(run: Run, page: int, chosen: int | None) -> Timeline:
    """The page that holds the `chosen` step, or else the existing page nearest to `page`."""
    moments = {step.step: at for step in run.steps if (at := moment(step.ts))}
    started = min(moments.values(), default=None)
    intervals = {}
    for number, at in moments.items():
        start = (at - (started or at)).total_seconds() * 1000
        intervals[number] = start, start + (latency(run.numbered[number]) or 0)
    rows = _rows(run, intervals)
    pages = max(1, math.ceil(len(rows) / ROWS_PER_PAGE))
    if chosen is not None:
        page = [row.step.step for row in rows].index(chosen) // ROWS_PER_PAGE + 1
    page = max(1, min(page, pages))
    rows = rows[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]
    duration = max((end for _, end in intervals.values()), default=0)
    return Timeline(_sections(rows), page, pages, started, duration)


def in_tree_order(run: Run) -> list[Step]:
    """The steps in the timeline's order: each step is followed by its descendants."""
    return [row.step for row in _rows(run, {})]


def _sections(rows: list[Row]) -> list[Section]:
    groups: list[list[Row]] = []
    for index, row in enumerate(rows):
        can_split = groups and min(len(groups[-1]), len(rows) - index) >= _MIN_SECTION_ROWS
        if not groups or (can_split and row.depth == 0 and not row.parallel):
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

    # A tool that made no call is timed as the gap between two model calls. Every tool of a turn
    # has the same gap, which does not show whether they ran together.
    callers = {step.within for step in run.steps}
    measured = {s.step for s in run.steps if s.call_id is None or s.step in callers} & {*intervals}

    def child_rows(number: int | None, depth: int) -> list[Row]:
        steps = children.get(number, [])
        parallel = _overlapping({s.step: intervals[s.step] for s in steps if s.step in measured})
        return [
            Row(step, depth, step is steps[-1], step.step in parallel, intervals.get(step.step))
            for step in reversed(steps)
        ]

    rows, pending = [], child_rows(None, 0)
    while pending:
        rows.append(row := pending.pop())
        pending += child_rows(row.step.step, min(row.depth + 1, _MAX_DEPTH))
    return rows


def _overlapping(intervals: dict[int, tuple[float, float]]) -> set[int]:
    """The numbers of the steps whose interval overlaps another step's."""
    found: set[int] = set()
    latest_step, latest_end = 0, -math.inf
    for number, (start, end) in sorted(intervals.items(), key=lambda item: item[1]):
        if start < latest_end - 1:  # Start times are rounded to a millisecond.
            found |= {latest_step, number}
        if end > latest_end:
            latest_step, latest_end = number, end
    return found
