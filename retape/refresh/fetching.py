"""Gets a new answer for each call, carrying the values that chain from one into the next."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime

import attrs

from retape.cassettes.kinds import kind_of
from retape.cassettes.model import Exchange, Json, Request, Response, without
from retape.cassettes.settings import Settings
from retape.refresh import chains, values
from retape.refresh.credentials import Credentials, Host, encoded
from retape.refresh.issued import RenewalRedactor
from retape.refresh.plan import Failed, Plan, Planned, Skipped
from retape.refresh.sources import SESSION, McpSessions, Services, Traffic


@attrs.frozen
class Job:
    """The options and services that every cassette of one refresh command shares."""

    settings: Settings
    environ: Mapping[str, str]
    credentials: Credentials
    source: Services | Traffic
    writes: bool = False
    only: tuple[str, ...] = ()


@attrs.frozen
class Fetched:
    exchange: Exchange
    """Redacted. Its request is the recorded one, with the new values that chain into it."""
    places: chains.Places
    secrets: Mapping[str, str]
    """The real value in the new answer for each placeholder."""


type Result = Fetched | Skipped | Failed


class Fetcher:
    def __init__(self, plan: Plan, job: Job) -> None:
        self._job, self._cassette = job, plan.cassette
        models = {call.index for call in plan.calls if call.step.kind == "model"}
        self.chains = chains.Chains(plan.cassette.exchanges, models)
        self.redactor = _redactor(plan, job)
        self._lock = threading.Lock()
        self._sessions = McpSessions(plan.cassette.exchanges, self._send)
        needed: set[int] = set()
        for call in reversed(plan.calls):
            if call.wanted or call.index in needed:
                # A call that `--only` leaves out is still made for the token that it gives.
                links = self.chains.links_sent[call.index]
                needed |= {call.index, *(link.producer for link in links if link.secret)}
        self.calls = [call for call in plan.calls if call.index in needed]
        self._results: dict[int, Future[Result]] = {call.index: Future() for call in self.calls}
        self._writes = [c.index for c in self.calls if c.effect != "read" and job.writes]
        self._calls_by_args: dict[str | None, list[Planned]] = defaultdict(list)
        for call in self.calls:
            self._calls_by_args[call.step.args_sha].append(call)

    def results(self) -> Iterator[tuple[Planned, Result]]:
        """The results in recorded order. No call starts once the iterator is closed."""
        waiting, closed = iter(self.calls), threading.Event()

        def work() -> None:
            for call in waiting:
                future = self._results[call.index]
                try:
                    for earlier in self._must_wait_for(call):
                        self._results[earlier].result()
                    future.set_result(Skipped() if closed.is_set() else self._fetch(call))
                except (Skipped, Failed) as reason:
                    future.set_result(reason)
                except Exception as error:
                    future.set_exception(error)

        live = isinstance(self._job.source, Services)
        for _ in range(min(self._job.settings.refresh.concurrency, len(self.calls)) if live else 1):
            # An executor's threads would make Ctrl-C wait for a silent server.
            threading.Thread(target=work, daemon=True).start()
        try:
            for call in self.calls:
                yield call, self._results[call.index].result()
        finally:
            closed.set()

    def _must_wait_for(self, call: Planned) -> list[int]:
        """The calls that must end before `call` starts. Only reads may change their order."""
        producers = [link.producer for link in self.chains.links_sent[call.index]]
        predecessors = self._results if call.index in self._writes else [*producers, *self._writes]
        return [index for index in predecessors if index < call.index and index in self._results]

    def _fetch(self, call: Planned) -> Fetched:
        source, old = self._job.source, call.exchange
        live = isinstance(source, Services)
        if obstacle := call.obstacle or (live and self._unsendable(call)):
            raise Skipped(obstacle)
        new_values, issued, stale = self._chained_values(call)
        request = chains.with_new_values(old.request, new_values)
        if isinstance(source, Traffic):
            repeats = self._calls_by_args[call.step.args_sha]
            turn = repeats.index(call) if source.times(request) == len(repeats) else None
            if turn is None:
                self._refuse_if_superseded(call)
            response = source.answer(request, turn)
        else:
            if not (call.later and any(call.index <= i < call.later.index for i in self._writes)):
                self._refuse_if_superseded(call)
            host = Host.of(old.request.url)
            if Host.of(request.url) != host:
                raise Skipped("the link that it follows now leads to another host")
            for link in new_values:
                self._job.credentials.allow(self._host(link.producer), host, "ID")
            response = self._send(self._sessions.joined(request), issued, call.effect == "read")
        failed_before = old.response is not None and old.response.status == response.status
        if response.is_passing_trouble and not failed_before:
            raise Failed(f"status {response.status}")
        if response.status >= 400 and stale and not failed_before:
            raise Failed(f"status {response.status}, for a value from a call that was not renewed")
        with self._lock:
            response, secrets = self.redactor.renewed(old.response, _in_old_session(old, response))
        new = attrs.evolve(old, request=request, response=response, error=None, accepted=False)
        return Fetched(
            attrs.evolve(new, started=datetime.now(UTC)), values.by_path(response), secrets
        )

    def _unsendable(self, call: Planned) -> str | None:
        if obstacle := kind_of(call.exchange).sending_obstacle(call.exchange):
            return obstacle
        if call.effect == "read" or self._job.writes:
            return None
        if call.effect == "write":
            return "a write; --writes sends it"
        return 'it may be a write; give its tool effect = "read" in the settings, or add --writes'

    def _refuse_if_superseded(self, call: Planned) -> None:
        # Given today's answer at its first try, the agent would not retry or poll as recorded.
        if call.later and not self.chains.links_given[call.index]:
            raise Skipped(f"step {call.later.step.step} asks again and gets another answer")

    def _chained_values(
        self, call: Planned
    ) -> tuple[dict[chains.Link, Json], dict[str, tuple[str, Host]], bool]:
        """The values that changed, the secrets that were issued, and whether any value is old."""
        new_values, issued, stale = {}, {}, False
        for link in self.chains.links_sent[call.index]:
            future = self._results.get(link.producer)
            source = future.result() if future else None
            if not isinstance(source, Fetched) or (value := link.new_value(source.places)) is None:
                stale = True
            elif link.text in source.secrets:
                with suppress(Skipped):
                    issued[link.text] = source.secrets[link.text], self._host(link.producer)
            elif values.as_text(value) != link.text:
                new_values[link] = value
        return new_values, issued, stale

    def _host(self, index: int) -> Host:
        return Host.of(self._cassette.exchanges[index].request.url)

    def _send(
        self,
        request: Request,
        issued: Mapping[str, tuple[str, Host]] | None = None,
        repeatable: bool = True,
    ) -> Response:
        assert isinstance(self._job.source, Services)
        filled = self._job.credentials.filled(request, issued or {}, self._cassette.header.secrets)
        return self._job.source.send(filled, repeatable)


def _redactor(plan: Plan, job: Job) -> RenewalRedactor:
    """A redactor that treats every credential variable as a secret, whatever its name."""
    paired = job.credentials.variables
    settings = attrs.evolve(job.settings.redact, env=(*job.settings.redact.env, *paired))
    redactor = RenewalRedactor(settings, job.environ, plan.cassette)
    for name, value in paired.items():
        # Basic auth has its key as the password or, when that is a dummy, as the user name.
        user, _, password = value.partition(":")
        for spelling in (value, encoded(value), password if len(password) > 1 else user):
            redactor.learn(spelling, name)
    return redactor


def _in_old_session(old: Exchange, response: Response) -> Response:
    """`response` with the recorded MCP session id, which the cassette's other lines still use."""
    before = old.response.headers if old.response else ()
    session = [(name, value) for name, value in before if name.lower() == SESSION]
    return attrs.evolve(
        response, headers=(*without(response.headers, frozenset({SESSION})), *session)
    )
