"""Maps a request's path to a page. Both `retape ui` and the collector serve these pages."""

from collections.abc import Mapping
from datetime import datetime
from typing import Protocol
from urllib.parse import urlencode

import attrs

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Settings
from retape.cassettes.traces import rereading
from retape.cassettes.traces.steps import Run
from retape.history.lookup import with_stated_effects
from retape.pages import rendering, timeline
from retape.replayer.findings.checks import check
from retape.replayer.findings.comparison import diff
from retape.replayer.report import report
from retape.reports.text import plain

RUNS_PER_PAGE = 50


@attrs.frozen
class RunSummary:
    run_id: str
    started: datetime | None
    """With a time zone. None when the trace has no usable time."""
    steps: int
    tokens: int
    exit_code: int | None = None
    label: str = ""


class Library(Protocol):
    """The source of runs. Either method may raise RetapeError, whose message the page shows."""

    def runs(
        self,
        tool: str | None,
        since: datetime | None,
        until: datetime | None,
        cursor: str | None,
        limit: int,
    ) -> tuple[list[RunSummary], str | None]:
        """Runs, newest first, and the next page's cursor if any. The given times are in UTC."""

    def run(self, run_id: str) -> Run | None: ...


@attrs.frozen
class Page:
    status: int
    headers: dict[str, str]
    body: bytes


class _NotFoundError(RetapeError):
    pass


def respond(path: str, query: Mapping[str, str], library: Library, settings: Settings) -> Page:
    """Answers a GET. `path` and `query` are already percent-decoded; a run id may hold a slash."""
    try:
        if path == "/":
            return _page(200, _list_page(query, library))
        if path.startswith("/runs/"):
            run_id = path.removeprefix("/runs/") or query.get("id", "")
            return _page(200, _run_page(_load(run_id, library, settings), query, settings))
        if path == "/diff":
            return _page(200, _diff_page(query, library, settings))
        raise _NotFoundError(f"There is no page at {plain(path, 200)}.")
    except RetapeError as error:
        return refusal(404 if isinstance(error, _NotFoundError) else 400, str(error))


def refusal(status: int, message: str) -> Page:
    return _page(status, rendering.render("refusal", status=status, message=message))


def _page(status: int, html: str) -> Page:
    headers = {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": f"{rendering.POLICY}; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-store",
    }
    return Page(status, headers, html.encode())


def _list_page(query: Mapping[str, str], library: Library) -> str:
    filters = {name: query[name] for name in ("tool", "since", "until") if query.get(name)}
    since, until = _time(query, "since"), _time(query, "until")
    cursor = query.get("cursor") or None
    runs, older = library.runs(filters.get("tool"), since, until, cursor, RUNS_PER_PAGE)
    return rendering.render(
        "runs",
        runs=runs,
        filters=filters,
        newest=cursor and f"/?{urlencode(filters)}",
        older=older and f"/?{urlencode(filters | {'cursor': older})}",
    )


def _run_page(run: Run, query: Mapping[str, str], settings: Settings) -> str:
    checked = report(check([run], settings), [run], "suspicious", settings.severity, gate_all=True)
    chosen = _number(query, "step")
    if chosen is not None and chosen not in run.numbered:
        raise _NotFoundError(f"Run {plain(run.id, 200)} has no step {chosen}.")
    return rendering.run_page(checked, _number(query, "page") or 1, chosen)


def _diff_page(query: Mapping[str, str], library: Library, settings: Settings) -> str:
    ids = [query[side] for side in "ab" if side in query]
    if not ids:
        ids = [run.run_id for run in reversed(library.runs(None, None, None, None, 2)[0])]
    if len(ids) != 2:
        raise RetapeError("A diff needs two runs. Pick a baseline and a new run from the list.")
    old, new = rereading.comparable(*(_load(run_id, library, settings) for run_id in ids))
    compared = report(
        diff(old, new, settings), [old, new], "fatal", settings.severity, tools=settings.tools
    )
    return rendering.report_page(compared, settings.rules, served=True)


def _load(run_id: str, library: Library, settings: Settings) -> Run:
    run = library.run(run_id)
    if run is None:
        raise _NotFoundError(f"There is no run {plain(run_id, 200)}.")
    return with_stated_effects(run, settings)


def _number(query: Mapping[str, str], name: str) -> int | None:
    try:
        return int(query[name]) if query.get(name) else None
    except ValueError:
        raise RetapeError(f"{name} must be a whole number.") from None


def _time(query: Mapping[str, str], name: str) -> datetime | None:
    if not query.get(name):
        return None
    if moment := timeline.moment(query[name]):
        return moment
    raise RetapeError(f"{name} must be a time, such as 2025-03-01T09:30.")
