"""One summary of many results, grouped by cause. click removes its colours off a terminal."""

import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from click import style

from retape.cassettes.traces.cost import Spending
from retape.cassettes.wording import listed
from retape.reports import behaviour
from retape.reports.text import count, plain
from retape.suite.causes import Cause
from retape.suite.result import COMPARED, Result, Status

_INDENT = " " * 4
_WIDTH = 100
_MOST_NAMES = 30
_MOST_QUOTES = 6
_MOST_DETAILED = 8
_TIMES = re.compile(r" \([\d,]+ times\)|, (once|[\d,]+ times)(?=\.)")
_STATUS_WORDS = {"missing": "with no cassette", "error": "could not run"}


class Wording(NamedTuple):
    """What the results are called, and the commands for the next step ("" for no advice)."""

    noun: str = "scenario"
    accept: str = "retape test --accept"
    update: str = "retape test --update"
    record: str = "retape test --record-missing"
    verbose: str = ""
    """The command that shows the agents' output."""
    most_answers: int = 5
    """How many changed answers are quoted, of those whose tool calls are the same."""


SCENARIOS = Wording()
PYTEST = Wording(
    "test", "pytest --retape=accept", "pytest --retape=update", "pytest --retape=record"
)


def for_scenarios(names: Sequence[str], verbose: bool) -> Wording:
    """The wording for `retape test NAME…`. Its advice reaches no scenario that did not run."""
    command = plain(shlex.join(["retape", "test", *names]))
    accept, update, record = (f"{command} --{f}" for f in ("accept", "update", "record-missing"))
    return Wording("scenario", accept, update, record, "" if verbose else f"{command} -v")


def lines(
    results: Sequence[Result], wording: Wording = SCENARIOS, unused: Sequence[str] = ()
) -> Iterator[str]:
    """The whole summary. `unused` are the cassettes that no scenario or test has."""
    yield from _warnings(results, wording)
    if unused:
        yield _heading("warning", f"{count(len(unused), 'cassette')} with no {wording.noun}")
        yield from _names(unused)
    not_refused = [result for result in results if not _is_refused(result)]
    yield from _edits(not_refused, wording)
    yield from _other_causes(not_refused, wording)
    yield from _messages(results, wording)
    yield from _behaviours(results, wording)
    yield from _spending(results)
    yield from _next_steps(results, wording)
    word = verdict(results)
    yield f"{style(word, 'green' if word == 'PASS' else 'red', bold=True)}   " + totals(
        results, wording
    )


def verdict(results: Sequence[Result]) -> str:
    return "PASS" if results and all(result.ok for result in results) else "FAIL"


def exit_status(results: Sequence[Result]) -> int:
    if any(result.status == "error" for result in results):
        return 2
    return 0 if all(result.ok for result in results) else 1


def totals(results: Sequence[Result], wording: Wording = SCENARIOS) -> str:
    counts = Counter(result.status for result in results)
    parts = [
        f"{counts[status]:,} {_STATUS_WORDS.get(status, status)}"
        for status in get_args(Status.__value__)
        if counts[status]
    ]
    return " · ".join([count(len(results), wording.noun), *parts])


def _heading(label: str, text: str) -> str:
    colour = {"warning": "yellow", "behaviour": "cyan"}.get(label, "red")
    colour = "cyan" if label in COMPARED else colour
    return f"{style(label, colour, bold=True)}  {text}"


def _label(group: Sequence[Result]) -> str:
    return "changed" if all(result.ok for result in group) else "failed"


def _names(names: Sequence[str], lead: str = "") -> list[str]:
    text = lead + listed([plain(name, 120) for name in names], _MOST_NAMES)
    wrapped = textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return [_INDENT + line for line in wrapped]


def _warnings(results: Sequence[Result], wording: Wording) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for result in results:
        for text in dict.fromkeys(_TIMES.sub("", warning) for warning in result.warnings):
            names.setdefault(text, []).append(result.name)
    for text, group in list(names.items())[:_MOST_DETAILED]:
        where = plain(group[0], 120) if len(group) == 1 else count(len(group), wording.noun)
        yield _heading("warning", f"in {where}: {plain(text, 600)}")
    if len(names) > _MOST_DETAILED:
        yield f"… and {count(len(names) - _MOST_DETAILED, 'more warning')}"


def _grouped(results: Sequence[Result], edits: bool) -> list[tuple[list[Cause], list[Result]]]:
    """The causes that hit the same results, with those results. The largest group is first."""
    by_key: dict[str, tuple[Cause, list[int]]] = {}
    for index, result in enumerate(results):
        for cause in result.causes:
            if cause.is_edit == edits:
                by_key.setdefault(cause.key, (cause, []))[1].append(index)
    by_results: dict[tuple[int, ...], list[Cause]] = {}
    for cause, indices in by_key.values():
        by_results.setdefault(tuple(indices), []).append(cause)
    groups = [(found, [results[i] for i in indices]) for indices, found in by_results.items()]
    return sorted(groups, key=lambda group: -len(group[1]))


def _is_refused(result: Result) -> bool:
    return bool(result.revision and result.revision["refusal"])


def _only_edited(result: Result) -> bool:
    return bool(result.causes) and all(cause.is_edit for cause in result.causes)


def _fix(found: Sequence[Cause], group: Sequence[Result]) -> Iterator[str]:
    if (fix := found[0].fix) and not all(result.ok for result in group):
        yield _INDENT + style(f"fix: {fix}", dim=True)


