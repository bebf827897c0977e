import json

import attrs

from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Message
from retape.cassettes.settings import Settings
from retape.cassettes.traces.trace import trace
from tests.support import builders
from tests.support.responses import CALL, TEXT, event


def create(model, **fields):
    return {"type": "response.create", "model": model, "input": "hi"} | fields


def traced(*events, url="https://llm.test/v1/responses"):
    cassette = builders.cassette(
        [(builders.request(url=url, method="GET"), builders.response(status=101))]
    )
    messages = tuple(
        Message("client" if "input" in e else "server", json.dumps(e).encode()) for e in events
    )
    exchanges = (attrs.evolve(cassette.exchanges[0], messages=messages),)
    settings = Settings()
    return trace(
        attrs.evolve(cassette, exchanges=exchanges), Canonicalizer(settings.match), settings
    )


def test_interleaved_streams_each_get_their_own_answer():
    run = traced(
        create("a", stream_id="1"),
        create("b", stream_id="2"),
        event("created", stream_id="2"),
        event("created", stream_id="1"),
        event("completed", CALL, stream_id="2"),
        event("completed", TEXT, stream_id="1"),
    )
    assert [(s.tool, s.tokens) for s in run.steps[1:]] == [("a", 12), ("b", 12), ("lookup", 0)]
    assert run.exchanges == {1: 0}


def test_an_error_answers_one_request_and_a_request_may_have_no_answer():
    error = {"type": "error", "error": {"message": "no"}}
    run = traced(create("a"), create("b"), create("c"), error, event("completed", TEXT))
    assert [s.status for s in run.steps] == [101, "error", 200, "disconnect"]


def test_a_response_that_the_server_begins_is_counted():
    first = [event("created"), event("incomplete")]
    run = traced(create("a"), *first, event("created", id="r2"), event("completed", id="r2"))
    assert [s.tokens for s in run.steps] == [0, 12, 12]


def test_another_websocket_stays_one_step():
    run = traced(create("a"), event("completed"), url="https://llm.test/v1/realtime")
    assert [s.kind for s in run.steps] == ["http"]
