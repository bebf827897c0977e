"""A run as lines for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from click import style
from msgspec import UNSET

from retape.cassettes import jsons
from retape.cassettes.traces.dialogue import user_request
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings import unread_traffic
from retape.reports import accepted
from retape.reports.text import count, plain

_MAX_DEPTH = 12
_MAX_OUTPUT_LINES = 40


def totals(run: Run) -> str:
    kinds = Counter(step.kind for step in run.counted)
    split = ", ".join(f"{kinds[kind]} {kind}" for kind in ("model", "tool", "http") if kinds[kind])
    tokens = count(sum(step.tokens for step in run.steps), "token")
    return f"{count(len(run.counted), 'step')}{f' ({split})' if split else ''}, {tokens}"


def lines(run: Run) -> Iterator[str]:
    status = run.outcome and run.outcome.exit_code
    ending = "" if status is None else f", exit status {status}"
    yield f"{style(plain(run.id), bold=True)}  {totals(run)}{ending}"
    children: dict[int | None, list[Step]] = defaultdict(list)
    for step in run.steps:
        children[branch(run, step)].append(step)
    pending = [(step, "", "") for step in reversed(children[None])]
    failed: set[str | None] = set()
    while pending:
        step, prefix, indent = pending.pop()
        if step.args_sha not in failed and (request := user_request(run, step)):
            margin = prefix and f"{prefix[:-3]}│  "
            yield f"{margin}{style('user', bold=True)}  {plain(jsons.spell(request), 160)}"
        if step.failed:
            failed.add(step.args_sha)  # A retry repeats the user's request.
        yield prefix + _step(step)
        indent = indent[: 3 * _MAX_DEPTH]
        for index, child in enumerate(reversed(children[step.step])):
            fork, child_indent = ("├─ ", "│  ") if index else ("└─ ", "   ")
            pending.append((child, indent + fork, indent + child_indent))
    yield from _ending(run)
    yield from accepted.notes(run)
    yield from unread_traffic.notes(run)


def _ending(run: Run) -> Iterator[str]:
    if run.outcome and (printed := run.outcome.output):
        rows = printed.text.split("\n") if printed.text else []
        shown = f", the last {_MAX_OUTPUT_LINES} shown" * (len(rows) > _MAX_OUTPUT_LINES)
        size = f"{count(len(rows), 'line')}{', cut at the limit' * printed.cut}{shown}"
        yield f"{style('stdout', bold=True)}  {size}"
        yield from (f"  {plain(row.expandtabs(), 300)}" for row in rows[-_MAX_OUTPUT_LINES:])
    if (crash := run.outcome and run.outcome.crash) and crash.type:
        yield f"{style('exception', bold=True)}  {plain(f'{crash.type}: {crash.message}', 300)}"


def branch(run: Run, step: Step) -> int | None:
    """The number of the step that `step` is drawn under. A conversation's turns are siblings."""
    first = run.numbered.get(step.parents[0]) if step.parents else None
    if step.kind == "model" or first is None:
        number = step.within
    else:
        is_child = first.kind == "model" or step.within is not None or step.source is None
        number = first.step if is_child else None
    return number if number in run.numbered and number < step.step else None


def _step(step: Step) -> str:
    facts = (
        plain(str(step.status), 40) if step.status not in (None, "ok") else "",
        "miss" if step.source == "miss" else "",
        count(step.tokens, "token") if step.tokens else "",
        "" if step.latency_ms is None else f"{step.latency_ms:,.0f} ms",
    )
    args = plain(jsons.spell(step.args), 70) if step.args else ""
    if step.kind == "model" and isinstance(step.output, dict):
        answer_text = step.output.get("text")
        args = plain(jsons.spell(answer_text), 70) if answer_text else ""
    has_result = step.kind == "tool" and step.output not in (None, UNSET)
    parts = (
        f"{step.step} {step.kind}",
        style(plain(step.tool, 100), bold=True),
        args,
        f"-> {plain(jsons.spell(step.output), 60)}" if has_result else "",
        style(" · ".join(filter(None, facts)), "red" if step.failed else None, dim=not step.failed),
    )
    return "  ".join(filter(None, parts))
