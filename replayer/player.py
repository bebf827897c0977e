"""One replay: answers each request, and keeps the run that results."""

import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property

import attrs

from retape.cassettes import intake
from retape.cassettes.canonical import Canon
from retape.cassettes.errors import LimitError
from retape.cassettes.model import Cassette, Exchange, Headers, Request, Response
from retape.cassettes.pieces import Parser
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.steps import Run, Source, Step
from retape.cassettes.trace import trace
from retape.replayer import answers, quiet, rewriting
from retape.replayer.clocks import Span
from retape.replayer.evidence import Live, Served, local_offset
from retape.replayer.matcher import Hit, Matcher, Miss
from retape.replayer.noise import ID_FIELD, Noise, Noted


@attrs.define(eq=False)
class Played:
    exchange: Exchange
    """What the agent sent and got."""
    source: Source
    hit: Hit | None = None


class Player:
    """Safe to call from many threads. Whatever else touches its parts holds `lock`."""

    def __init__(
        self,
        cassette: Cassette,
        name: str,
        settings: Settings,
        redactor: Redactor,
        now: Callable[[], datetime],
        loose: bool = False,
        strict: bool = False,
    ) -> None:
        self.cassette, self.name, self.settings = cassette, name, settings
        self.redactor, self.strict = redactor, strict
        self.canon = Canon(settings.match)
        self.parser = Parser()
        self.lock = threading.Condition()
        self.played: list[Played] = []
        self.conversations = 0
        """How many WebSocket conversations are still open."""
        self._now = now
        self._served = Served()
        started, offset, recorded = now(), local_offset(), _span(cassette)
        noise = Noise(
            Live(lambda: recorded, self._served),
            Live(lambda: Span(started, now(), offset), self._served),
            strict,
        )
        self.matcher = Matcher(
            cassette.exchanges, self.canon, noise, settings.rules, self._tools_of, loose
        )

    @cached_property
    def baseline(self) -> Run:
        return trace(self.cassette, self.canon, self.settings)

    @cached_property
    def _steps(self) -> dict[int, int]:
        return {index: number for number, index in self.baseline.exchanges.items()}

    def step_of(self, index: int) -> Step:
        """The baseline's step for the exchange at `index`."""
        return self.baseline.numbered[self._steps[index]]

    def _tools_of(self, index: int) -> set[str]:
        if index not in self._steps:
            return set()
        return set(quiet.scope(self.baseline, self.step_of(index)).tools)

    def answer(self, method: str, url: str, headers: Headers, body: bytes) -> Exchange:
        """What to send, and when. Any failure of ours is a miss."""
        with self.lock:
            try:
                request = intake.request(self.parser, method, url, headers, body)
                return self._answer(self.redactor.request(request))
            except LimitError as error:
                return self.refuse(method, url, f"{error}.")
            except Exception as error:
                return self.refuse(method, url, f"internal error: {error!r}. Please report it.")

    def refuse(self, method: str, url: str, reason: str) -> Exchange:
        with self.lock:
            request = Request(method, self.redactor.text(url))
            return self._miss(request, self.redactor.text(f"retape: {reason}"))

    def fitted(self, response: Response, noted: Noted) -> Response:
        """`response` with this run's generated values, given the noise in its request."""
        own = {}
        for swap in (swap for swaps in noted.values() for swap in swaps):
            if swap.kind == "credential":
                self.redactor.learn(swap.new)
            elif swap.kind == "clock":
                own[swap.old] = swap.new
        self._served.add(response)
        return rewriting.rewritten(response, self.matcher.noise.bound | own)

    def _answer(self, request: Request) -> Exchange:
        call = self.canon.call(request)
        match = self.matcher.match(call)
        if isinstance(match, Miss):
            return self._miss(request, answers.explain(match, call.tool, self.name))
        recorded = match.recording.exchange
        if recorded.error and recorded.error.kind == "omitted":
            reason = recorded.error.message
            return self._miss(request, f"retape: {self.name} cannot answer {call.tool}: {reason}")
        response = recorded.response
        if response:
            self._bind_header_ids(recorded.request, request, response)
            response = self.fitted(response, match.noise)
        # An exact match keeps the recorded request, whose canonical form is already known.
        sent = recorded.request if match.exact else request
        kept = self._keep(
            attrs.evolve(recorded, request=sent, response=response), "cassette", match
        )
        response = response and answers.fitted(response, recorded.request, request)
        return attrs.evolve(kept, response=response)

    def _bind_header_ids(self, old: Request, new: Request, response: Response) -> None:
        """Such a header does not count in matching, but a response may echo it."""
        sent = {name.lower(): value for name, value in new.headers}
        for name, value in old.headers:
            fresh = sent.get(name.lower(), value)
            if fresh != value and ID_FIELD.fullmatch(name):
                echoed = any(value in text for _, text in response.headers)
                swap = self.matcher.noise.made_up_id(value, fresh, {})
                if swap and (echoed or value.encode() in response.body):
                    self.matcher.noise.accept([swap])

    def _miss(self, request: Request, message: str) -> Exchange:
        return self._keep(Exchange(request, answers.refusal(request, message)), "miss")

    def _keep(self, exchange: Exchange, source: Source, hit: Hit | None = None) -> Exchange:
        exchange = attrs.evolve(exchange, order=len(self.played) + 1, started=self._now())
        self.played.append(Played(exchange, source, hit))
        return exchange


def _span(cassette: Cassette) -> Span:
    start = cassette.header.recorded_at
    times = [start, cassette.outcome.ended_at, *(e.started for e in cassette.exchanges)]
    known = [time for time in times if time and 1971 < time.year < 9000] or [
        start.replace(1971, 1, 1)
    ]
    minutes = max(-1440, min(cassette.header.utc_offset_minutes, 1440))
    return Span(min(known), max(known), timedelta(minutes=minutes))
