"""Holds answers back, so that calls which overlapped in the recording end in the recorded order.

Every wait has a limit, and the limits shrink each time that waiting proves useless. Holding an
answer never changes which answer a request gets.
"""

import threading
import time
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, pairwise
from typing import NamedTuple

from retape.cassettes.http import mcp
from retape.cassettes.model import LONGEST_WAIT_MS, Exchange
from retape.replayer.server import activity

_NEARLY_OVERLAPPING_S = 0.05
"""Calls of two callers that were this close in the recording may well overlap in a replay."""
_IDLE_WAIT_S = 0.25
"""How long an idle agent is given to send a call, beyond the time that it took when recorded."""
_MAX_RECORDED_WAIT_S = 1.0
_BUSY_WAIT_S = 3.0
_SETTLE_S = 0.5
"""The longest wait for the agent to deal with one answer, before it is sent the next."""
_BLIND_GAP_S = 0.05
"""The longest gap between two answers, where the agent's activity cannot be seen."""
_POLL_S = 0.0005
_CROWD = 32
_CROWD_GAP_S = 0.01
"""With more than `_CROWD` answers held, those that were closer than this are sent with no gap."""


class _Span(NamedTuple):
    """A recorded call. Spans sort in order of completion."""

    end: float
    position: int
    start: float
    caller: str

    def overlaps(self, earlier: "_Span") -> bool:
        two_callers = self.caller and earlier.caller and self.caller != earlier.caller
        return earlier.end > self.start - (_NEARLY_OVERLAPPING_S if two_callers else 0)


class _Held(NamedTuple):
    span: _Span
    arrival: int
    woken: threading.Condition


def last_byte_ms(exchange: Exchange) -> int:
    """When the answer was complete. A stream may have stayed open long after its last chunk."""
    response = exchange.response
    streamed = response and response.streamed and response.chunks
    return max(0, min(streamed[-1].at_ms if streamed else exchange.latency_ms, LONGEST_WAIT_MS))


class CompletionOrder:
    """Thread-safe. Of the held answers only the earliest polls, and the others sleep."""

    def __init__(self, exchanges: Sequence[Exchange], agent_pid: Callable[[], int | None]) -> None:
        self._agent_pid = agent_pid
        self._absent = _overlapping(exchanges)
        """The calls that have not come, and are still waited for."""
        self._spans = {span.position: span for span in self._absent}
        self._held: list[_Held] = []
        self._threads: set[int] = set()
        self._arrivals = count()
        self._lock = threading.Lock()
        self._last: _Span | None = None
        self._last_sent = threading.Event()
        self._last_sent_at = self._progress_at = 0.0
        self._patience = self._settle_patience = 1.0

    def is_ordered(self, index: int) -> bool:
        return index in self._spans

    def stop_expecting(self) -> None:
        """Ends all waiting for calls that have not come, once the run has left the recording."""
        with self._lock:
            self._absent.clear()

    @contextmanager
    def turn(self, index: int) -> Iterator[None]:
        """Waits until the exchange at `index` may be completed, which the block then does."""
        held = _Held(self._spans[index], next(self._arrivals), threading.Condition(self._lock))
        sent = threading.Event()
        with self._lock:
            at = bisect_left(self._absent, held.span)
            if self._absent[at : at + 1] == [held.span]:
                del self._absent[at]
            insort(self._held, held)
            self._threads.add(threading.get_native_id())
            self._progress_at = time.monotonic()
        try:
            self._wait(held, sent)
            yield
        finally:
            self._last_sent_at = self._progress_at = time.monotonic()
            sent.set()

    def _wait(self, held: _Held, sent: threading.Event) -> None:
        while True:
            with self._lock:
                held.woken.wait_for(lambda: self._held[0] is held)
            self._await_earlier_calls(held)
            last = self._last
            if last and self._held[0] is held:
                self._let_agent_settle(last, held.span)
            with self._lock:
                if self._held[0] is held and self._last is last:
                    del self._held[0]
                    self._threads.discard(threading.get_native_id())
                    self._last, self._last_sent = held.span, sent
                    if self._held:
                        self._held[0].woken.notify()
                    return

    def _await_earlier_calls(self, held: _Held) -> None:
        """Returns when they have come or are given up, or when an earlier answer is held."""
        busy_at = 0.0
        while True:
            with self._lock:
                at = bisect_left(self._absent, held.span)
                if self._held[0] is not held or not (
                    at and held.span.overlaps(self._absent[at - 1])
                ):
                    return
                recorded = max(0, self._absent[at - 1].start - held.span.start)
                allowed = _IDLE_WAIT_S + min(recorded, _MAX_RECORDED_WAIT_S)
                now = time.monotonic()
                if (
                    now - max(busy_at, self._progress_at) >= allowed * self._patience
                    or now - self._progress_at >= _BUSY_WAIT_S * self._patience
                ):
                    del self._absent[:at]
                    self._patience /= 2
                    return
                quiet_s = now - self._progress_at
            time.sleep(min(0.01, _POLL_S + quiet_s / 4))
            if quiet_s > 0.01 and (pid := self._visible_pid()):
                busy_at = busy_at if activity.is_idle(pid, self._threads) else time.monotonic()

    def _let_agent_settle(self, last: _Span, span: _Span) -> None:
        """Waits until the agent has dealt with the last answer."""
        if last >= span:
            return
        limit = _SETTLE_S * self._settle_patience
        settled = self._last_sent.wait(limit)  # The client may not be reading a large answer.
        gap = span.end - last.end
        if settled and len(self._held) > _CROWD and gap < _CROWD_GAP_S:
            return
        if not (pid := self._visible_pid()):
            if span.overlaps(last):
                gap = min(gap, _BLIND_GAP_S)
                time.sleep(max(0, self._last_sent_at + gap - time.monotonic()))
        elif settled:
            deadline = time.monotonic() + limit
            while not (settled := activity.is_idle(pid, self._threads)):
                if time.monotonic() >= deadline:
                    break
                time.sleep(_POLL_S)
        # An agent that is never idle ends up with a gap of a few milliseconds.
        scaled = self._settle_patience * (2 if settled else 0.5)
        self._settle_patience = min(1, max(0.005, scaled))

    def _visible_pid(self) -> int | None:
        pid = self._agent_pid()
        return pid if pid and activity.is_visible(pid) else None


def _overlapping(exchanges: Sequence[Exchange]) -> list[_Span]:
    """The calls that overlapped another, in order of completion."""
    spans = []
    for index, exchange in enumerate(exchanges):
        if exchange.started and _has_an_end(exchange):
            start = exchange.started.timestamp()
            end = start + last_byte_ms(exchange) / 1000
            spans.append(_Span(end, index, start, exchange.caller))
    spans.sort()
    found = {span for a, b in pairwise(spans) if b.overlaps(a) for span in (a, b)}
    earliest_later_start = float("inf")
    for span in reversed(spans):
        if span.end > earliest_later_start:
            found.add(span)
        earliest_later_start = min(earliest_later_start, span.start)
    return [span for span in spans if span in found]


def _has_an_end(exchange: Exchange) -> bool:
    """Whether the exchange is an HTTP call that every replay makes, and that the server ends."""
    request, response, error = exchange.request, exchange.response, exchange.error
    if not request.url.startswith("http") or (response and response.status == 101):
        return False
    if error and error.kind != "disconnect":
        return bool(response and response.streamed and response.chunks)
    return not mcp.is_mcp(request) or mcp.method(request.body) == "tools/call"
