import random
import threading
from datetime import UTC, datetime, timedelta

import attrs

from retape.cassettes.model import Chunk, Exchange, Failure, Request, Response
from retape.replayer.server import completion_order
from retape.replayer.server.completion_order import CompletionOrder

OK = Response(200)


def call(start_ms, end_ms, response=OK, error=None):
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(milliseconds=start_ms)
    request = Request("GET", "https://a.test/")
    return Exchange(request, response, error, started=started, latency_ms=end_ms - start_ms)


def ordered(*exchanges):
    order = CompletionOrder(exchanges, lambda: None)
    return [index for index in range(len(exchanges)) if order.is_ordered(index)]


def completions(order, arrivals):
    ended = []

    def answer(index):
        with order.turn(index):
            ended.append(index)

    threads = [threading.Thread(target=answer, args=[index], daemon=True) for index in arrivals]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    return ended


def test_only_calls_that_overlapped_another_are_ever_held():
    assert ordered(call(0, 10), call(10, 20), call(21, 30)) == []
    assert ordered(call(0, 5), call(10, 90), call(20, 30), call(40, 50), call(95, 99)) == [1, 2, 3]


def test_close_calls_of_two_callers_count_as_overlapping():
    first, second = attrs.evolve(call(0, 5), caller="a.1"), call(6, 9)
    assert ordered(first, attrs.evolve(second, caller="a.2")) == [0, 1]
    assert ordered(first, attrs.evolve(second, caller="a.1")) == []


def test_an_abandoned_call_and_a_stream_that_fell_silent_overlap_nothing():
    left = Failure("abandoned")
    stream = Response(200, chunks=(Chunk(b"data: hi\n\n", 2),), streamed=True)
    assert ordered(call(0, 900, None, left), call(0, 900, stream, left), call(10, 20)) == []


def test_many_calls_end_in_the_recorded_order_however_they_arrive(monkeypatch):
    monkeypatch.setattr(completion_order, "_IDLE_WAIT_S", 3)
    order = CompletionOrder([call(0, 200 - n) for n in range(100)], lambda: None)
    arrivals = random.Random(1).sample(range(100), 100)
    assert completions(order, arrivals) == list(reversed(range(100)))


def test_a_call_that_never_comes_is_waited_for_only_once(monkeypatch):
    order = CompletionOrder([call(0, 10 + n) for n in range(4)], lambda: None)
    assert completions(order, [3]) == [3]
    monkeypatch.setattr(completion_order, "_IDLE_WAIT_S", 1000)
    monkeypatch.setattr(completion_order, "_BUSY_WAIT_S", 1000)
    assert completions(order, [2]) + completions(order, [1]) == [2, 1]
