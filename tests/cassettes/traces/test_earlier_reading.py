import json

import attrs
from msgspec.structs import replace

from retape.cassettes import jsons
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Message
from retape.cassettes.settings import Settings
from retape.cassettes.traces.earlier_reading import reduced
from retape.cassettes.traces.steps import Run
from retape.cassettes.traces.trace import trace
from tests.support import builders
from tests.support.responses import CALL, event, response

URL = "https://llm.test/v1/responses"
ASK = {"model": "m", "input": "hi"}
AFTER = builders.request(method="GET"), builders.response({"a": 1})


def traced(*pairs, messages=()):
    cassette = builders.cassette(pairs)
    first, *rest = cassette.exchanges
    cassette = attrs.evolve(cassette, exchanges=(attrs.evolve(first, messages=messages), *rest))
    return trace(cassette, Canonicalizer(Settings().match), Settings())


def answered(*output):
    return traced((builders.request(ASK, URL), builders.response(response(*output))))


def test_the_calls_of_a_websocket_are_left_out_only_beside_a_trace_without_them():
    messages = (
        Message("client", json.dumps(ASK | {"type": "response.create"}).encode()),
        Message("server", json.dumps(event("completed", CALL)).encode()),
    )
    handshake = builders.request(url=URL, method="GET"), builders.response(status=101)
    run = traced(handshake, AFTER, messages=messages)
    earlier = Run("old", [run.steps[0], replace(run.steps[-1], step=2)])
    found = reduced(run, earlier)
    assert [(s.step, s.kind, s.within) for s in found.steps] == [
        (1, "http", None),
        (2, "http", None),
    ]
    assert found.exchanges == {1: 0, 2: 1}
    assert reduced(run, Run("new", run.steps)) is run


def test_a_background_answer_is_left_to_its_poll():
    queued = builders.response(response(status="queued"))
    start = builders.request(ASK | {"background": True}, URL), queued
    poll = builders.request(url=f"{URL}/resp_1", method="GET"), builders.response(response(CALL))
    run, earlier = traced(start, poll), Run("old", traced(start).steps)
    model, fetch = reduced(run, earlier).steps
    assert (model.output["finish"], fetch.output_sha) == ("queued", jsons.sha(response(CALL)))
    assert reduced(run, Run("new", run.steps)) is run


def test_a_namespace_is_left_out_only_beside_a_trace_that_has_none():
    run, earlier = answered(CALL | {"namespace": "crm"}), Run("old", answered(CALL).steps)
    assert [s.output_sha for s in reduced(run, earlier).steps] == [
        s.output_sha for s in earlier.steps
    ]
    assert reduced(run, Run("new", answered(CALL | {"namespace": "billing"}).steps)) is run


def test_two_long_answers_of_one_size_stay_different():
    def stored(letter):
        text = {"type": "message", "content": [{"text": letter * 200_000}]}
        return Run(letter, answered(text).steps)

    run = stored("a")
    assert reduced(run, stored("b")) is run
