"""Decides which new answers a cassette can take and still replay, and writes them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path

import attrs

from retape.cassettes.files import reader, revision
from retape.cassettes.model import Exchange, Json
from retape.cassettes.wording import listed
from retape.refresh import values
from retape.refresh.credentials import Host
from retape.refresh.fetching import Fetched, Fetcher, Job, Result
from retape.refresh.plan import Failed, Plan, Planned, Skipped
from retape.refresh.quotes import Quotes
from retape.refresh.sources import Services
from retape.replayer.diff import drift
from retape.replayer.report import Detail, Finding
from retape.reports import accepted
from retape.reports.text import count

type Results = Iterable[tuple[Planned, Result]]
type Progress = Callable[[Results, int], AbstractContextManager[Results]]

_MOST_NAMED = 3


class NotRenewed(Detail, frozen=True):
    cassette: Path
    reason: str

    def describe(self) -> tuple[str, str]:
        fix = "Check the service and its credential, and refresh again."
        return f"Not renewed in {self.cassette}: {self.reason}.", fix


class Renewal:
    """The refresh of one cassette: call `fetch`, then `write` unless only checking."""

    def __init__(self, path: Path, job: Job) -> None:
        self.path, self._job = path, job
        self.plan = Plan(reader.read(path), job.settings, job.only)
        self.findings: list[Finding] = []
        self.dead: list[Host] = []
        """The hosts that gave no usable answer. If there are any, nothing is written."""
        self.lines_changed = 0
        self._fetcher = Fetcher(self.plan, job)
        self._results: dict[Planned, Result] = {}
        self._renewed: dict[int, Exchange] = {}
        self._kept: dict[int, str] = {}
        """By exchange index, why the recorded answer is kept although a new answer came."""

    def fetch(self, progress: Progress) -> None:
        with progress(self._fetcher.results(), len(self._fetcher.calls)) as results:
            self._results = dict(results)
        self.dead = self._dead_hosts()
        quotes = Quotes(self.plan.run)
        for call, result in self._results.items():
            if isinstance(result, Fetched):
                self._renew_or_keep(call, result, quotes)
            elif isinstance(result, Failed):
                self.findings.append(self._failure(call, result))
        self._keep_broken_chains()

    def write(self) -> None:
        if self.dead:
            return
        cassette, header = self.plan.cassette, self.plan.cassette.header
        exchanges = [
            self._renewed.get(index, old) if index not in self._kept else old
            for index, old in enumerate(cassette.exchanges)
        ]
        whole = not (self._kept or self._job.only or self._calls_with(Failed))
        if self._job.settings.max_age and whole and self._calls_with(Fetched):
            header = attrs.evolve(header, refreshed_at=datetime.now(UTC))
        self.lines_changed = revision.revise(self.path, exchanges, header, cassette.outcome)

    def _renew_or_keep(self, call: Planned, fetched: Fetched, quotes: Quotes) -> None:
        old, chains = call.exchange, self._fetcher.chains
        assert fetched.exchange.response
        # Redact again, because a later answer may have shown a value to be a secret.
        response = self._fetcher.redactor.response(fetched.exchange.response)
        new = attrs.evolve(fetched.exchange, response=response)
        before, after = self.plan.step(call, old), self.plan.step(call, new)
        changes = drift.step_changes(before, after)
        if changes and call.wanted:
            self.findings.append(drift.drift(before, after, changes, cassette=str(self.path)))
        doubt = chains.rerun_reason(call.index, values.by_path(old.response), fetched.places)
        if not (changes or doubt or any(self._dependants(call.index, fetched))):
            if new.request != old.request:
                self._renewed[call.index] = attrs.evolve(old, request=new.request)
            return
        self._renewed[call.index] = attrs.evolve(new, started=old.started)
        redirects = response.status in (301, 302, 303, 307, 308)
        if not call.wanted:
            self._kept[call.index] = "--only leaves it out"
        elif model := quotes.first_quoting_call(call, before.output, changes):
            self._kept[call.index] = f"the model request of step {model.step} quotes it"
        elif doubt:
            self._kept[call.index] = doubt
        elif redirects and changes and not chains.links_given[call.index]:
            self._kept[call.index] = "it now redirects to a request that is not recorded"

    def _dependants(self, index: int, fetched: Fetched) -> Iterator[int]:
        """The requests that send a value which this answer has replaced."""
        for link, consumers in self._fetcher.chains.links_given[index].items():
            if values.as_text(link.new_value(fetched.places)) not in ("", link.text):
                yield from consumers

    def _keep_broken_chains(self) -> None:
        """An answer and the requests that send its values are renewed together or not at all."""
        tied: dict[int, set[int]] = defaultdict(set)
        for call, result in self._results.items():
            for other in self._dependants(call.index, result) if type(result) is Fetched else ():
                tied[call.index].add(other)
                tied[other].add(call.index)
        steps = {call.index: f"step {call.step.step}" for call in self.plan.calls}
        kept = [index for index in tied if index in self._kept or index not in self._renewed]
        while kept:
            index = kept.pop()
            for other in sorted((tied[index] & self._renewed.keys()) - self._kept.keys()):
                name = steps.get(index, "a call")
                self._kept[other] = f"it shares a value with {name}, which stays as recorded"
                kept.append(other)

    def _dead_hosts(self) -> list[Host]:
        source = self._job.source
        if not isinstance(source, Services):
            return []
        answering = {Host.of(call.exchange.request.url) for call in self._calls_with(Fetched)}
        failing = dict.fromkeys(
            Host.of(call.exchange.request.url) for call in self._calls_with(Failed)
        )
        return [host for host in failing if host not in answering or source.gave_up_on(host)]

    def _failure(self, call: Planned, reason: Failed) -> Finding:
        detail = NotRenewed(self.path, self._fetcher.redactor.text(str(reason)))
        finding = Finding("mock", "suspicious", call.step.tool, [call.step], detail)
        with suppress(Skipped):
            if Host.of(call.exchange.request.url) in self.dead:
                finding.severity = "fatal"
        return finding

    def _calls_with(self, kind: type) -> list[Planned]:
        return [call for call, result in self._results.items() if isinstance(result, kind)]

    @property
    def compared_count(self) -> int:
        return sum(call.wanted for call in self._calls_with(Fetched))

    @property
    def skipped_count(self) -> int:
        return sum(call.wanted for call in self._calls_with(Skipped))

    def _not_renewed(self) -> dict[str, dict[Planned, str]]:
        """The calls whose recorded answers stay, with the reasons."""
        results = self._results
        return {
            "skipped": {call: str(results[call]) for call in self._calls_with(Skipped)},
            "kept": {call: self._kept[call.index] for call in results if call.index in self._kept},
        }

    def notes(self, rerun_advice: str, check: bool) -> Iterator[str]:
        for verb, reasons in self._not_renewed().items():
            groups: dict[str, list[Planned]] = defaultdict(list)
            for call, reason in reasons.items():
                groups[reason].append(call)
            for reason, calls in groups.items():
                named = [f"step {c.step.step} {c.step.tool[:120]}" for c in calls]
                yield f"{verb} {listed(named, _MOST_NAMED)}: {reason}"
        if self._kept:
            yield f"To renew what was kept, {rerun_advice}"
        yield from accepted.notes(self.plan.run)
        result = "nothing written" if check else f"{count(self.lines_changed, 'line')} changed"
        if self.dead:
            result = f"nothing written, as {', '.join(map(str, self.dead))} gave no usable answer"
        answered = f"{len(self._calls_with(Fetched)):,} of {count(len(self._results), 'call')}"
        yield f"{self.path}: {answered} compared, {result}"

    def to_json(self) -> dict[str, Json]:
        left = {
            verb: [
                {"step": c.step.step, "tool": c.step.tool, "reason": why} for c, why in of.items()
            ]
            for verb, of in self._not_renewed().items()
        }
        return {
            "cassette": str(self.path),
            "compared": len(self._calls_with(Fetched)),
            "failed": len(self._calls_with(Failed)),
            "lines_changed": self.lines_changed,
            **left,
        }
