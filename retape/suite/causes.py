"""Reduces a failed report to causes that can be compared between scenarios."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

import attrs

from retape.cassettes import jsons
from retape.replayer import text_changes
from retape.replayer.findings.age import TooOld
from retape.replayer.json_changes import Change
from retape.replayer.report import Finding, Report
from retape.reports import terminal
from retape.reports.text import plain

_WORD = re.compile(r"\w+|[^\w\s]")
_ID_IN_PATH = re.compile(r"(?<=/)(?=[\w-]*\d)[\w-]+")
_MOST_COMPARED_WORDS = 200
_MOST_EDITS = 50
_MOST_CHANGES = 3
_EDIT_TITLE = "the text of a model request changed"
_AFTER_A_MISS = ("missing", "outcome", "output")
"""The patterns that follow from any miss, since the agent got an error in place of its answer."""


@attrs.frozen
class Cause:
    key: str
    """Equal in all scenarios that fail for the same reason."""
    title: str
    lines: tuple[str, ...] = ()
    fix: str = ""
    is_edit: bool = False
    """Whether the cause is changed words in a model request."""
    may_write: bool = False
    """Whether the cause is a new or changed request that is not known to be a read."""


def causes(report: Report) -> list[Cause]:
    """Why `report` fails. A changed call that follows from a root cause is a cause of its own."""
    missed = any(step.source == "miss" for run in report.runs[-1:] for step in run.steps)
    found: list[Cause] = []
    for root, followers in report.groups().items():
        if not report.gates_any(root, *followers):
            continue
        others = [f for f in followers if _changes_behaviour(f, missed) and report.gates(f)]
        if _is_edit(root):
            for finding in filter(_is_edit, [root, *followers]):
                found += (c for change in finding.changes for c in _edits(change, _fix(finding)))
        else:
            found.append(_cause(root))
        found += map(_cause, others)
    if report.objection:
        found.append(Cause(report.objection, plain(report.objection, 600)))
    first: dict[str, Cause] = {}
    for cause in found:
        first.setdefault(cause.key, cause)
    return list(first.values())


def tolerated(report: Report) -> Iterator[str]:
    """A line for each finding that is worse than `expected` but is not set to fail."""
    for root, followers in report.groups().items():
        fails = report.gates_any(root, *followers)
        if fails or root.state != "new" or root.severity == "expected" or root.pattern == "escape":
            continue
        if isinstance(root.detail, TooOld):
            yield f"the cassette is older than max_age, {root.detail.max_age}. See retape refresh."
        else:
            yield f"a {root.severity} finding that is not set to fail: {_cause(root).title}"


def _is_model(finding: Finding) -> bool:
    return bool(finding.steps) and finding.steps[0].kind == "model"


def _is_edit(finding: Finding) -> bool:
    """Whether a model request differs only in texts. Another model or address is no edit."""
    return (
        finding.pattern == "changed"
        and _is_model(finding)
        and bool(finding.changes)
        and all(
            type(c.old) is type(c.new) is str and type(c.path) is tuple and c.path != ("model",)
            for c in finding.changes
        )
    )


def _changes_behaviour(follower: Finding, missed: bool) -> bool:
    if follower.call:
        return True
    if _is_model(follower):
        return not missed and follower.pattern in ("added", "missing")
    return not (missed and follower.pattern in _AFTER_A_MISS)


def _edits(change: Change, fix: str) -> Iterator[Cause]:
    """A cause for each run of replaced words. Its key holds neither the path nor nearby words."""
    fragments = text_changes.fragments(change.old, change.new, _MOST_EDITS)[0]
    blocks = sorted(text_changes.edits(change.old, change.new))[:_MOST_EDITS]

    def position(block: tuple[str, str]) -> int:
        holds = [block[0][:80] in old and block[1][:80] in new for old, new in fragments]
        return [*holds, True].index(True)

    for old, new in sorted(blocks, key=position):
        quoted = [*fragments, (old[:160], new[:160])][position((old, new))]
        line = plain(" -> ".join(map(jsons.spell, quoted)), 500)
        for words in _replaced_words(old, new):
            yield Cause(repr(words), _EDIT_TITLE, (line,), fix, is_edit=True)


def _replaced_words(old: str, new: str) -> list[tuple[str, str]]:
    """Splits a block at its unchanged words, which may be a scenario's own."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    if before == after or max(len(before), len(after)) > _MOST_COMPARED_WORDS:
        return [(old, new)]
    return [
        (" ".join(before[a:b]), " ".join(after[c:d]))
        for tag, a, b, c, d in SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        if tag != "equal"
    ]


def _cause(finding: Finding) -> Cause:
    """One fault gives other values, ids and step numbers in each scenario, so none is in a key."""
    tool = "model request" if _is_model(finding) else finding.tool or ""
    paths = sorted({re.sub(r"\[\d+\]", "[]", change.where) for change in finding.changes})
    if finding.pattern == "added" and finding.steps:
        # Its changes are from the nearest recorded call, which is another in each scenario.
        paths = [step.tool for step in finding.steps[:2] if step.run_id == finding.steps[0].run_id]
        paths = [_ID_IN_PATH.sub("*", path) for path in paths]
    kind = type(finding.detail).__name__
    key = repr((finding.pattern, kind, _ID_IN_PATH.sub("*", tool), paths))
    lines = (*terminal.change_lines(finding, _MOST_CHANGES), plain(finding.message, 600))
    title = f"{finding.pattern} {plain(tool, 120)}".rstrip()
    may_write = finding.pattern in ("added", "changed", "mutation") and any(
        step.kind != "model" and step.call_id is None and step.effect != "read"
        for step in finding.steps
    )
    return Cause(key, title, lines, _fix(finding), may_write=may_write)


def _fix(finding: Finding) -> str:
    """The summary ends with its own advice on a change that is intended, so that is left out."""
    return "" if finding.fix.startswith("Undo the change") else plain(finding.fix, 600)
