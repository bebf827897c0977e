"""Decides when a replayed answer is completed, and what it tells the client about waiting."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import timedelta
from typing import NamedTuple

import attrs

from retape.cassettes.model import Exchange
from retape.replayer.server.completion_order import CompletionOrder, last_byte_ms
from retape.replayer.server.player import Player
from retape.replayer.server.retry_delays import without_delays

_STREAM_END_MS = 20
"""A client may stop at any of a stream's closing events, so all that came this late are held."""


class Hold(NamedTuple):
    turn: AbstractContextManager[None]
    from_ms: int
    """A stream's earlier chunks are not held, since the agent's next call may depend on them."""


class Timing:
    def __init__(self, player: Player, agent_pid: Callable[[], int | None]) -> None:
        self._player = player
        exchanges = player.cassette.exchanges
        self.order = CompletionOrder(exchanges, agent_pid)
        self._last_call_at = max((e.started for e in exchanges if e.started), default=None)

    def plan(self, answer: Exchange, pace: bool) -> tuple[Exchange, Hold | None]:
        """The answer as it is sent, and its hold. The run keeps the answer as it was recorded."""
        number = int(answer.order)
        with self._player.lock:
            played = self._player.played[number - 1 : number] if number > 0 else []
        # An answer that the player did not give, such as a repeated MCP listing, has no number.
        if not played or played[0].exchange.started != answer.started:
            return answer, None
        hit = played[0].hit
        if not hit:
            self.order.stop_expecting()
            return answer, None
        recorded, index = hit.recording.exchange, hit.recording.index
        end_ms = last_byte_ms(recorded)
        if not pace and answer.response and recorded.started and self._last_call_at:
            with suppress(OverflowError):  # A cassette's times are untrusted.
                ended = recorded.started + timedelta(milliseconds=end_ms)
                response = without_delays(answer.response, ended, self._last_call_at)
                answer = attrs.evolve(answer, response=response)
        if not self.order.is_ordered(index):
            return answer, None
        return answer, Hold(self.order.turn(index), end_ms - _STREAM_END_MS)
