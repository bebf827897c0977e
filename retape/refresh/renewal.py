"""Decides which new answers a cassette can take and still replay, and writes them."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path

import attrs

from retape.cassettes.files import reader, revision
from retape.cassettes.model import Exchange, Json
from retape.refresh import values
from retape.refresh.credentials import Host
from retape.refresh.fetching import Fetched, Fetcher, Job, Result
from retape.refresh.plan import Failed, Plan, Planned, Skipped
from retape.refresh.quotes import Quotes
from retape.refresh.sources import Services
from retape.replayer.diff import drift
from retape.replayer.report import Finding
from retape.reports.text import count

type Results = Iterable[tuple[Planned, Result]]
type Progress = Callable[[Results, int], AbstractContextManager[Results]]

_MOST_NAMED = 3


class Renewal:
    """The refresh of one cassette: `fetch`, then `write` unless it is a check."""

    def __init__(self, path: Path, job: Job) -> None:
        self.path, self._job = path, job
        self.plan = Plan(reader.read(path), job.settings, job.only)
        self.findings: list[Finding] = []
        self.dead: list[Host] = []
        self.lines_changed = 0
        self._fetcher = Fetcher(self.plan, job)
        self._results: dict[Planned, Result] = {}
        self._renewed: dict[int, Exchange] = {}
        self._held: dict[int, str] = {}

    def fetch(self, progress: Progress) -> None:
        with progress(self._fetcher.results(), len(self._fetcher.calls)) as results:
            self._results = dict(results)
        self.dead = self._dead_hosts()
        quotes = Quotes(self.plan.run)
        for call, result in self._results.items():
            if isinstance(result, Fetched):
                self._judge(call, result, quotes)
            elif isinstance(result, Failed):
                self.findings.append(self._failure(call, result))
        self._hold_broken_chains()

    def write(self) -> None:
        if self.dead:
            return
        cassette, header = self.plan.cassette, self.plan.cassette.header
        exchanges = [
            self._renewed.get(index, old) if index not in self._held else old
            for index, old in enumerate(cassette.exchanges)
        ]
        whole = not (self._held or self._job.only or self._with(Failed))
        if self._job.settings.max_age and whole and self._with(Fetched):
            header = attrs.evolve(header, refreshed_at=datetime.now(UTC))
        self.lines_changed = revision.revise(self.path, exchanges, header, cassette.outcome)

    def _judge(self, call: Planned, fetched: Fetched, quotes: Quotes) -> None:
        old, chains = call.exchange, self._fetcher.chains
        assert fetched.exchange.response
        # Again, for a secret that only a later answer showed to be one.
        response = self._fetcher.redactor.response(fetched.exchange.response)
        new = attrs.evolve(fetched.exchange, response=response)
        before, after = self.plan.step(call, old), self.plan.step(call, new)
        changes = drift.step_changes(before, after)
        if changes and call.wanted:
            finding = drift.drift(before, after, changes)
            _, _, notes = finding.message.partition("for the same call")
            finding.message = f"The answer differs from the one in {self.path}{notes}"
            self.findings.append(finding)
        doubt = chains.doubt(call.index, values.places(old.response), fetched.places)
        if not (changes or doubt or any(self._dependants(call.index, fetched))):
            if new.request != old.request:
                self._renewed[call.index] = attrs.evolve(old, request=new.request)
            return
        self._renewed[call.index] = attrs.evolve(new, started=old.started)
        redirects = response.status in (301, 302, 303, 307, 308)
        if not call.wanted:
            self._held[call.index] = "--only leaves it out"
        elif model := quotes.quoting(call, before.output, changes):
            self._held[call.index] = f"the model request of step {model.step} quotes it"
        elif doubt:
            self._held[call.index] = doubt
        elif redirects and changes and not chains.gives[call.index]:
            self._held[call.index] = "it now redirects to a request that is not recorded"

    def _dependants(self, index: int, fetched: Fetched) -> Iterator[int]:
        """The requests that send a value which this answer has replaced."""
        for link, consumers in self._fetcher.chains.gives[index].items():
            if values.as_text(link.follow(fetched.places)) not in ("", link.text):
                yield from consumers

    def _hold_broken_chains(self) -> None:
        """An answer and the requests that send its values are renewed together or not at all."""
        tied: dict[int, set[int]] = defaultdict(set)
        for call, result in self._results.items():
            for other in self._dependants(call.index, result) if type(result) is Fetched else ():
                tied[call.index].add(other)
                tied[other].add(call.index)
        steps = {call.index: f"step {call.step.step}" for call in self.plan.calls}
        kept = [index for index in tied if index in self._held or index not in self._renewed]
        while kept:
            index = kept.pop()
            for other in sorted((tied[index] & self._renewed.keys()) - self._held.keys()):
                name = steps.get(index, "a call")
                self._held[other] = f"it shares a value with {name}, which stays as recorded"
                kept.append(other)

    def _dead_hosts(self) -> list[Host]:
        source = self._job.source
        if not isinstance(source, Services):
            return []
        answering = {Host.of(call.exchange.request.url) for call in self._with(Fetched)}
        failing = dict.fromkeys(Host.of(call.exchange.request.url) for call in self._with(Failed))
        return [host for host in failing if host not in answering or source.gave_up_on(host)]

    def _failure(self, call: Planned, reason: Failed) -> Finding:
        finding = Finding(
            "mock",
            "suspicious",
            call.step.tool,
            [call.step],
            f"Not renewed in {self.path}: {self._fetcher.redactor.text(str(reason))}.",
            "Check the service and its credential, and refresh again.",
        )
        with suppress(Skipped):
            if Host.of(call.exchange.request.url) in self.dead:
                finding.severity = "fatal"
        return finding

    def _with(self, kind: type) -> list[Planned]:
        return [call for call, result in self._results.items() if isinstance(result, kind)]

    def _left(self) -> dict[str, dict[Planned, str]]:
        """The calls whose recorded answers stay, with the reasons."""
        results = self._results
        return {
            "skipped": {call: str(results[call]) for call in self._with(Skipped)},
            "kept": {call: self._held[call.index] for call in results if call.index in self._held},
        }

    def notes(self, name: str, check: bool) -> Iterator[str]:
        for verb, reasons in self._left().items():
            groups: dict[str, list[Planned]] = defaultdict(list)
            for call, reason in reasons.items():
                groups[reason].append(call)
            for reason, calls in groups.items():
                named = [f"step {c.step.step} {c.step.tool[:120]}" for c in calls[:_MOST_NAMED]]
                more = f" and {len(calls) - len(named):,} more" * (len(calls) > len(named))
                yield f"{verb} {', '.join(named)}{more}: {reason}"
        if self._held:
            # Not the recorded command: a stranger's cassette would choose what the user pastes.
            yield f"To renew what was kept, run: retape refresh {shlex.quote(name)} -- COMMAND"
        result = "nothing written" if check else f"{count(self.lines_changed, 'line')} changed"
        if self.dead:
            result = f"nothing written, as {', '.join(map(str, self.dead))} gave no usable answer"
        answered = f"{len(self._with(Fetched)):,} of {count(len(self._results), 'call')}"
        yield f"{self.path}: {answered} compared, {result}"

    def to_json(self) -> dict[str, Json]:
        left = {
            verb: [
                {"step": c.step.step, "tool": c.step.tool, "reason": why} for c, why in of.items()
            ]
            for verb, of in self._left().items()
        }
        return {
            "cassette": str(self.path),
            "compared": len(self._with(Fetched)),
            "failed": len(self._with(Failed)),
            "lines_changed": self.lines_changed,
            **left,
        }
