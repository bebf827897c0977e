"""One replay: answers each request, and keeps the run that results."""

import threading
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property

import attrs

from retape import startup
from retape.cassettes import jsons
from retape.cassettes.diagnostics import Diagnostics, describe
from retape.cassettes.errors import LimitError
from retape.cassettes.http import intake
from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.http.pieces import Parser
from retape.cassettes.kinds import function
from retape.cassettes.model import (
    Cassette,
    Exchange,
    Failure,
    Headers,
    Json,
    Outcome,
    Request,
    Response,
)
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run, Source, Step
from retape.replayer.matching import answers, rewriting
from retape.replayer.matching.headers import UNCHANGED, HeaderChanges
from retape.replayer.matching.matcher import Hit, Matcher, Miss, Recording
from retape.replayer.matching.tool_modes import ToolModes
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.clocks import Span
from retape.replayer.noise.evidence import Live, Served, local_offset, stated_offset
from retape.replayer.noise.generated import Generated
from retape.replayer.server.folder_translation import FolderTranslation
from retape.replayer.server.resends import Resends
from retape.replayer.shim_log import ShimLog


@attrs.define(eq=False)
class Played:
    exchange: Exchange
    """What the agent sent and got."""
    source: Source
    hit: Hit | None = None
    secrets_known: int = 0
    """How many secrets the redactor knew when it redacted the request."""
    refusal: str = ""
    """Why the request missed, when the cause is a limit or an internal error and not a change."""
    withheld: "startup.report.Detail | None" = None
    """Why a recorded answer was not given: it asks for a tool that cannot be served."""
    error_message: str = ""
    """The message in the error response, for a miss or an injected status."""
    headers: HeaderChanges = UNCHANGED
    """How the request's headers differ from those of the recording, or of the nearest one."""
    replaces: Recording | None = None
    """In an update, the recorded model call whose place a live one takes."""

    @property
    def as_recorded(self) -> bool:
        """Whether the request matched exactly, so that the exchange is the cassette's own."""
        return self.hit is not None and self.hit.exact and self.source == "cassette"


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
        self.folders = FolderTranslation(cassette.outcome.folders, {} if strict else folders or {})
        self.tools: startup.tool_player.ToolPlayer | None = None
        """None unless the replay serves tools that run inside the agent."""
        self._baseline: Run | None = None
        self._baseline_lock = threading.Lock()
        self.canon = Canonicalizer(settings.match, "exact-numbers" in cassette.header.features)
        self.parser = Parser()
        self.lock = threading.Condition()
        self.played: list[Played] = []
        self.open_count = 0
        """How many WebSockets and live calls have not ended."""
        self._now = now
        self._served = Served()
        started, offset, recorded = now(), local_offset(), _span(cassette)
        noise = NoiseClassifier(
            Live(lambda: recorded, self._served),
            Live(
                lambda: Span(started, now(), offset),
                self._served,
                clock_is_set,
                self.shim_log,
                cassette.header,
            ),
            strict,
            self.folders.known,
            None if strict else Generated(cassette.outcome.generated, self.generated_values),
        )
        self.unchecked = UncheckedResults(self.tool_modes, lambda: self.baseline)
        self.matcher = Matcher(
            cassette,
            self.canon,
            noise,
            settings,
            redactor.variables,
            self._tools_of,
            loose,
            self.unchecked,
        )
        self.what_if = startup.what_if.WhatIfPolicy(plan, self.baseline, settings) if plan else None
        self.updates = plan is not None and plan.updates
        self.call_ids = startup.call_ids.CallIds(self) if self.updates else None

    def serve_tools(self, has_shim: bool) -> "startup.tool_player.ToolPlayer":
        def recorded() -> "startup.tool_player.RecordedCalls":
            modes, settings = self.tool_modes, self.settings.tools
            functions = function.names(self.cassette.exchanges)
            return startup.tool_player.RecordedCalls(self.baseline, modes, settings, functions)

        self.tools = startup.tool_player.ToolPlayer(
            recorded, self._fit_value, self.matcher.take, self.lock, has_shim
        )
        return self.tools

    def _fit_value(self, value: Json) -> Json:
        response = Response(200, "", (), intake.whole(jsons.dumps(value)))
        fitted = self.fitted(response, {})
        return value if fitted.body == response.body else jsons.loads(fitted.body)

    def reads_first(self, played: Played) -> bool:
        """Whether a live answer may ask for a served tool, and so must pass `withhold` whole."""
        with self.lock:
            request = played.exchange.request
            return bool(self.tools) and startup.what_if.is_model(self.canon.call(request))

    def withhold(self, played: Played) -> Exchange | None:
        """The error to play in place of a finished answer that is not from the cassette, if that
        answer asks for a tool that cannot be served."""
        with self.lock:
            if not self.tools:
                return None
            alone = Cassette(self.cassette.header, (played.exchange,), Outcome())
            answer = startup.trace.trace(alone, self.canon, self.settings)
            if not (problem := self.tools.open_new(answer, int(played.exchange.order) - 1)):
                return None
            request, message = played.exchange.request, ". ".join(problem.describe())
            return Exchange(request, answers.error_response(request, f"retape: {message}"))

    def generated_values(self, start: int = 0) -> list[str]:
        """The random ids and temporary names that the agent has made, less the first `start`."""
        return ["".join(fields[:1]) for fields in self.shim_log.events("generated", start)]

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
                self._baseline = startup.trace.trace(self.cassette, self.canon, self.settings)
            return self._baseline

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
            unanswered = Failure("abandoned", "still open when the run ended")
            self._add_to_run(Exchange(request, error=unanswered), "live", hit)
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
                self._served.add(played.exchange.response)
            finally:
                self.open_count -= 1
                self.lock.notify_all()

    def fitted(self, response: Response, noise: NoiseChanges) -> Response:
        """`response` with this run's folders and generated values, given its request's noise."""
        own = {}
        for swap in (swap for swaps in noise.values() for swap in swaps):
            if swap.kind == "credential":
                self.redactor.learn(swap.new)
            elif swap.kind == "clock":
                own[swap.old] = swap
        self._served.add(response)
        values = self.matcher.noise.bindings.own | own
        return rewriting.rewritten(response, values.values(), self.folders.translations)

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
            self._bind_header_ids(recorded.request, request, response)
            response = self.fitted(response, match.noise)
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
            return self.withhold(self.played[-1]) or exchange
        if not live:
            return None
        played = self.begin(request, hit)
        if self.updates and isinstance(match, Miss) and startup.what_if.is_model(call):
            played.replaces = self.matcher.supersede(match, call)
        return played

    def _bind_header_ids(self, old: Request, new: Request, response: Response) -> None:
        """Binds the ids in request headers: matching ignores them, but a response may echo them."""
        sent = {name.lower(): value for name, value in new.headers}
        for name, value in old.headers:
            fresh = sent.get(name.lower(), value)
            for swap in self.matcher.noise.header_ids(name, value, fresh) if fresh != value else ():
                echoed = any(swap.old in text for _, text in response.headers)
                if echoed or swap.old.encode() in response.body:
                    self.matcher.noise.accept([swap])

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
            why = _debug_reason(source, hit or miss)
            self.diagnostics.debug(f"{request.method} {request.url.partition('?')[0]}: {why}")
        return exchange


def _debug_reason(source: Source, match: Hit | Miss | None) -> str:
    """For a debug line: where an answer came from, and why. Names paths, never values."""
    if match is None:
        return source
    paths = ", ".join(change.where for change in match.changes[:10])
    if isinstance(match, Miss):
        if match.times_played or match.nearest is None:
            return f"miss, {'already played' if match.nearest else 'the cassette is empty'}"
        return f"miss, the nearest is exchange {match.nearest.index + 1}, which differs at {paths}"
    noise = ", ".join(change.where for change in list(match.noise)[:10])
    how = f"loosely: it differs at {paths}" if paths else f"with noise at {noise}" if noise else ""
    return f"{source}, matches exchange {match.recording.index + 1} {how or 'exactly'}"


def _span(cassette: Cassette) -> Span:
    start = cassette.header.recorded_at
    times = [start, cassette.outcome.ended_at, *(e.started for e in cassette.exchanges)]
    known = [time for time in times if time and 1971 < time.year < 9000] or [
        start.replace(1971, 1, 1)
    ]
    return Span(min(known), max(known), stated_offset(cassette.header.utc_offset_minutes))
