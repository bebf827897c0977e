"""A run as lines for a terminal."""

from collections import Counter
from collections.abc import Iterator

from click import style

from retape.cassettes import jsons
from retape.cassettes.steps import Run, Step
from retape.reports.text import count, plain


def totals(run: Run) -> str:
    kinds = Counter(step.kind for step in run.steps)
    split = ", ".join(f"{kinds[kind]} {kind}" for kind in ("model", "tool", "http") if kinds[kind])
    tokens = count(sum(step.tokens for step in run.steps), "token")
    return f"{count(len(run.steps), 'step')}{f' ({split})' if split else ''}, {tokens}"


def lines(run: Run) -> Iterator[str]:
    status = run.outcome and run.outcome.exit_code
    ending = "" if status is None else f", exit status {status}"
    yield f"{style(plain(run.id), bold=True)}  {totals(run)}{ending}"
    for step in run.steps:
        yield _step(step)


def _step(step: Step) -> str:
    facts = (
        plain(str(step.status or ""), 40),
        "miss" if step.source == "miss" else "",
        count(step.tokens, "token") if step.tokens else "",
        "" if step.latency_ms is None else f"{step.latency_ms:,.0f} ms",
    )
    args = plain(jsons.spell(step.args), 70) if step.args else ""
    parts = (
        f"{step.step} {step.kind}",
        style(plain(step.tool, 100), bold=True),
        args,
        style(" · ".join(filter(None, facts)), "red" if step.failed else None, dim=not step.failed),
    )
    return "  ".join(filter(None, parts))
