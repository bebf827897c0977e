"""What a run's model calls cost. A cost is worked out when it is asked for, and is never stored."""

from collections import defaultdict, deque
from collections.abc import Hashable
from datetime import UTC, datetime
from decimal import Decimal

import attrs
import msgspec

from retape import startup
from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.dialects.resemblance import looks_like_model_call
from retape.cassettes.traces.steps import Billing, Run, Source, Step

FIELD = "cost_usd"


@attrs.frozen
class Cost:
    usd: float = 0
    """The sum of the calls that have a price."""
    priced: int = 0
    unpriced: int = 0

    def __bool__(self) -> bool:
        return bool(self.priced or self.unpriced)

    def __str__(self) -> str:
        missing = f"{self.unpriced:,} {'call has' if self.unpriced == 1 else 'calls have'} no price"
        if not self.unpriced:
            return dollars(self.usd)
        return f"{dollars(self.usd) if self.priced else 'unknown'} ({missing})"


@attrs.frozen
class Spending:
    """The cost of the calls that a replay sent, and of those that its cassette answered."""

    spent: Cost = Cost()
    saved: Cost = Cost()

    def to_json(self) -> dict[str, float]:
        return {
            "cost_spent_usd": self.spent.usd,
            "cost_saved_usd": self.saved.usd,
            "unpriced_spent": self.spent.unpriced,
            "unpriced_saved": self.saved.unpriced,
        }

    @classmethod
    def from_json(cls, fields: dict[str, float]) -> "Spending":
        def part(name: str) -> Cost:
            usd = fields[f"cost_{name}_usd"]
            return Cost(usd, int(usd > 0), int(fields[f"unpriced_{name}"]))

        return cls(part("spent"), part("saved"))

    def suffix(self) -> str:
        """Text to follow the tokens spent and saved. Empty if no model was called."""
        return f"; cost {self.spent}, saved {self.saved}" if self.spent or self.saved else ""


def dollars(usd: float) -> str:
    return f"${usd:,.{2 if usd >= 1 or not usd else 4 if usd >= 0.01 else 6}f}"


def prices(run: Run, baseline: Run | None = None) -> dict[int, Decimal | None]:
    """The price of each model call by step number, or None for a call that has no price.

    A replayed call takes the price of the same call in `baseline`. Prices change with the date and
    even the hour, which would otherwise make an unchanged replay cost more than its recording.
    """
    earlier: dict[Hashable, deque[Step]] = defaultdict(deque)
    for step in _charged(baseline) if baseline else ():
        earlier[_key(step)].append(step)
    found = {}
    for step in _charged(run):
        same = earlier.get(_key(step))
        if baseline and same and "cassette" in (step.source, same[0].source):
            found[step.step] = _price(baseline, same.popleft())
        else:
            found[step.step] = _price(run, step)
    return found


def total(run: Run, baseline: Run | None = None, source: Source | None = None) -> Cost:
    """The cost of the run's model calls, or of those that `source` answered."""
    found = prices(run, baseline).items()
    chosen = [usd for number, usd in found if source in (None, run.numbered[number].source)]
    known = [usd for usd in chosen if usd is not None]
    return Cost(float(sum(known)), len(known), len(chosen) - len(known))


def spending(run: Run) -> Spending:
    return Spending(total(run, source="live"), total(run, source="cassette"))


def with_costs(run: Run) -> list[Step]:
    """The steps, with `usage.cost_usd` in each one that has a price."""
    found = prices(run)
    return [
        step
        if (usd := found.get(step.step)) is None
        else msgspec.structs.replace(step, usage={**(step.usage or {}), FIELD: float(usd)})
        for step in map(without_cost, run.steps)
    ]


def without_cost(step: Step) -> Step:
    """The step as it was before `with_costs`. A step that another tool wrote is left as it is."""
    if not (step.api and step.usage and FIELD in step.usage):
        return step
    return msgspec.structs.replace(step, usage={k: v for k, v in step.usage.items() if k != FIELD})


def _charged(run: Run) -> list[Step]:
    """The steps that used tokens, and the answered model calls that do not say how many."""
    return [
        step
        for step in run.steps
        if step.tokens
        or (step.kind == "model" and not step.failed and step.source != "injected")
        or (
            step.kind == "http"
            and not step.failed
            and looks_like_model_call(step.tool, run.args(step))
        )
    ]


def _key(step: Step) -> Hashable:
    return step.tool, step.api, jsons.spell(without_cost(step).usage)


def _price(run: Run, step: Step) -> Decimal | None:
    if not step.usage:
        return None
    try:
        at = moment(step.ts).astimezone(UTC)
    except (ValueError, OverflowError):  # Another tool's trace may give no time.
        at = datetime.max.replace(tzinfo=UTC)
    return startup.price_list.price(step, run.billing.get(step.step, Billing()), at)
