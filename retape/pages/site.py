"""Maps a request's path to a page. Both `retape ui` and the collector serve these pages."""

from collections.abc import Mapping

import attrs

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Settings
from retape.cassettes.traces import rereading
from retape.cassettes.traces.steps import Run, Step
from retape.history.lookup import with_stated_effects
from retape.pages import links, lists, rendering, verdicts
from retape.pages.library import Library
from retape.replayer.findings.checks import check
from retape.replayer.report import report
from retape.reports.comparison import compare
from retape.reports.text import plain

HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": f"{rendering.POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@attrs.frozen
class Page:
    status: int
    headers: dict[str, str]
    body: bytes


class _NotFoundError(RetapeError):
    pass


def respond(path: str, query: Mapping[str, str], library: Library, settings: Settings) -> Page:
    """Answers a GET. `path` and `query` are already percent-decoded; a run id may hold a slash."""
    with links.relative_to(path):
        try:
            return _page(200, _html(path, query, library, settings))
        except RetapeError as error:
            return refusal(404 if isinstance(error, _NotFoundError) else 400, str(error))


def refusal(status: int, message: str) -> Page:
    return _page(status, rendering.render("refusal", status=status, message=message))


def _page(status: int, html: str) -> Page:
    return Page(status, dict(HEADERS), html.encode())


def _html(path: str, query: Mapping[str, str], library: Library, settings: Settings) -> str:
    if path == "/":
        return lists.runs_page(query, library)
    if path == "/scenarios":
        return lists.scenarios_page(library)
    if path.startswith("/runs/"):
        run_id = path.removeprefix("/runs/") or query.get("id", "")
        return _run_page(_load(run_id, library, settings), query, library, settings)
    if path == "/diff":
        return _diff_page(query, library, settings)
    raise _NotFoundError(f"There is no page at {plain(path, 200)}.")


def _run_page(run: Run, query: Mapping[str, str], library: Library, settings: Settings) -> str:
    if whole := _step(run, query, "whole"):
        return rendering.step_page(run, whole)
    chosen = _step(run, query, "step")
    checked = report(check([run], settings), [run], "suspicious", settings.severity, gate_all=True)
    about = library.summary(run.id)
    judged = None
    if about and about.verdict:
        judged = verdicts.stored_report(about, library.findings(run.id), [run], settings)
    return rendering.run_page(
        checked,
        _number(query, "page") or 1,
        chosen.step if chosen else None,
        about=about,
        judged=judged and rendering.findings_context(judged),
    )


def _diff_page(query: Mapping[str, str], library: Library, settings: Settings) -> str:
    a, b = query.get("a"), query.get("b")
    if a and not b:
        raise RetapeError("A diff needs two runs. Pick a new run from the list too.")
    about = library.summary(b) if b else verdicts.latest_replay(library)
    if about:
        a, b = a or about.baseline, about.run_id
    if not (a and b):
        raise RetapeError(
            "A diff needs two runs, and no replay with a baseline was found. "
            "Pick a baseline and a new run from the list."
        )
    old, new = rereading.comparable(_load(a, library, settings), _load(b, library, settings))
    if about and about.verdict and about.baseline == a:
        compared = verdicts.stored_report(about, library.findings(b), [old, new], settings)
    else:
        compared = compare(old, new, settings, "fatal")
    return rendering.report_page(compared, settings.rules, served=True)


def _load(run_id: str, library: Library, settings: Settings) -> Run:
    run = library.run(run_id)
    if run is None:
        raise _NotFoundError(f"There is no run {plain(run_id, 200)}.")
    return with_stated_effects(run, settings)


def _step(run: Run, query: Mapping[str, str], name: str) -> Step | None:
    number = _number(query, name)
    if number is not None and number not in run.numbered:
        raise _NotFoundError(f"Run {plain(run.id, 200)} has no step {number}.")
    return None if number is None else run.numbered[number]


def _number(query: Mapping[str, str], name: str) -> int | None:
    try:
        return int(query[name]) if query.get(name) else None
    except ValueError:
        raise RetapeError(f"{name} must be a whole number.") from None
