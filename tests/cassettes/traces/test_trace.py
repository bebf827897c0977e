import hashlib
import json
from datetime import datetime

import pytest

from retape.cassettes.settings import Settings, Tool
from retape.cassettes.traces import trace_file
from tests.support.builders import NOON, cassette, request, response, stream
from tests.support.runs import CHAT, Use, live, replay, stored, traced

GET = Use("get_item", {"item_id": 417}, "GET", "get")
PUT = Use("set_item", {"item_id": 902, "note": "closed"}, "PUT", "put")
SUM = Use("calculate", {"formula": "1+1"}, label="sum")
HELLO = {"model": "m-1", "messages": [{"role": "user", "content": "Hello"}]}


def only(sent, answer=None, **tools):
    [step] = traced(cassette([(sent, answer or response({}))]), Settings(tools=tools)).steps
    return step


def outline(run):
    return [(step.kind, step.tool, step.parents) for step in run.steps]


def test_each_line_is_a_step_that_opens_with_the_minimal_fields():
    run = live([[GET]]).run
    lines = [json.loads(line) for line in trace_file.encode(run.steps).splitlines()]
    assert list(lines[0])[:7] == ["run_id", "step", "tool", "args", "output_sha", "tokens", "ts"]
    assert [line["step"] for line in lines] == [1, 2, 3, 4]
    assert datetime.fromisoformat(lines[0]["ts"]) == NOON
    assert stored(run).steps == run.steps


def test_hashes_are_of_sorted_compact_utf8_json():
    step = only(request({"b": "é", "a": 1}), response({"z": "ü", "y": [1, 2]}))
    call = '{"args":{"a":1,"b":"é"},"tool":"POST api.test/v1/things"}'
    assert step.args_sha == hashlib.sha256(call.encode()).hexdigest()
    assert step.output_sha == hashlib.sha256('{"y":[1,2],"z":"ü"}'.encode()).hexdigest()


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_a_tool_inside_the_agent_is_a_step_and_owns_the_call_made_meanwhile(dialect):
    run = live([[GET]], dialect=dialect).run
    assert outline(run) == [
        ("model", "m-1", ()),
        ("tool", "get_item", (1,)),
        ("http", "GET api.test/items/417", (2,)),
        ("model", "m-1", (1, 2)),
    ]
    assert (run.steps[1].args, run.steps[1].output) == (GET.args, run.steps[2].output)


def test_a_model_steps_args_are_what_is_new_and_its_hash_covers_them_all():
    first, _, second = live([[SUM]]).run.steps
    assert list(second.args) == ["messages"]
    assert [message["role"] for message in second.args["messages"]] == ["assistant", "tool"]
    assert second.args_sha != first.args_sha


def test_tokens_are_the_providers_or_else_zero():
    model, tool, call, _ = live([[GET]]).run.steps
    assert (model.tokens, tool.tokens, call.tokens) == (15, 0, 0)
    assert model.usage == {"input": 10, "output": 5, "cached": 0, "reasoning": 0}


def test_among_parallel_tools_a_call_goes_to_the_one_that_shares_its_values():
    run = live([[GET, SUM, PUT]]).run
    owners = {s.tool: run.numbered[s.parents[0]].tool for s in run.steps if s.kind == "http"}
    assert owners == {"GET api.test/items/417": "get_item", "PUT api.test/items/902": "set_item"}


def test_on_a_tie_a_call_goes_to_the_model_step():
    run = live([[GET, Use("peek", GET.args)]]).run
    assert [step.parents for step in run.steps if step.kind == "http"] == [(1,)]


def test_a_sub_agents_steps_lie_within_its_tool_which_inherits_their_effect():
    run = live([[Use("delegate", {"topic": "refunds"}, script=[[PUT]])]]).run
    assert [step.within for step in run.steps] == [None, None, 2, 2, 4, 2, None]
    assert run.steps[1].effect == "write"


def test_a_tool_inherits_its_childrens_effect_and_a_model_call_is_a_read():
    run = live([[GET], [PUT], [SUM]]).run
    assert {step.tool: step.effect for step in run.steps if step.kind != "http"} == {
        "m-1": "read",
        "get_item": "read",
        "set_item": "write",
        "calculate": "unknown",
    }


