"""What `refresh`, `--update` and `--accept` share when a rerun is to replace its cassette."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import attrs

from retape.cassettes.model import Exchange, Header, Outcome
from retape.runner.replaying import Replay

type Placed = tuple[Exchange, Exchange | None]
"""An exchange to store, with the recording whose place it takes."""


def objections(replay: Replay) -> Iterator[str]:
    """The reasons why a finished rerun must not replace the cassette."""
    player, judged = replay.player, replay.judgement
    assert judged
    if replay.was_interrupted:
        yield "the run was interrupted"
    for number, index in judged.run.exchanges.items():
        step, played = judged.run.numbered[number], player.played[index]
        if played.source == "miss":
            yield played.refusal or f"{step.tool} is not in it, and was not sent live"
        old = played.hit and played.hit.recording.exchange
        if (
            played.source == "live"
            and _failed(played.exchange)
            and not (old and (old.error or _failed(old)))
        ):
            yield f"{step.tool} failed ({played.exchange.status})"
    if player.cassette.outcome.passed and not judged.cassette.outcome.passed:
        yield "the agent failed"
    if not judged.run.steps:
        yield "the agent made no call"


def _failed(exchange: Exchange) -> bool:
    response = exchange.response
    return isinstance(exchange.status, str) or not response or response.is_passing_trouble


def ends_otherwise(replay: Replay) -> bool:
    """Whether the agent's output or crash differs from the recorded one in more than noise."""
    judged, old = replay.judgement, replay.cassette.outcome
    assert judged
    new = judged.cassette.outcome
    is_reported = any(finding.pattern in ("output", "outcome") for finding in judged.findings)
    return is_reported and (new.output, new.crash) != (old.output, old.crash)


def as_this_run(replay: Replay, placed: Sequence[Placed]) -> tuple[Header, Outcome]:
    """The header and outcome of a cassette with this run's clock, folders and generated values."""
    old, judged = replay.cassette, replay.judgement
    assert judged
    header = attrs.evolve(
        replay.header_of_this_run(), run_id=old.header.run_id, refreshed_at=old.header.refreshed_at
    )
    ending = judged.cassette.outcome
    outcome = attrs.evolve(old.outcome, ended_at=ending.ended_at, exit_code=ending.exit_code)
    return header, replay.noted(outcome, [new for new, _ in placed])


def in_order(placed: Sequence[Placed], strictly: bool = False) -> list[Exchange]:
    """Keeps each recording's `order` where it can, and puts new exchanges between them.

    Unless `strictly`, two recordings that changed places keep their old ones.
    """
    exchanges: list[Exchange] = []
    highest = floor = 0.0
    taken = sorted(old.order for _, old in placed if old)
    for exchange, old in placed:
        if old and old.order > (highest if strictly else floor):
            order = old.order
        else:
            at = bisect_right(taken, highest)
            ceiling = taken[at] if at < len(taken) else highest + 65
            step = min(1, (ceiling - highest) / 8)
            order = floor = int(highest + 1) if step == 1 else highest + step
        highest = max(highest, order)
        exchanges.append(attrs.evolve(exchange, order=order))
    return exchanges
