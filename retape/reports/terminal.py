"""A report as coloured lines. click removes the colours when the output is not a terminal."""

from collections.abc import Iterator

from click import style

from retape.cassettes import jsons
from retape.replayer.report import RANK, Finding, Report, requests
from retape.reports.text import count, plain

_COLOURS = {"fatal": "red", "suspicious": "yellow", "expected": "cyan"}
_STATES = {"new": "", "known": "(known: in the {} too)", "fixed": "(fixed: {} only)"}
_MAX_ROOTS = 20
_MAX_CHANGES = 6
_MAX_CALLS = 10
_INDENT = " " * 7


def lines(report: Report) -> Iterator[str]:
    groups = list(report.groups().items())
    name_runs = report.gate_all and len(report.runs) > 1
    for root, followers in groups[:_MAX_ROOTS]:
        yield from _finding(root, name_runs)
        if followers:
            yield _INDENT + follower_count(followers)
        yield from (f"{_INDENT}  {line}" for line in call_lines(followers))
        notable = (f for f in followers if not f.call and _is_notable(f, root))
        for follower in sorted(notable, key=lambda follower: -RANK[follower.severity])[:3]:
            yield f"{_INDENT}  {title(follower)}"
            if follower.pattern == "output":
                yield from (f"{_INDENT}    {line}" for line in change_lines(follower))
            yield f"{_INDENT}    {plain(follower.message, 300)}"
        if root.fix and root.state != "fixed":
            yield _INDENT + style(f"fix: {plain(root.fix)}", dim=True)
    if len(groups) > _MAX_ROOTS:
        yield f"… and {len(groups) - _MAX_ROOTS:,} more; --report FILE.json lists them all"
    yield from map(plain, report.notes)
    verdict = report.verdict
    colour = {"PASS": "green", "DONE": "yellow", "FAIL": "red"}[verdict]
    yield f"{style(verdict, colour, bold=True)}   {summary(report)}"


def follower_count(followers: list[Finding]) -> str:
    verb = "follows" if len(followers) == 1 else "follow"
    return f"{count(len(followers), 'later difference')} {verb} from this one"


def call_lines(followers: list[Finding]) -> Iterator[str]:
    """The tool calls that differ among `followers`. Past the first few, only their names."""
    calls = sorted((f for f in followers if f.call), key=lambda f: -RANK[f.severity])
    for finding in calls[:_MAX_CALLS]:
        yield title(finding)
        if finding.pattern == "changed":
            yield from (f"  {line}" for line in change_lines(finding, 3))
        elif finding.call and finding.call.args:
            yield f"  {plain(jsons.spell(finding.call.args), 200)}"
        yield f"  {plain(finding.message, 300)}"
    if rest := calls[_MAX_CALLS:]:
        names = ", ".join(dict.fromkeys(f"{f.pattern} {f.tool}" for f in rest))
        yield f"… and {count(len(rest), 'more tool call')}: {plain(names, 600)}"


def _is_notable(follower: Finding, root: Finding) -> bool:
    worse = RANK[follower.severity] > RANK[root.severity]
    return worse or follower.pattern in ("mutation", "output", "repeat", "stale")


def title(finding: Finding, name_run: bool = False) -> str:
    step = finding.steps[0] if finding.steps else None
    run = plain(step.run_id if step else finding.run_id, 40) if name_run else ""
    place = f"step {step.step}{run and f' of {run}'}" if step else run and f"run {run}"
    parts = (
        style(finding.severity, _COLOURS[finding.severity], bold=True),
        finding.pattern,
        place,
        style(plain(finding.tool, 120), bold=True) if finding.tool else "",
        f"({finding.cause})" if finding.cause else "",
        _STATES[finding.state].format(finding.baseline),
    )
    return "  ".join(filter(None, parts))


def change_lines(finding: Finding, most: int = _MAX_CHANGES) -> Iterator[str]:
    """The first `most` changes as plain text, with a line for each fragment of a long text."""
    for change in finding.changes[:most]:
        first, *rest = change.lines()
        yield plain(first, 1200)
        yield from (f"  {plain(line, 1200)}" for line in rest)
    if len(finding.changes) > most:
        yield f"… and {count(len(finding.changes) - most, 'more change')}"


def _finding(finding: Finding, name_run: bool) -> Iterator[str]:
    yield title(finding, name_run)
    yield from (_INDENT + line for line in change_lines(finding))
    yield _INDENT + plain(finding.message, 600)
    if advice := finding.advice:
        label = f"model-labelled: {advice.severity}, {advice.pattern}. {advice.fix}"
        yield _INDENT + style(plain(label, 600), "magenta")


def _escapes(report: Report) -> Iterator[str]:
    rows = report.extra.get("escapes", ())
    for blocked, label in ((False, "outside retape"), (True, "blocked")):
        if number := sum(row["count"] for row in rows if row["blocked"] == blocked):
            yield f"{count(number, 'connection')} {label}"


def summary(report: Report) -> str:
    parts = [f"{number} {severity}" for severity, number in report.counts().items() if number]
    parts = parts or ["no new findings" if report.findings else "no findings"]
    if report.objection:
        parts.insert(0, plain(report.objection))
    elif report.passed and report.fail_on == "never" and report.counts()["fatal"]:
        parts.append("no finding is set to fail")
    if report.gate_all:
        steps = sum(len(run.steps) for run in report.runs)
        return " · ".join([*parts, f"{count(steps, 'step')} in {count(len(report.runs), 'run')}"])
    run = report.runs[-1] if report.runs else None
    if run and run.replayed:
        sources = requests(run)
        total = count(sum(sources.values()), "request")
        parts += [f"{sources['cassette']} of {total} answered from the cassette"]
        passed = report.extra.get("passthrough")
        passthrough_count = sum(row["count"] for row in passed) if passed else 0
        live = f"{sources['live'] + passthrough_count} live"
        parts += [f"{live} ({passthrough_count} passed through)" if passthrough_count else live]
        parts += _escapes(report)
        parts += [f"{sources['injected']} injected"] * bool(sources["injected"])
    if use := report.local_tools:
        counts = (use.ran, "ran for real"), (use.served, "served"), (use.no_result, "may have run")
        parts += [f"{count(number, 'local tool')} {what}" for number, what in counts if number]
    return " · ".join([*parts, *_same_failure(report)])


def _same_failure(report: Report) -> Iterator[str]:
    """Says that a failure was reproduced only if both runs name the exception."""
    outcomes = [run.outcome for run in report.runs if run.outcome]
    if len(outcomes) != 2 or any(finding.pattern == "outcome" for finding in report.findings):
        return
    old, new = outcomes
    if not (status := old.exit_code) or status != new.exit_code:
        return
    if old.crash and new.crash and old.crash.type and new.crash.type:
        yield f"reproduced the recorded failure ({plain(old.crash.type, 80)}, exit status {status})"
    else:
        ended = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        baseline = "baseline" if report.runs[0].replayed else "recording"
        yield f"{ended}, as the {baseline} {'was' if status < 0 else 'did'}"