def test_a_step_depends_on_the_one_whose_output_it_uses():
    script = [[GET], [PUT], [Use("search", {"q": "x"}, "GET", needs="get")]]
    assert [step.parents for step in live(script, dialect=None).run.steps] == [(), (), (1,)]


def test_effect_follows_the_method():
    methods = {"GET": "read", "HEAD": "read", "POST": "unknown"}
    methods |= dict.fromkeys(("PUT", "PATCH", "DELETE"), "write")
    assert {method: only(request(method=method)).effect for method in methods} == methods


@pytest.mark.parametrize(
    ("body", "effect"),
    [
        ({"query": "{ viewer { id } }"}, "read"),
        ({"query": 'query Q { find(text: "} mutation {") { id } }'}, "read"),
        ({"query": "# Close it\nmutation($id: ID!) { close(id: $id) { id } }"}, "write"),
        ({"query": "fragment F on T { id } mutation M { close { ...F } }"}, "write"),
        ({"query": "query A { a } mutation B { b }", "operationName": "A"}, "read"),
        ({"query": "query A { a } mutation B { b }", "operationName": "B"}, "write"),
        ({"query": "UPDATE t SET tags = '{}'"}, "unknown"),
        ([{"query": "{ a }"}, {"query": "mutation { b }"}], "write"),
    ],
)
def test_effect_follows_graphqls_operation(body, effect):
    assert only(request(body)).effect == effect


def test_the_settings_effect_comes_first():
    stated = {"POST api.test/*": Tool(effect="read")}
    assert only(request({"query": "mutation { a }"}), **stated).effect == "read"
    settings = Settings(tools={"set_item": Tool(effect="read")})
    assert live([[PUT]], settings=settings).run.steps[1].effect == "read"


def test_the_settings_can_name_an_endpoint_as_a_tool():
    refund = Tool("POST api.test/orders/{order}/refund", "write")
    step = only(request({"cents": 5}, "https://api.test/orders/17/refund"), refund=refund)
    assert (step.kind, step.tool, step.effect) == ("tool", "refund", "write")
    assert step.args == {"cents": 5, "order": "17"}
    assert only(request({}, "https://api.test/orders/17"), refund=refund).kind == "http"


@pytest.mark.parametrize("answer", [b"<html>", {"choices": [{"message": 7}]}, {"hello": 1}])
def test_a_call_that_its_dialect_fails_on_stays_http(answer):
    step = only(request(HELLO, CHAT), response(answer))
    assert (step.kind, step.tool) == ("http", "POST llm.test/v1/chat/completions")


def test_a_stream_is_reassembled_to_the_output_of_a_whole_answer():
    event = b'data: {"choices": [{"delta": {"content": "%s"}}]}\n\n'
    streamed = only(request(HELLO, CHAT), stream(event % b"Hi ", event % b"there"))
    whole = response({"choices": [{"message": {"content": "Hi there"}}]})
    assert streamed.output["text"] == "Hi there"
    assert streamed.output_sha == only(request(HELLO, CHAT), whole).output_sha


@pytest.mark.parametrize("body", [b"x" * 300_000, b"\xff\x00" * 5000], ids=["large", "binary"])
def test_a_large_or_binary_output_is_summarised(body):
    step, other = (only(request(), response(data)) for data in (body, body + b"!"))
    assert len(json.dumps(step.output)) < 1000
    assert step.output_sha != other.output_sha


def test_schema_changes_with_shape_and_version_but_not_with_values():
    answers = [response({"a": value}) for value in (1, 2, "1")]
    answers.append(response({"a": 1}, headers={"api-version": "2"}))
    schemas = [only(request(), answer).schema for answer in answers]
    assert schemas[0] == schemas[1]
    assert len(set(schemas)) == 3


def test_source_and_status_say_where_an_answer_came_from():
    recorded = live([[GET]], dialect=None)
    steps = recorded.run.steps + replay(recorded, [[GET], [PUT]]).run.steps
    assert [(s.source, s.status) for s in steps] == [
        ("live", 200),
        ("cassette", 200),
        ("miss", 400),
    ]