def _edits(results: Sequence[Result], wording: Wording) -> Iterator[str]:
    groups = _grouped(results, edits=True)
    for found, group in groups[:_MOST_DETAILED]:
        yield _heading(_label(group), f"{count(len(group), wording.noun)}: {found[0].title}")
        quotes = list(dict.fromkeys(line for cause in found for line in cause.lines))
        yield from (_INDENT + quote for quote in quotes[:_MOST_QUOTES])
        if len(quotes) > _MOST_QUOTES:
            yield f"{_INDENT}… and {count(len(quotes) - _MOST_QUOTES, 'more edit')}"
        yield from _fix(found, group)
        yield from _names([result.name for result in group if _only_edited(result)])
        if others := [result.name for result in group if not _only_edited(result)]:
            yield from _names(others, "with other changes too, shown below: ")
    if rest := [result.name for _, group in groups[_MOST_DETAILED:] for result in group]:
        yield _heading(_label(results), "other edits to the text of model requests")
        yield from _names(list(dict.fromkeys(rest)))


def _other_causes(results: Sequence[Result], wording: Wording) -> Iterator[str]:
    for number, (found, group) in enumerate(_grouped(results, edits=False)):
        titles = list(dict.fromkeys(cause.title for cause in found))
        title = "; ".join(titles[:_MOST_QUOTES])
        if len(titles) > _MOST_QUOTES:
            title += f"; and {len(titles) - _MOST_QUOTES:,} more"
        yield _heading(_label(group), f"{count(len(group), wording.noun)}: {title}")
        if number < _MOST_DETAILED:
            yield from _example(found, group)
        yield from _names([result.name for result in group])


def _example(found: Sequence[Cause], group: Sequence[Result]) -> Iterator[str]:
    """The details of the causes `found`, which are those of the first result in `group`."""
    distinct = list(dict.fromkeys(cause.lines for cause in found))  # Edits may share a quote.
    details = [line for lines in distinct[:3] for line in lines]
    if details and len(group) > 1:
        details[0] = f"in {plain(group[0].name, 120)}: {details[0]}"
    yield from (_INDENT + line for line in details)
    yield from _fix(found, group)


def _messages(results: Sequence[Result], wording: Wording) -> Iterator[str]:
    """The results that have no cassette, could not run, or were refused."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.status == "missing":
            text = f"no cassette. To record, run: {wording.record}"
            groups.setdefault(("failed", text), []).append(result)
        elif result.message and (not result.ok or result.status in COMPARED):
            label: str = "refused" if _is_refused(result) else result.status
            groups.setdefault((label, result.message), []).append(result)
    for number, ((label, text), group) in enumerate(groups.items()):
        yield _heading(label, f"{count(len(group), wording.noun)}: {plain(text, 600)}")
        if label == "refused" and group[0].causes and number < _MOST_DETAILED:
            # Edits come last, since a revision is seldom refused for them.
            yield from _example(sorted(group[0].causes, key=lambda cause: cause.is_edit), group)
        yield from _names([result.name for result in group])


def _behaviours(results: Sequence[Result], wording: Wording) -> Iterator[str]:
    """Changed tool calls come first and are always shown. A live model rewords many answers."""
    changed = [(result.name, result.behaviour) for result in results if result.behaviour]
    reworded = [(name, found) for name, found in changed if "tools" not in found]
    other_tools = [(name, found) for name, found in changed if "tools" in found]
    shown = wording.most_answers
    for name, found in other_tools + reworded[:shown]:
        what = "calls tools differently" if "tools" in found else "answers differently"
        yield _heading("behaviour", f"{plain(name, 120)} {what}")
        yield from (_INDENT + line for line in behaviour.lines(found))
    if rest := [name for name, _ in reworded[shown:]]:
        more = count(len(rest), f"more {wording.noun}")
        yield _heading("behaviour", f"{more}: the same tool calls, and another answer")
        yield from _names(rest)


def _spending(results: Sequence[Result]) -> Iterator[str]:
    revisions = [result.revision for result in results if result.revision]

    def total(field: str) -> int:
        # A cassette that was not rewritten needed no new recording, or still needs one.
        counted = (r for r in revisions if r.get("written") or "saved" not in field)
        return sum(revision.get(field, 0) for revision in counted)

    if total("written") or total("model_calls") or total("tool_calls"):
        yield (
            f"rewrote {count(total('lines_changed'), 'line')} in "
            f"{count(total('written'), 'cassette')} · sent "
            f"{count(total('model_calls'), 'model call')} and "
            f"{count(total('tool_calls'), 'tool call')} · spent "
            f"{count(total('tokens_spent'), 'token')}, saved {total('tokens_saved'):,}"
            + Spending.from_json({name: total(name) for name in Spending().to_json()}).suffix()
        )


def _next_steps(results: Sequence[Result], wording: Wording) -> Iterator[str]:
    failed = [result for result in results if result.causes]
    modes = {result.revision["mode"] for result in failed if result.revision}
    if wording.verbose and any(r.status == "failed" and not _only_edited(r) for r in results):
        yield f"To see what the agents printed: {wording.verbose}"
    if wording.accept and not modes and any(map(_only_edited, failed)):
        yield f"If the edit cannot matter, keep the recorded answers: {wording.accept}"
    if wording.update and failed and "update" not in modes:
        yield f"If the change is intended, ask the model again: {wording.update}"
        if any(cause.may_write for result in failed for cause in result.causes):
            yield "An update refuses a new or changed write, unless you allow it to send writes."
