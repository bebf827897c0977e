"""The invariant `max_cost_usd`."""

from collections import defaultdict
from collections.abc import Iterator

from retape.cassettes.traces import cost
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings.patterns import Occurrence
from retape.replayer.findings.unread_traffic import NoUsage
from retape.replayer.report import Detail, Finding


class OverCost(Detail, frozen=True):
    usd: float
    limit: float

    def describe(self) -> tuple[str, str]:
        return (
            f"The run cost {cost.dollars(self.usd)}; the limit is {cost.dollars(self.limit)}.",
            "Change the agent, or invariants.max_cost_usd if this is intended.",
        )


class NoPrice(Detail, frozen=True):
    step: int
    model: str

    def describe(self) -> tuple[str, str]:
        return (
            f"max_cost_usd cannot be checked: the call to {self.model} at step {self.step} "
            "has no price.",
            "Upgrade the genai-prices package, or set invariants.max_tokens in its place.",
        )


def occurrences(run: Run, limit: float, baseline: Run | None) -> Iterator[Occurrence]:
    """One if the priced calls pass `limit`, and one for each model whose calls have no price."""
    prices = cost.prices(run, baseline)
    usd = float(sum(price for price in prices.values() if price is not None))
    if usd > limit:
        finding = Finding("budget", "fatal", None, [], OverCost(usd, limit))
        yield Occurrence(finding, ("max_cost_usd", None), usd)
    unpriced: dict[tuple[str, bool], list[Step]] = defaultdict(list)
    for number, price in prices.items():
        step = run.numbered[number]
        if price is None and step.kind != "http":  # unread_traffic reports the http steps.
            unpriced[step.tool, bool(step.usage or step.tokens)].append(step)
    for (model, has_usage), steps in unpriced.items():
        first = steps[0].step
        detail = NoPrice(first, model) if has_usage else NoUsage("max_cost_usd", first)
        finding = Finding("invariant", "fatal", model, steps, detail)
        yield Occurrence(finding, ("no price", model, has_usage))
