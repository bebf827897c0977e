"""A report as Markdown, for a CI summary or a comment on a pull request.

Recorded text appears only inside code: escaping alone does not stop a site from making links of
addresses, @names and #numbers.
"""

import re
from collections.abc import Iterable, Iterator

from click import unstyle

from retape.replayer.report import RANK, Finding, Report
from retape.reports import terminal
from retape.reports.text import count, plain

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536.
_MAX_CHANGES = 10
_MAX_FOLLOWERS = 10


def render(report: Report) -> str:
    blocks = [f"## retape: {report.verdict}", terminal.summary(report)]
    if report.notes:
        blocks.append(fenced(plain(note, 600) for note in report.notes))
    groups = report.groups()
    room = MAX_CHARACTERS - sum(map(len, blocks))
    for shown, (root, followers) in enumerate(groups.items()):
        block = f"{_heading(root)}\n\n{fenced(details(root, followers))}"
        room -= len(block) + 2
        if room < 0:
            left = count(len(groups) - shown, "more root cause")
            blocks.append(f"… and {left}; `--report FILE.json` lists them all.")
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def details(root: Finding, followers: list[Finding]) -> Iterator[str]:
    """A root cause and the findings that follow from that cause, as lines of plain text."""
    yield plain(root.message, 600)
    yield from terminal.change_lines(root, _MAX_CHANGES)
    if root.fix and root.state != "fixed":
        yield f"fix: {plain(root.fix, 600)}"
    yield from _advice(root)
    if followers:
        yield f"{terminal.follower_count(followers)}:"
    yield from (f"  {unstyle(line)}" for line in terminal.call_lines(followers))
    yield from (f"    {line}" for f in followers[:_MAX_FOLLOWERS] if f.call for line in _advice(f))
    followers = [follower for follower in followers if not follower.call]
    for follower in sorted(followers, key=lambda f: -RANK[f.severity])[:_MAX_FOLLOWERS]:
        yield f"  {unstyle(terminal.title(follower))}"
        yield from (f"    {line}" for line in _advice(follower))
    if len(followers) > _MAX_FOLLOWERS:
        yield f"  … and {len(followers) - _MAX_FOLLOWERS:,} more"


def _advice(finding: Finding) -> Iterator[str]:
    if advice := finding.advice:
        yield plain(f"model-labelled: {advice.severity} {advice.pattern}. {advice.fix}", 600)


def _heading(finding: Finding) -> str:
    parts: list[str] = [finding.severity, finding.pattern]
    if finding.steps:
        parts.append(f"step {finding.steps[0].step}")
    if finding.tool:
        name = plain(finding.tool, 120)
        parts.append(f"{_backticks(name, 1)} {name} {_backticks(name, 1)}")
    if finding.state != "new":
        parts.append(finding.state)
    return f"### {' · '.join(parts)}"


def fenced(lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    return f"{_backticks(text, 3)}text\n{text}\n{_backticks(text, 3)}"


def _backticks(text: str, minimum: int) -> str:
    """A run of backticks longer than any in `text`, so that `text` cannot end the code span."""
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", text))])
