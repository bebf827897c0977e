"""Matches a request that quotes a live model's call id with a recording that quotes the old id.

Agents send the id of a tool call as an idempotency key or a reference. A live model gives the same
call a new id, which must not make a recorded write look like a new one.
"""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

import attrs

from retape.cassettes import jsons
from retape.cassettes.http.canonical import Call
from retape.cassettes.model import Request
from retape.replayer.json_changes import Change
from retape.replayer.matching import rewriting
from retape.replayer.matching.matcher import Hit
from retape.replayer.noise.substitutions import Substitution
from retape.replayer.server.what_if import is_model

if TYPE_CHECKING:
    from retape.replayer.server.played import Played
    from retape.replayer.server.player import Player

_ANSWER_END_S = 1.0
"""How long a live answer that the agent may have read already is given to be noted as complete."""


class CallIds:
    """Callers must hold the player's lock."""

    def __init__(self, player: "Player") -> None:
        self._player = player
        self.paired: dict[str, str] = {}
        """The recorded id for each live one that a matched request quoted."""
        self._live: dict[str, str] = {}
        """The tool's name for each live id."""
        self._read: set[Played] = set()

    def match(self, request: Request, call: Call, caller: str) -> Hit | None:
        """The match of a request that missed, once a live id in it is read as a recorded one."""
        if is_model(call) or not self._recorded:
            return None
        player, text = self._player, _text(call)
        self._read_live_answers()
        quoted = [new for new in self._live if new in text and new not in self.paired]
        taken = set(self.paired.values())
        for new in quoted:
            for old in self._recorded.get(self._live[new], ()):
                if old in taken or old == new:
                    continue
                back = rewriting.text_rewriter([Substitution(new, old, "id")])
                as_recorded = rewriting.rewritten_request(request, back)
                found = player.matcher.match(player.canon.call(as_recorded), caller, as_recorded)
                if isinstance(found, Hit):
                    self.paired[new] = old
                    swap = Substitution(old, new, "id", persistent=True)
                    player.matcher.noise.accept([swap])
                    noise = found.noise | {Change("call id", old, new): [swap]}
                    return attrs.evolve(found, noise=noise, exact=False)
        return None

    @cached_property
    def _recorded(self) -> dict[str, list[str]]:
        """By tool, the recorded call ids that a request other than a model call quotes."""
        player = self._player
        calls = (player.canon.cached_call(e.request) for e in player.cassette.exchanges)
        text = "\n".join(_text(call) for call in calls if not is_model(call))
        found: dict[str, list[str]] = defaultdict(list)
        for step in player.baseline.steps:
            if step.call_id and step.call_id in text:
                found[step.tool].append(step.call_id)
        return found

    def _read_live_answers(self) -> None:
        player = self._player
        unread = [p for p in player.played if p.source == "live" and p not in self._read]
        player.lock.wait_for(lambda: all(p.exchange.response for p in unread), _ANSWER_END_S)
        for played in unread:
            if played.exchange.response:
                self._read.add(played)
                steps = player.trace_alone(played.exchange).steps
                self._live |= {step.call_id: step.tool for step in steps if step.call_id}


def _text(call: Call) -> str:
    return f"{call.tool} {jsons.spell(call.args)}"
