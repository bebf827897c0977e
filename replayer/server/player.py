"""One replay: answers each request, and keeps the run that results."""

import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import attrs

from retape import startup
from retape.cassettes.diagnostics import Diagnostics, describe
from retape.cassettes.errors import LimitError
from retape.cassettes.http import intake
from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import (
    STILL_OPEN,
    Cassette,
    Exchange,
    Failure,
    Headers,
    Outcome,
    Request,
    Response,
)
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces.readings import Readings
from retape.cassettes.traces.steps import Run, Source, Step
from retape.replayer.matching import answers
from retape.replayer.matching.matcher import Hit, Matcher, Miss
from retape.replayer.matching.tool_modes import ToolModes
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.server.fitting import Fitter
from retape.replayer.server.played import Played, debug_reason
from retape.replayer.server.resends import Resends
from retape.replayer.shim_log import ShimLog

if TYPE_CHECKING:
    from retape.replayer.tools.tool_player import ToolPlayer


class Player:
    """Safe to call from many threads. Code that uses its attributes must hold `lock`."""

    def __init__(
        self,
        cassette: Cassette,
        name: str,
        settings: Settings,
        redactor: Redactor,
        now: Callable[[], datetime],
        diagnostics: Diagnostics,
        loose: bool = False,
        strict: bool = False,
        plan: "startup.what_if.Plan | None" = None,
        shim_log: ShimLog | None = None,
        clock_is_set: bool = False,
        folders: Mapping[str, str] | None = None,
        tools: str | None = None,
    ) -> None:
        self.cassette, self.name, self.settings = cassette, name, settings
        self.redactor, self.strict = redactor, strict
        self.diagnostics = diagnostics
        self.shim_log = shim_log or ShimLog()
        self.resends = Resends()
        self.tool_modes = ToolModes(tools, settings.tools)
        self.tools: ToolPlayer | None = None
        """None unless the replay serves tools that run inside the agent."""
        self._baseline: Run | None = None
        self._readings = Readings()
        self._baseline_lock = threading.Lock()
        self.canon = Canonicalizer(settings.match, "exact-numbers" in cassette.header.features)
        self.parser = Parser()
        self.lock = threading.Condition()
        self.played: list[Played] = []
        self.open_count = 0
        """How many WebSockets and live calls have not ended."""
        self._now = now
        self.fitter = Fitter(cassette, redactor, now, self.shim_log, strict, clock_is_set, folders)
        self.folders = self.fitter.folders
        self.unchecked = UncheckedResults(self.tool_modes, lambda: self.baseline)
        self.matcher = Matcher(
            cassette,
            self.canon,
            self.fitter.noise,
            settings,
            redactor.variables,
            self._tools_of,
            loose,
            self.unchecked,
        )
        self.what_if = startup.what_if.WhatIfPolicy(plan, self.baseline, settings) if plan else None
        self.updates = plan is not None and plan.updates
        self.call_ids = startup.call_ids.CallIds(self) if self.updates else None

    @property
    def tools_are_live(self) -> bool:
        return self.what_if is not None and "tools" in self.what_if.plan.live

    @property
    def has_late_secrets(self) -> bool:
        """Whether a secret was learned after a request that is not in the cassette was redacted."""
        known = self.redactor.learned
        return any(p.secrets_known < known and not p.as_recorded for p in self.played)

    @property
    def baseline(self) -> Run:
        """The trace of the cassette. It is built once, by the first thread that asks."""
        with self._baseline_lock:
            if self._baseline is None:
                self._baseline = self.trace(self.cassette)
            return self._baseline

    def trace(self, cassette: Cassette, sources: Sequence[Source] | None = None) -> Run:
        """The trace of `cassette`, whose responses are read only if no earlier trace read them.

        With `sources`, its exchanges are those that have been played.
        """
        played = self.played if sources else ()
        loose = {index for index, entry in enumerate(played) if entry.hit and entry.hit.changes}
        return startup.trace.trace(
            cassette, self.canon, self.settings, sources, self._readings, loose
        )

    def trace_alone(self, exchange: Exchange) -> Run:
        """The trace of one exchange, such as a live answer, apart from its run."""
        alone = Cassette(self.cassette.header, (exchange,), Outcome())
        return startup.trace.trace(alone, self.canon, self.settings)

    @cached_property
    def _step_numbers(self) -> dict[int, int]:
        return {index: number for number, index in self.baseline.exchanges.items()}

    def step_of(self, index: int) -> Step:
        """The baseline's step for the exchange at `index`."""
        return self.baseline.numbered[self._step_numbers[index]]

    def _tools_of(self, index: int) -> set[str]:
        if index not in self._step_numbers:
            return set()
        return set(startup.noise_free_key.scope(self.baseline, self.step_of(index)).tools)

    def answer(self, method: str, url: str, headers: Headers, body: bytes) -> Exchange:
        """The exchange to play for a request. Any internal error becomes a miss."""
        answer = self.decide(method, url, headers, body, may_dial=False)
        assert isinstance(answer, Exchange)
        return answer

    def decide(
        self,
        method: str,
        url: str,
        headers: Headers,
        body: bytes,
        may_dial: bool = True,
        caller: str = "",
    ) -> Exchange | Played:
        """Like `answer`, but a live call returns a `Played`, which the caller must `complete`."""
        with self.lock:
            try:
                request = intake.request(self.parser, method, url, headers, body)
                return self._answer(self.redactor.request(request), may_dial, caller)
            except LimitError as error:
                return self.refuse(method, url, f"{error}.")
            except Exception as error:
                return self.fail(method, url, error)

    def fail(self, method: str, url: str, error: Exception) -> Exchange:
        """Fails the run for an internal error, and counts the affected request as a miss."""
        self.diagnostics.fail("a request was refused", error)
        return self.refuse(method, url, describe(error))

    def refuse(self, method: str, url: str, reason: str) -> Exchange:
        """Counts a request that cannot be matched at all as a miss."""
        with self.lock:
            try:
                url, reason = self.redactor.text(url), self.redactor.text(reason)
            except Exception as error:
                self.diagnostics.fail("a request was refused", error)
                url, reason = "http://unknown.invalid/", describe(error)
            return self._refusal(Request(method, url), reason)

    def count_as_played(self, index: int) -> None:
        """Adds a recorded exchange to the run, although the agent did not send its request."""
        with self.lock:
            if hit := self.matcher.take(index):
                self._add_to_run(hit.recording.exchange, "cassette", hit)

    def begin(self, request: Request, hit: Hit | None = None) -> Played:
        with self.lock:
            self.open_count += 1
            self._add_to_run(Exchange(request, error=STILL_OPEN), "live", hit)
            return self.played[-1]

    def complete(
        self, played: Played, response: Response | None, error: Failure | None, latency_ms: int
    ) -> None:
        with self.lock:
            ended = attrs.evolve(
                played.exchange, response=response, error=error, latency_ms=latency_ms
            )
            try:
                played.exchange = self.redactor.exchange(ended)
                self.fitter.served.add(played.exchange.response)
            finally:
                self.open_count -= 1
                self.lock.notify_all()

    def _answer(self, request: Request, may_dial: bool, caller: str) -> Exchange | Played:
        request = self.tools.read(request) if self.tools else request
        call = self.canon.call(request)
        match = self.matcher.match(call, caller, request)
        if self.call_ids and isinstance(match, Miss):
            match = self.call_ids.match(request, call, caller) or match
        self.folders.infer(match.changes)
        if self.what_if and (override := self._apply_what_if(request, call, match, may_dial)):
            self.resends.note_progress()
            self.played[-1].exchange = attrs.evolve(self.played[-1].exchange, caller=caller)
            return override
        if isinstance(match, Miss):
            self.resends.note_miss(call, match, caller)
            message = answers.explain(self.folders.for_agent(match), call.tool, self.name)
            return self._miss(request, message, match)
        self.resends.note_progress()
        recorded = match.recording.exchange
        if recorded.error and recorded.error.kind == "omitted":
            reason = recorded.error.message
            return self._refusal(request, f"{self.name} cannot answer {call.tool}: {reason}")
        response = recorded.response
        if response:
            self.fitter.bind_header_ids(recorded.request, request, response)
            response = self.fitter.response(response, match.noise)
        index, position = match.recording.index, len(self.played)
        if self.tools and (problem := self.tools.open_recorded(index, position)):
            self.matcher.release(match.recording)  # A retry is withheld for the same reason.
            refusal = self._refusal(request, ". ".join(problem.describe()))
            self.played[-1].withheld = problem
            return refusal
        # An exact match keeps the recorded request, whose canonical form is already known.
        sent = recorded.request if match.exact else request
        kept = self._add_to_run(
            attrs.evolve(recorded, request=sent, response=response), "cassette", match
        )
        response = response and answers.with_request_ids(response, recorded.request, request)
        return attrs.evolve(kept, response=response)

    def _apply_what_if(
        self, request: Request, call: Call, match: Hit | Miss, may_dial: bool
    ) -> Exchange | Played | None:
        assert self.what_if
        hit = match if isinstance(match, Hit) else None
        live = may_dial and self.what_if.goes_live(request, call, match)
        if injection := self.what_if.injection(match, call, live):
            if hit and injection.fault:
                self.matcher.release(hit.recording)  # The agent's retry gets the recording.
            exchange = injection.exchange(request)
            self._add_to_run(
                self.redactor.exchange(attrs.evolve(exchange, latency_ms=0)), "injected"
            )
            self.played[-1].error_message = injection.error_message
            return startup.served_tools.withhold(self, self.played[-1]) or exchange
        if not live:
            return None
        played = self.begin(request, hit)
        if self.updates and isinstance(match, Miss) and startup.what_if.is_model(call):
            played.replaces = self.matcher.supersede(match, call)
        return played

    def _refusal(self, request: Request, reason: str) -> Exchange:
        exchange = self._miss(request, f"retape: {reason}")
        self.played[-1].refusal = reason
        return exchange

    def _miss(self, request: Request, message: str, miss: Miss | None = None) -> Exchange:
        kept = self._add_to_run(
            Exchange(request, answers.error_response(request, message)), "miss", miss=miss
        )
        self.played[-1].error_message = message
        return kept

    def _add_to_run(
        self, exchange: Exchange, source: Source, hit: Hit | None = None, miss: Miss | None = None
    ) -> Exchange:
        exchange = attrs.evolve(exchange, order=len(self.played) + 1, started=self._now())
        self.played.append(Played(exchange, source, hit, self.redactor.learned))
        if match := hit or miss:
            self.played[-1].headers = match.headers
        if self.diagnostics.debugging:
            request = exchange.request
            why = debug_reason(source, hit or miss)
            self.diagnostics.debug(f"{request.method} {request.url.partition('?')[0]}: {why}")
        return exchange
