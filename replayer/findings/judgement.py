"""Turns a finished replay into its trace and its findings."""

import attrs

from retape.cassettes.model import Cassette, Exchange, Header, Outcome
from retape.cassettes.traces.steps import Run
from retape.cassettes.traces.trace import trace
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.findings.comparison import diff
from retape.replayer.matching import answers
from retape.replayer.report import Detail, Finding
from retape.replayer.server.player import Played, Player

_CLOSING_S = 2


class Refused(Detail, frozen=True):
    """A request was a miss because of a limit or an error of ours, and not because it changed."""

    reason: str

    def describe(self) -> tuple[str, str]:
        return self.reason, "See docs/limits.md. A call past a limit can be set to pass through."


@attrs.frozen
class Judgement:
    cassette: Cassette
    """What the agent sent and got."""
    run: Run
    findings: list[Finding]


def so_far(player: Player, header: Header, outcome: Outcome) -> tuple[Cassette, Run]:
    with player.lock:
        sources = [one.source for one in player.played]
        if "live" in sources or player.has_late_secrets:
            player.redactor.settle(one.exchange for one in player.played)
        actual = tuple(_redacted_again(player, one) for one in player.played)
        cassette = Cassette(header, actual, outcome)
        return cassette, trace(cassette, player.canon, player.settings, sources)


def judge(
    player: Player, header: Header, outcome: Outcome, before_cleanup: bool = False
) -> Judgement:
    with player.lock:
        player.lock.wait_for(lambda: not player.open_count, _CLOSING_S)
        cassette, run = so_far(player, header, outcome)
        played, actual, compared = player.played, cassette.exchanges, run
        sources = [one.source for one in played]
        baseline, recorded = player.baseline, player.cassette
        if before_cleanup and (cleanup := recorded.outcome.cleanup_from):
            early = tuple(exchange for exchange in recorded.exchanges if exchange.order < cleanup)
            baseline = trace(attrs.evolve(recorded, exchanges=early), player.canon, player.settings)

        # The matcher had better evidence than a trace holds. So what it found to be noise is put
        # back as it was recorded, and the diff sees only what is left.
        quiet = [
            _as_recorded(one) or exchange for one, exchange in zip(played, actual, strict=True)
        ]
        if any(a is not b for a, b in zip(quiet, actual, strict=True)):
            restored = Cassette(header, tuple(quiet), outcome)
            compared = trace(restored, player.canon, player.settings, sources)
        noise = NoiseFindings()
        for number, index in run.exchanges.items():
            if (hit := played[index].hit) and hit.noise and sources[index] == "cassette":
                noise.add(run, run.numbered[number], hit.noise)
        found = diff(baseline, compared, player.settings, player.matcher.noise, noise)
        _name_refusals(found, compared, played)
    return Judgement(cassette, run, found)


def _name_refusals(found: list[Finding], run: Run, played: list[Played]) -> None:
    """Such a miss is no change in the agent, which is all that the diff can take it for."""
    for finding in found:
        step = finding.steps[0] if finding.pattern in ("changed", "added") else None
        index = run.exchanges.get(step.step) if step and step.run_id == run.id else None
        if index is not None and played[index].refusal:
            finding.detail, finding.changes = Refused(played[index].refusal), []


def _redacted_again(player: Player, one: Played) -> Exchange:
    """A value may have proved secret since the request was made."""
    if one.as_recorded:
        return one.exchange
    exchange = player.redactor.exchange(one.exchange)
    if one.source == "miss" and not one.refusal and exchange.request != one.exchange.request:
        # The miss's message quotes the request cut short, and part of a secret is not recognised.
        message = f"retape: this request is not in {player.name}."
        return attrs.evolve(exchange, response=answers.error_response(exchange.request, message))
    return exchange


def _as_recorded(one: Played) -> Exchange | None:
    if one.hit is None or one.source != "cassette":
        return None
    recorded, actual = one.hit.recording.exchange, one.exchange
    same = recorded.request is actual.request and recorded.messages == actual.messages
    if same and recorded.response == actual.response:
        return None
    if one.hit.changes:
        return attrs.evolve(actual, response=recorded.response)
    return attrs.evolve(recorded, order=actual.order, started=actual.started)
