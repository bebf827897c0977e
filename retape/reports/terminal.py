"""A report as lines for a terminal. click drops their colours where they are not wanted."""

from collections.abc import Iterator

from click import style

from retape.replayer.findings import RANK, Finding, Report, requests
from retape.reports.text import count, plain

_COLOURS = {"fatal": "red", "suspicious": "yellow", "expected": "cyan"}
_MOST_ROOTS = 20
_MOST_CHANGES = 6
_INDENT = " " * 7


def lines(report: Report) -> Iterator[str]:
    groups = list(report.groups().items())
    for root, followers in groups[:_MOST_ROOTS]:
        yield from _finding(root)
        if followers:
            verb = "follows" if len(followers) == 1 else "follow"
            yield f"{_INDENT}{count(len(followers), 'later difference')} {verb} from this one"
        for worse in [f for f in followers if RANK[f.severity] > RANK[root.severity]][:3]:
            yield f"{_INDENT}  {title(worse)}"
        if root.fix and root.state != "fixed":
            yield _INDENT + style(f"fix: {plain(root.fix)}", dim=True)
    if len(groups) > _MOST_ROOTS:
        yield f"… and {len(groups) - _MOST_ROOTS:,} more; --report FILE.json lists them all"
    verdict = (
        style("PASS", "green", bold=True) if report.passed else style("FAIL", "red", bold=True)
    )
    yield f"{verdict}   {summary(report)}"


def title(finding: Finding) -> str:
    step = f"step {finding.steps[0].step}" if finding.steps else ""
    parts = (
        style(finding.severity, _COLOURS[finding.severity], bold=True),
        finding.pattern,
        step,
        style(plain(finding.tool, 120), bold=True) if finding.tool else "",
        f"({finding.state})" if finding.state != "new" else "",
    )
    return "  ".join(filter(None, parts))


def _finding(finding: Finding) -> Iterator[str]:
    yield title(finding)
    for change in finding.changes[:_MOST_CHANGES]:
        yield _INDENT + plain(str(change), 1200)
    if len(finding.changes) > _MOST_CHANGES:
        yield f"{_INDENT}… and {count(len(finding.changes) - _MOST_CHANGES, 'more change')}"
    yield _INDENT + plain(finding.message, 600)


def summary(report: Report) -> str:
    parts = [f"{number} {severity}" for severity, number in report.counts().items() if number]
    parts = parts or ["no new findings" if report.findings else "no findings"]
    run = report.runs[-1] if report.runs else None
    if run and run.replayed:
        sources = requests(run)
        total = count(sum(sources.values()), "request")
        parts += [f"{sources['cassette']} of {total} answered from the cassette"]
        parts += [f"{sources['live']} live"]
    outcomes = [run.outcome.exit_code for run in report.runs if run.outcome]
    if len(outcomes) == 2 and outcomes[0] and outcomes[0] == outcomes[1]:
        parts.append(f"reproduced the recorded failure (exit status {outcomes[0]})")
    return " · ".join(parts)
