import json
import random
import re
from importlib.resources import files

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.cassettes import jsons
from retape.cassettes.files import edits
from retape.cassettes.files.codec import Decoder
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Chunk, Exchange, Failure, Message, Response
from tests.support.builders import NOON, exchanges, objects, request, response, values, written

SCHEMA = jsonschema.Draft202012Validator(
    json.loads(files("retape.cassettes").joinpath("cassette.schema.json").read_text())
)

bodies = st.binary(max_size=20) | st.text(max_size=20).map(str.encode) | objects
streams = st.lists(st.builds(Chunk, st.binary(min_size=1, max_size=9), st.integers(0, 99))).map(
    lambda chunks: Response(200, "OK", (), tuple(chunks), streamed=True)
)
messages = st.builds(Message, st.sampled_from(["client", "server"]), st.binary(max_size=9))
endings = st.tuples(
    st.builds(response, bodies) | streams, st.none() | st.just(Failure("abandoned"))
) | st.just((None, Failure("disconnect", "refused")))


def assert_valid(path):
    for line in path.read_bytes().split(b"\n")[:-1]:
        SCHEMA.validate(json.loads(line))


@settings(max_examples=50)
@given(st.lists(st.tuples(bodies, endings, st.lists(messages, max_size=2)), max_size=4))
def test_write_then_read_gives_the_same_exchanges(tmp_path, calls):
    items = [
        Exchange(request(body), *ending, number, NOON, 7, tuple(sent))
        for number, (body, ending, sent) in enumerate(calls)
    ]
    read = written(tmp_path / "a.jsonl", items).exchanges
    assert list(read) == items
    assert all(jsons.same(a.request.body, b.request.body) for a, b in zip(read, items, strict=True))
    assert_valid(tmp_path / "a.jsonl")


@given(values, values)
def test_edits_turn_any_value_into_any_other(old, new):
    before = jsons.spell(old)
    assert jsons.same(edits.apply(old, list(edits.between(old, new))), new)
    assert jsons.spell(old) == before


@given(st.lists(st.lists(st.integers(0, 5), max_size=9), max_size=6))
def test_histories_that_change_anywhere_read_back(tmp_path, histories):
    parser = Parser()
    sent = [{"messages": [{"text": "x" * 300, "n": n} for n in numbers]} for numbers in histories]
    items = exchanges((request(body, parser=parser), response()) for body in sent)
    assert [e.request.body for e in written(tmp_path / "a.jsonl", items).exchanges] == sent
    assert_valid(tmp_path / "a.jsonl")


@settings(max_examples=50)
@given(st.lists(st.tuples(st.lists(objects, max_size=3), st.sampled_from([None, 1])), max_size=5))
def test_the_parser_agrees_with_json_as_a_history_grows(turns):
    parser, history = Parser(), []
    for added, indent in turns:
        history += added
        text = json.dumps({"messages": history}, indent=indent).encode()
        assert jsons.same(parser.parse(text), jsons.loads(text))


SHAPES = {
    "appends": lambda history, turn: {"messages": history},
    "clock in the prompt": lambda history, turn: {
        "messages": [{"role": "system", "content": f"Turn {turn}. " + "Be brief. " * 200}, *history]
    },
    "sliding window": lambda history, turn: {"messages": history[-40:]},
    "moving cache mark": lambda history, turn: {
        "messages": [*history[:-1], history[-1] | {"cache_control": "ephemeral"}]
    },
    "one growing text": lambda history, turn: {"prompt": "\n".join(m["content"] for m in history)},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_chat_stores_at_most_3500_bytes_a_turn(tmp_path, shape):
    # If each request were stored whole, even 50 turns would take over 15,000 bytes each.
    turns = 200 if shape == "appends" else 50
    rng, parser, history, pairs = random.Random(1), Parser(), [], []
    for turn in range(turns):
        history.append({"role": "user", "content": rng.randbytes(250).hex()})
        answer = {"role": "assistant", "content": rng.randbytes(250).hex()}
        body = SHAPES[shape](history, turn)
        pairs.append((request(body, parser=parser), response({"choices": [{"message": answer}]})))
        history.append(answer)
    read = written(tmp_path / "a.jsonl", exchanges(pairs))
    assert [e.request for e in read.exchanges] == [sent for sent, _ in pairs]
    assert (tmp_path / "a.jsonl").stat().st_size <= 3500 * turns


@pytest.mark.parametrize(
    ("body", "form"),
    [
        (b'{"a":1.0,"b":"\xc3\xa9"}', "json"),
        (b'{"a": [1, 2]}\n', "json"),
        (b'{\n  "a": 1\n}\n', "json"),
        (b'{"a":1.50}', "text"),
        (b'{"a":1,"a":2}', "text"),
        (b'{"a":NaN}', "text"),
        (b'{"a":"\\ud800"}', "text"),
        (b"[" * 5000 + b"]" * 5000, "text"),
        pytest.param(b"[%s0.5]" % (b"0.5," * 70_000), "text", id="large"),
        (b"\xff\x00", "base64"),
    ],
)
def test_a_response_is_json_only_where_that_gives_its_bytes_back(tmp_path, body, form):
    path = tmp_path / "a.jsonl"
    read = written(path, exchanges([(request(body), response(body))]))
    assert read.exchanges[0].response.body == body
    assert form in json.loads(path.read_text().split("\n")[1])["response"]


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"order": "1"}, "$.order"),
        ({"request": {}}, "$.request"),
        ({"order": True}, "$.order"),
        ({"latency_ms": 2**63}, "$.latency_ms"),
        ({"started": "noon"}, "$.started"),
        ({"caller": None}, "$.caller"),
        ({"error": {"kind": "lost"}}, "$.error.kind"),
        ({"response": {"status": 99}}, "$.response.status"),
        ({"response": {"status": 200, "headers": [["a"]]}}, "$.response.headers[0]"),
        ({"response": {"status": 200, "chunks": [{}, {"text": 1}]}}, "$.response.chunks[1].text"),
    ],
)
def test_a_field_of_the_wrong_kind_is_refused_with_its_path(fields, path):
    line = {"id": "a", "order": 1, "request": {"method": "GET", "url": "http://a.test/"}}
    line |= {"response": {"status": 200}}
    assert Decoder().exchange(line).status == 200
    with pytest.raises(ValueError, match=re.escape(f" @ {path}")):
        Decoder().exchange(line | fields)
