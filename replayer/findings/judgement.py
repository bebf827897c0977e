"""Turns a finished replay into its trace and its findings."""

import attrs
import msgspec

from retape.cassettes.kinds import function
from retape.cassettes.model import Cassette, Exchange, Header, Outcome
from retape.cassettes.traces.steps import Run
from retape.replayer.diff import excused
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.findings import header_findings
from retape.replayer.findings.comparison import diff
from retape.replayer.local_tools import local_tools
from retape.replayer.matching import answers
from retape.replayer.report import Detail, Finding
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player

_OPEN_CALLS_TIMEOUT_S = 2


class Refused(Detail, frozen=True):
    """The detail for a miss caused by a limit or error in retape, not by a changed request."""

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
    """The calls replayed so far, as a redacted cassette and as a trace."""
    with player.lock:
        sources = [entry.source for entry in player.played]
        if "live" in sources or player.has_late_secrets:
            player.redactor.settle(entry.exchange for entry in player.played)
        actual = tuple(_redacted_again(player, entry) for entry in player.played)
        cassette = Cassette(header, actual, outcome)
        return cassette, _with_tool_sources(player.trace(cassette, sources), player)


def judge(
    player: Player, header: Header, outcome: Outcome, before_cleanup: bool = False
) -> Judgement:
    with player.lock:
        player.lock.wait_for(lambda: not player.open_count, _OPEN_CALLS_TIMEOUT_S)
        cassette, run = so_far(player, header, outcome)
        played, actual, compared = player.played, cassette.exchanges, run
        sources = [entry.source for entry in played]
        baseline, recorded = player.baseline, player.cassette
        cleanup = before_cleanup and recorded.outcome.cleanup_from
        skipped = player.tools.skipped if player.tools else set()
        if skipped:  # A call that was made after all belongs to a tool that ran.
            skipped = skipped - {entry.hit.recording.index for entry in played if entry.hit}
        if cleanup or skipped:
            due = tuple(
                exchange
                for index, exchange in enumerate(recorded.exchanges)
                if index not in skipped and not (cleanup and exchange.order >= cleanup)
            )
            baseline = player.trace(attrs.evolve(recorded, exchanges=due))

        # The matcher saw whole requests, so it identifies noise better than a diff of traces can.
        # Values that it found to be noise are reset to their recorded form before the diff.
        without_noise = [
            _as_recorded(entry) or exchange for entry, exchange in zip(played, actual, strict=True)
        ]
        if any(a is not b for a, b in zip(without_noise, actual, strict=True)):
            restored = Cassette(header, tuple(without_noise), outcome)
            compared = player.trace(restored, sources)
        noise = NoiseFindings()
        for number, index in run.exchanges.items():
            if (hit := played[index].hit) and hit.noise and sources[index] == "cassette":
                noise.add(run, run.numbered[number], hit.noise)
        found = diff(
            baseline, compared, player.settings, player.matcher.noise, noise, player.unchecked, run
        )
        _mark_refusals(found, compared, played)
        changed = ((run.numbered[n], played[index].headers) for n, index in run.exchanges.items())
        header_findings.add(found, run, changed)
        found += player.tools.findings(run) if player.tools else []
        accepted = player.matcher.noise.accepted.values()
        kept = excused.of_replay(baseline, run, compared, accepted, player.redactor, found)
    return Judgement(cassette, attrs.evolve(run, excused=kept), found)


def _with_tool_sources(run: Run, player: Player) -> Run:
    """`run` with the source of each local tool, which the trace takes from the model's answer."""
    sources = player.tools.sources() if player.tools else {}
    served = _served_functions(player)
    changed = {}
    for step in local_tools(run):
        key = run.exchanges.get(step.parents[0] if step.parents else 0, -1), step.call_id, step.tool
        if step.call_id is not None:
            source = sources.get(key, "cassette" if step.status and step.tool in served else "live")
            changed[step.step] = msgspec.structs.replace(step, source=source)
    return attrs.evolve(run, steps=[changed.get(s.step, s) for s in run.steps]) if changed else run


def _served_functions(player: Player) -> set[str]:
    """The listed functions that were called, and never ran."""
    calls = {(function.name_of(p.exchange.request), p.source) for p in player.played}
    return {
        name
        for name, source in calls
        if name and source == "cassette" and (name, "live") not in calls
        if player.tool_modes.serves_function(name)
    }


def _mark_refusals(found: list[Finding], run: Run, played: list[Played]) -> None:
    """Relabels the findings for requests that retape refused, which the diff reports as changes."""
    for finding in found:
        step = finding.steps[0] if finding.pattern in ("changed", "added") else None
        index = run.exchanges.get(step.step) if step and step.run_id == run.id else None
        if index is not None and played[index].refusal:
            finding.detail = played[index].withheld or Refused(played[index].refusal)
            finding.changes = []


def _redacted_again(player: Player, entry: Played) -> Exchange:
    """The exchange redacted again, since a later call may have shown one of its values to be
    secret."""
    if entry.as_recorded:
        return entry.exchange
    exchange = player.redactor.exchange(entry.exchange)
    if entry.source == "miss" and not entry.refusal and exchange.request != entry.exchange.request:
        # The miss's error message quotes a truncated request, and the redactor cannot recognise a
        # truncated secret. So the message is replaced.
        message = f"retape: this request is not in {player.name}."
        return attrs.evolve(exchange, response=answers.error_response(exchange.request, message))
    return exchange


def _as_recorded(entry: Played) -> Exchange | None:
    """The exchange with its noise reset to the recorded values; None if there is nothing to
    reset."""
    if entry.hit is None or entry.source != "cassette":
        return None
    recorded, actual = entry.hit.recording.exchange, entry.exchange
    same = recorded.request is actual.request and recorded.messages == actual.messages
    if same and recorded.response == actual.response:
        return None
    if entry.hit.changes:
        return attrs.evolve(actual, response=recorded.response)
    return attrs.evolve(recorded, order=actual.order, started=actual.started)
