"""Chooses the calls of a cassette that a refresh renews, and finds the effect of each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

import attrs
from msgspec.structs import replace

from retape.cassettes.http import sse
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.kinds import kind_of
from retape.cassettes.model import Cassette, Effect, Exchange, header
from retape.cassettes.settings import Settings, matches_glob
from retape.cassettes.traces.steps import Step
from retape.cassettes.traces.tools import Tools
from retape.cassettes.traces.trace import trace
from retape.replayer.diff.drift import step_changes


class Skipped(Exception):
    """A call was not made. The message says why, and what would change that."""


class Failed(Exception):
    """A call got no answer that may replace the recorded one."""


@attrs.define(eq=False)
class Planned:
    index: int
    exchange: Exchange
    step: Step
    owners: list[Step]
    """The tools that made the call, innermost first."""
    effect: Effect
    wanted: bool
    """Whether `--only` names the call. True when `--only` was not given."""
    later: "Planned | None" = None
    """The run's last repeat of this call, if that repeat got a different answer."""

    @property
    def obstacle(self) -> str | None:
        """Why no source can renew the call."""
        if self.step.kind == "model":
            return "a model call"
        return kind_of(self.exchange).renewal_obstacle(self.exchange)


class Plan:
    def __init__(self, cassette: Cassette, settings: Settings, only: Sequence[str]) -> None:
        self.cassette, self._settings = cassette, settings
        self._canonicalizer = Canonicalizer(settings.match)
        self.run = trace(cassette, self._canonicalizer, settings)
        self.calls = list(self._calls(only))
        last: dict[tuple[str, str], Planned] = {}
        for call in reversed(self.calls):
            final = last.setdefault(
                self._canonicalizer.cached_call(call.exchange.request).key, call
            )
            if final is not call and step_changes(call.step, final.step):
                call.later = final

    def step(self, call: Planned, exchange: Exchange) -> Step:
        """The call's step, had it gone as `exchange` did. Its output is whole, however large."""
        if exchange.response:
            # A renewed line keeps its old start time, so clock values are judged by `Date`.
            with suppress(ValueError, OverflowError):
                dated = parsedate_to_datetime(header(exchange.response.headers, "date"))
                exchange = attrs.evolve(exchange, started=dated.astimezone())
        step = self._trace_alone(exchange)
        output = step.output
        if not step.api:
            output = sse.with_names(kind_of(exchange).output(exchange), exchange.response)
        return replace(step, step=call.step.step, tool=call.step.tool, output=output)

    def _trace_alone(self, exchange: Exchange) -> Step:
        alone = attrs.evolve(self.cassette, exchanges=(exchange,))
        return trace(alone, self._canonicalizer, self._settings).steps[0]

    def _calls(self, only: Sequence[str]) -> Iterator[Planned]:
        stated_effect = Tools(self._settings.tools).stated_effect
        steps = {index: self.run.numbered[number] for number, index in self.run.exchanges.items()}
        by_sha = {step.args_sha: step for step in steps.values()}
        for index, exchange in enumerate(self.cassette.exchanges):
            request, step, kind = exchange.request, steps.get(index), kind_of(exchange)
            if kind.is_listing(request):
                # A repeated listing is not a step, but is renewed so that it agrees with the first.
                step = step or by_sha.get(self._trace_alone(exchange).args_sha)
            if step is None or not kind.is_refreshed(request):
                continue
            owners = list(self._owners(step))
            tools = [each.tool for each in (step, *owners)]
            overridden = any("method-override" in name.lower() for name, _ in request.headers)
            evident: Effect = "unknown" if overridden else step.effect
            effect = next(filter(None, map(stated_effect, tools)), evident)
            wanted = not only or any(
                matches_glob(pattern, tool) for pattern in only for tool in tools
            )
            yield Planned(index, exchange, step, owners, effect, wanted)

    def _owners(self, step: Step) -> Iterator[Step]:
        while step.within is not None:
            step = self.run.numbered[step.within]
            yield step
