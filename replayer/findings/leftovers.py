"""Says when a failed replay is explained by files that its recording left behind."""

import re
from collections.abc import Callable, Collection, Sequence

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.replayer.diff.local_results import StoppedInTool
from retape.replayer.json_changes import ABSENT
from retape.replayer.report import Amended, Finding, Report

_SHORTEST_QUOTE = 8
_MOST_LINES = 200
_CACHE = re.compile(r"(?:^|/)(?:__pycache__|\.(?:pytest|mypy|ruff)_cache)(?:/|$)")
"""Folders that running any code writes to, and that change no tool's result."""


class LeftByRecording(Amended, frozen=True):
    edits: str
    """What the recording changed that is still as it left it. Empty if the cause is `own_files`."""
    own_files: str
    is_guess: bool = False
    """Whether the difference neither names nor quotes a file, so that its own fix still stands."""

    def describe(self) -> tuple[str, str]:
        cause = f"The recording itself changed {self.edits}"
        if not self.edits:
            cause = f"The agent now sees retape's own {self.own_files}"
        fix = f"{cause}. Replay with --scratch, which shows the folder as the recording found it."
        message, other_fix = self.difference.describe()
        return message, f"{fix} If that is not the cause: {other_fix}" if self.is_guess else fix


def explain(
    report: Report,
    edited: Sequence[str],
    quotable: str,
    own: Collection[str],
    describe: Callable[[list[str]], str],
) -> None:
    """Replaces the fix of each root cause that the `edited` paths or retape's `own` can explain.

    `quotable` is the text of the edited files, and the ids of the recording's commits. A tool that
    ran inside the agent may have read any file. Another difference has to name or quote one.
    """
    for root, rest in report.groups().items():
        if not report.gates_any(root, *rest):
            continue
        lines = _differing_lines(root)
        named, named_own = _named(edited, lines), _named(own, lines)
        words = (word for line in lines for word in re.findall(r"\b[0-9a-f]{7,64}\b", line))
        quotes = [*(line for line in lines if len(line) >= _SHORTEST_QUOTE), *words]
        is_local = root.pattern == "drift" and root.steps[0].call_id is not None
        is_local |= isinstance(root.detail, StoppedInTool)
        is_quoted = any(quote in quotable for quote in quotes)
        is_guess = not (named or is_quoted)
        paths = list(dict.fromkeys([*named, *(p for p in edited if not _CACHE.search(p))]))
        if paths and (not is_guess or (is_local and not named_own)):
            root.detail = LeftByRecording(root.detail, describe(paths), "", is_guess)
        elif named_own:
            root.detail = LeftByRecording(root.detail, "", describe(named_own))


def _differing_lines(finding: Finding) -> list[str]:
    """The lines that are on one side of a change only."""
    lines: list[str] = []
    for change in finding.changes:
        old, new = _lines(change.old), _lines(change.new)
        lines += sorted(old ^ new)
    return lines[:_MOST_LINES]


def _lines(value: Json) -> set[str]:
    if value is ABSENT:
        return set()
    text = jsons.as_text(value)
    return {line.strip() for line in re.split(r"\n|\\n", text)}


def _named(paths: Collection[str], lines: list[str]) -> list[str]:
    """The paths whose names are in an odd number of `lines`: a line that merely changed, such as a
    task that names a file, is there in both versions."""
    words = [set(re.findall(r"[\w.-]*\w", line)) for line in lines]
    return [path for path in paths if sum(path.rpartition("/")[2] in w for w in words) % 2]
