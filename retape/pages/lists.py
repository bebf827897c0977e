"""The list of runs with its filter, and the list of scenarios."""

from collections.abc import Mapping
from datetime import date, datetime, time
from typing import Any

from retape.cassettes.errors import RetapeError
from retape.pages import rendering, timeline
from retape.pages.library import Library, RunFilter

RUNS_PER_PAGE = 50
VERDICTS_PER_SCENARIO = 10
_VERDICTS = {"fail": "FAIL", "pass": "PASS", "none": "no verdict"}


def runs_page(query: Mapping[str, str], library: Library) -> str:
    """One form holds the filter, the ticks and the paging, so each button sends all three."""
    fields = {} if query.get("clear") else query
    wanted = _filter(fields)
    cursor = query.get("cursor") or None
    runs, older = library.runs(wanted, cursor, RUNS_PER_PAGE)
    return rendering.render(
        "runs",
        runs=runs,
        wanted=wanted,
        filtered=wanted != RunFilter(),
        verdicts=_VERDICTS,
        since=_inputs(wanted.since, time.min),
        until=_inputs(wanted.until, time.max),
        ticked={side: query.get(side) for side in "ab"},
        cursor=cursor,
        older=older,
    )


def scenarios_page(library: Library) -> str:
    """Scenarios whose latest run failed come first."""
    found = [item for item in library.scenarios(VERDICTS_PER_SCENARIO).items() if item[1]]
    found.sort(key=lambda item: (item[1][0].verdict != "fail", item[0]))
    return rendering.render("scenarios", scenarios=found)


def _filter(fields: Mapping[str, str]) -> RunFilter:
    verdict: Any = fields.get("verdict", "").lower() or None
    if verdict and verdict not in _VERDICTS:
        raise RetapeError("verdict must be pass, fail or none.")
    return RunFilter(
        tool=fields.get("tool") or None,
        since=_bound(fields, "since", time.min),
        until=_bound(fields, "until", time.max),
        q=fields.get("q", "").strip() or None,
        verdict=verdict,
        scenario=fields.get("scenario") or None,
    )


def _bound(fields: Mapping[str, str], name: str, default: time) -> datetime | None:
    """Reads the field `name`, and `name`_time if any. A date alone gets the `default` time."""
    text, clock = fields.get(name, "").strip(), fields.get(f"{name}_time")
    if not (text or clock):
        return None
    if _is_date(text):
        text = f"{text}T{clock or default}"
    if moment := timeline.moment(text):
        return moment
    raise RetapeError(f"{name} must be a time with its date, such as 2025-03-01T09:30, or a date.")


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


def _inputs(moment: datetime | None, default: time) -> tuple[str, str]:
    """The values of a date input and a time input. A browser drops a half-filled combined one."""
    if moment is None:
        return "", ""
    clock = moment.time().isoformat("seconds" if moment.second else "minutes")
    return moment.date().isoformat(), "" if moment.time() == default else clock
