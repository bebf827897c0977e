"""Sets each recorded call beside what several reruns sent in its place."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from retape.cassettes import jsons
from retape.cassettes.http.canonical import Call
from retape.cassettes.kinds import kind_of
from retape.cassettes.traces.steps import Step
from retape.replayer.json_changes import Change
from retape.replayer.noise import shapes
from retape.replayer.noise.rules import host_of
from retape.replayer.noise.shapes import VaryingToken
from retape.replayer.noise.substitutions import substitutions_in
from retape.replayer.server.player import Player

type Place = jsons.Path | str


class Sent(NamedTuple):
    """What one rerun sent in place of a recorded call."""

    recorded: Call
    call: Call
    changes: dict[Place, Change]
    """The differences that no evidence and no rule excuses, built-in rules included."""
    excused: set[str]
    """The values that differ and are excused, both as recorded and as sent."""


class Observation(NamedTuple):
    position: int
    """The position of the recorded exchange."""
    step: Step
    sent: list[Sent]
    """One for each rerun that made the call."""

    @property
    def recorded(self) -> Call:
        return self.sent[0].recorded

    @property
    def scope(self) -> dict[str, Any]:
        """The `tool` or `host` of a rule for this call. A model's name is never part of it."""
        endpoints = {self.recorded.tool, *(sent.call.tool for sent in self.sent)}
        if self.step.kind != "model" and " " not in self.step.tool:
            return {"tool": self.step.tool}
        if self.step.kind != "model" and len(endpoints) == 1:
            return {"tool": re.sub(r":\d+/", ":*/", self.step.tool, count=1)}
        host = host_of(self.recorded.tool)
        return {"host": re.sub(r":\d+$", "", host)} if host else {}


class Slot(NamedTuple):
    """A recorded token, and the text that each rerun has in its place."""

    token: VaryingToken
    values: list[str]

    @property
    def varies(self) -> bool:
        return len(set(self.values)) > 1


def observations(players: Sequence[Player]) -> Iterator[Observation]:
    """In recorded order. `players` are finished loose replays of one cassette."""
    sent = [dict(_sent_calls(player)) for player in players]
    traced = set(players[0].baseline.exchanges.values())  # A repeated MCP list request has no step.
    for at in sorted({at for calls in sent for at in calls if at[0] in traced}):
        yield Observation(at[0], players[0].step_of(at[0]), [c[at] for c in sent if at in c])


def _sent_calls(player: Player) -> Iterator[tuple[tuple[int, int], Sent]]:
    """Yields ((recording index, message number), what the rerun sent)."""
    for played in player.played:
        if not played.hit:
            continue
        recording = played.hit.recording
        sides = [
            map(player.canon.call, kind_of(exchange).agent_requests(exchange, player.parser))
            for exchange in (recording.exchange, played.exchange)
        ]
        for number, (recorded, call) in enumerate(zip(sides[0], sides[1], strict=False)):
            real, noise = played.hit.changes, played.hit.noise
            if recording.exchange.messages:  # The hit describes only a WebSocket's handshake.
                real, noise = player.matcher.compare(recording, recorded, call)
            excused = {text for s in substitutions_in(noise) for text in (s.old, s.new)}
            changes = {change.path: change for change in real}
            yield (recording.index, number), Sent(recorded, call, changes, excused)


def slots(changes: Sequence[Change | None]) -> list[Slot] | None:
    """The tokens of one recorded value that any rerun changed; None if it has no tokens.

    `changes` has one item for each rerun, which is None if the rerun sent the recorded value.
    """
    found: dict[tuple[int, str], Slot] = {}
    reference = next(change.old for change in changes if change)
    for rerun, change in enumerate(changes):
        if change is None:
            continue
        tokens = shapes.varying(change)
        if tokens is None:
            return None
        # A change's old text holds its own rerun's excused tokens, which may differ in length.
        excused = shapes.varying(Change(change.path, change.old, reference)) or []
        for token in tokens:
            earlier = (other for other in excused if other.start < token.start)
            start = token.start + sum(len(other.new) - len(other.old) for other in earlier)
            slot = Slot(token._replace(start=start), [token.old] * len(changes))
            found.setdefault((start, token.old), slot).values[rerun] = token.new
    return [found[key] for key in sorted(found)]
