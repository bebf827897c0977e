"""`--update`: merges a run's live calls with the recordings that it still used."""

import math
from collections.abc import Iterator

import attrs

from retape.cassettes import jsons
from retape.cassettes.model import Cassette, Exchange
from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.replayer.report import Report
from retape.replayer.server.played import Played
from retape.replayer.tools.problems import NotServed
from retape.runner import rebuilding
from retape.runner.rebuilding import Placed
from retape.runner.recorded_values import RecordedValues
from retape.runner.replaying import Replay

_NOT_FOR_AN_UPDATE = frozenset({"budget", "escape", "invariant"})
"""The patterns that a new cassette must not turn into the expected behaviour."""


def held_back(replay: Replay) -> Iterator[str]:
    what_if = replay.player.what_if
    for name in what_if.held_back if what_if else ():
        yield (
            f"{name} is not in it and may be a write, so it was not sent. Add --writes to send it, "
            'or give it effect = "read" in the settings'
        )


def objections(replay: Replay, report: Report) -> Iterator[str]:
    """The reasons not to store the run, beside those of any rerun."""
    for step in report.runs[-1].steps:
        if step.kind == "model" and step.source == "live" and step.failed:
            yield f"{step.tool} failed ({step.status})"
    for finding in report.findings:
        is_kept = finding.pattern in _NOT_FOR_AN_UPDATE and report.gates(finding)
        if is_kept or isinstance(finding.detail, NotServed):
            yield finding.message


def updated(replay: Replay, report: Report) -> Cassette:
    """The cassette of the run. It keeps the recording's clock, unless `--clock now` was given."""
    old, judged, setup = replay.cassette, replay.judgement, replay.setup
    assert judged
    if setup.options.clock == "now" and setup.settings.replay.clock != "now":
        placed = _placed(replay, None)
        header, outcome = rebuilding.as_this_run(replay, placed)
    else:
        values = RecordedValues(replay)
        placed = _placed(replay, values)
        new = [exchange for exchange, was in placed if exchange is not was]
        ending = judged.cassette.outcome if rebuilding.ends_otherwise(replay) else None
        outcome = values.outcome(new, ending)
        used = (name for name in replay.redactor.variables if _quotes(new, name))
        secrets = {*old.header.secrets, *used}
        header = old.header
        if len(secrets) > len(header.secrets):
            header = attrs.evolve(header, secrets=tuple(sorted(secrets)))
    swapped = any(f.pattern == "reordered" and f.severity != "expected" for f in report.findings)
    exchanges = rebuilding.in_order(placed, swapped or _has_swap(placed))
    shapes = replay.redactor.variable_shapes(header.secrets, (e.request.url for e in exchanges))
    exit_code = judged.cassette.outcome.exit_code
    outcome = attrs.evolve(
        outcome,
        exit_code=outcome.exit_code if exit_code is None else exit_code,
        interrupted=False,
        shapes=shapes | outcome.shapes,
    )
    return Cassette(header, tuple(exchanges), outcome)


def _placed(replay: Replay, values: RecordedValues | None) -> list[Placed]:
    """The run's exchanges in its order. With no `values`, they keep this run's noise."""
    player, judged = replay.player, replay.judgement
    assert judged
    live_ids = list(player.call_ids.paired) if player.call_ids else []
    used = {id(played.hit.recording.exchange) for played in player.played if played.hit}
    placed: list[Placed] = []
    for played, sent in zip(player.played, judged.cassette.exchanges, strict=False):
        if played.source == "miss":  # Any miss that is a step has stopped the update.
            continue
        was = _recording(played, used)
        if was and played.source == "cassette":
            is_same = values or (played.as_recorded and sent.response == was.response)
            if is_same and not any(_quotes([sent], new, answers=True) for new in live_ids):
                placed.append((was, was))
                continue
            if values:
                sent = attrs.evolve(sent, started=was.started)
        placed.append((values.exchange(sent) if values else sent, was))
    # A changed call gives up its recording's place where that would move an unchanged one.
    next_kept = math.inf
    for index, (exchange, was) in reversed(list(enumerate(placed))):
        if exchange is was:
            next_kept = exchange.order
        elif was and was.order > next_kept and id(was) not in used:
            placed[index] = exchange, None
    return _with_unplayed(replay, placed)


def _has_swap(placed: list[Placed]) -> bool:
    """Whether two calls that one caller made in turn have changed places."""
    latest: dict[str, Exchange] = {}
    for was in (was for _, was in placed if was):
        later, latest[was.caller] = latest.get(was.caller), was
        if later and later.order > was.order:
            if not (later.started and was.started):
                return True
            if 1000 * (later.started - was.started).total_seconds() + 1 >= was.latency_ms:
                return True
    return False


def _recording(played: Played, used: set[int]) -> Exchange | None:
    if played.hit:
        return played.hit.recording.exchange
    was = played.replaces.exchange if played.replaces else None
    return None if id(was) in used else was


def _with_unplayed(replay: Replay, placed: list[Placed]) -> list[Placed]:
    """`placed` with the recordings that a replay may leave out: those of a served tool, those that
    the settings route elsewhere, and those that only keep an MCP session going."""
    player = replay.player
    skipped = player.tools.skipped if player.tools else set()
    steps = {index: player.baseline.numbered[n] for n, index in player.baseline.exchanges.items()}
    due = {
        id(exchange)
        for index, exchange in enumerate(player.cassette.exchanges)
        if index in steps and index not in skipped and not is_housekeeping(steps[index])
    }
    taken = {id(was) for _, was in placed}
    followers: dict[int | None, list[Placed]] = {}
    last = None
    for exchange in replay.cassette.exchanges:
        if id(exchange) in taken:
            last = id(exchange)
        elif id(exchange) not in due:
            followers.setdefault(last, []).append((exchange, exchange))
    merged = followers.pop(None, [])
    for pair in placed:
        merged += [pair, *followers.pop(id(pair[1]), ())]
    return merged


def _quotes(exchanges: list[Exchange], text: str, answers: bool = False) -> bool:
    for exchange in exchanges:
        request, response = exchange.request, exchange.response
        body = request.body if isinstance(request.body, bytes) else jsons.dumps(request.body)
        answer = response.body if answers and response else b""
        if text in f"{request.url} {request.headers}" or text.encode() in body + answer:
            return True
    return False
