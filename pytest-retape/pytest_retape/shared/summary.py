"""Shortens the failures that a replay explains, and prints one summary in their place.

What the summary needs travels as attributes of pytest's reports, which pytest-xdist passes on.
"""

from typing import Any

import pytest

from .. import backend
from .protocol import Failure

_RESULT = "retape_result"
_SUMMARISED = "retape_summarised"
_NOTED: pytest.StashKey[str] = pytest.StashKey()
_ALL_REPORTS: pytest.StashKey[dict[str, list[Any]]] = pytest.StashKey()


def note(item: pytest.Item, result: str) -> None:
    """Keeps the test's entry for the summary, until `attach` puts it on the next report."""
    item.stash[_NOTED] = result


def attach(item: pytest.Item, report: pytest.TestReport) -> None:
    if _NOTED in item.stash:
        setattr(report, _RESULT, item.stash[_NOTED])
        del item.stash[_NOTED]


def explain(
    item: pytest.Item,
    report: pytest.TestReport,
    failure: Failure,
    error: BaseException | None,
    is_ours: bool,
) -> None:
    """Puts the replay's findings in a failed report. `is_ours` says that they raised `error`."""
    is_verbose = item.config.option.verbose > 0
    if is_ours or (failure["missed"] and not is_verbose):
        raised = "" if is_ours or not error else f"\nThe test then raised {type(error).__name__}."
        try:
            pytest.fail(failure["report"] + raised, pytrace=False)
        except pytest.fail.Exception:
            shown: Any = item.repr_failure(pytest.ExceptionInfo.from_current())
        shown.reprcrash.message = f"retape: {failure['headline']}"
        report.longrepr = shown
        setattr(report, _SUMMARISED, not is_verbose)
        return
    text = failure["report"] if is_verbose else failure["headline"]
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section("retape", text)
    else:
        report.sections.append(("retape", text))


def prepare(terminal: "pytest.TerminalReporter") -> list[str]:
    """Returns the summary's lines, and hides the failures that they cover until `write`."""
    stats = terminal.stats
    reports = [report for group in stats.values() for report in group if hasattr(report, _RESULT)]
    reports.sort(key=lambda report: bool(report.failed))  # The entry of an error prevails.
    covered = {report.nodeid: getattr(report, _RESULT) for report in reports}
    if not covered:
        return []
    try:
        lines = backend.summary([covered[test] for test in sorted(covered)], terminal.hasmarkup)
    except backend.Error as error:
        return [f"retape: there is no summary: {error}"]
    failures = {outcome: stats[outcome] for outcome in stats.keys() & {"failed", "error"}}
    hidden = {
        id(report)
        for group in failures.values()
        for report in group
        if getattr(report, _SUMMARISED, False) and report.nodeid in covered
    }
    if len(hidden) < 2:  # A single failure is short enough to show.
        return lines
    terminal.config.stash[_ALL_REPORTS] = failures
    for outcome, group in failures.items():
        stats[outcome] = [report for report in group if id(report) not in hidden]
    return [*lines, "pytest -v shows each test's own report, traceback and output."]


def write(terminal: "pytest.TerminalReporter", lines: list[str]) -> None:
    terminal.stats.update(terminal.config.stash.get(_ALL_REPORTS, {}))
    if lines:
        terminal.write_sep("=", "retape")
    for line in lines:
        terminal.write_line(line)
