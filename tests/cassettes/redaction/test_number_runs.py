"""Secrets in bulk data: beside vectors, and within long streams."""

import json
import random

import pytest

from retape.cassettes.http import sse
from retape.cassettes.redaction.finder import Finder
from retape.cassettes.redaction.names import Names
from retape.cassettes.redaction.number_runs import Shortened
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from tests.cassettes.redaction import made_up
from tests.support.builders import exchanges, request, response, stream, written

SECRET = "Zq81xVb20LmNc47KdPw9"
_DRAW = random.Random(0).gauss
VECTOR = [_DRAW(0, 0.025) for _ in range(300)]
NUMBERS = json.dumps(VECTOR).encode()
FINDER = Finder(Redact(), Names(Redact()))


def found(data):
    return sorted((data[span.start : span.end], span.name) for span in FINDER.find(data))


def labelled_secrets():
    for path in sorted(made_up.FOLDER.glob("*.txt")):
        yield from (text.encode() for _, text, secrets in made_up.cases(path.stem, 1) if secrets)


def test_only_the_middle_of_a_vector_is_left_out():
    data = b'{"a": %s, "note": "here", "b": %s}' % (NUMBERS, NUMBERS)
    short = Shortened(data)
    assert len(short.text) < len(data) / 2
    at = short.text.index(b"here")
    assert data[slice(*short.original(at, at + 4))] == b"here"
    assert short.original(0, at) is None


def test_every_labelled_secret_is_found_between_vectors_as_between_short_lists():
    texts = list(labelled_secrets())
    assert len(texts) > 100
    few = json.dumps(VECTOR[:100]).encode()
    for text in texts:
        long, short = (b"%s\n%s\n%s" % (numbers, text, numbers) for numbers in (NUMBERS, few))
        assert found(long) == found(short)


def test_every_tenth_labelled_secret_is_found_after_many_repeated_events():
    event = b'data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4beb","n":1}\n\n'
    for text in list(labelled_secrets())[::10]:
        assert found(event * 1300 + text) == found(event + text)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "field",
    [{"api_key": SECRET}, {"password": 4815162342}, {"note": f"postgres://me:{SECRET}@db/x"}],
)
def test_a_secret_beside_vectors_is_replaced_and_the_vectors_stay(tmp_path, field, indent):
    body = json.dumps({"data": [{"a": VECTOR, **field, "b": VECTOR}]}, indent=indent).encode()
    for pair in [(request(body), response()), (request(), response(body))]:
        (read,) = written(tmp_path / "a.jsonl", exchanges([pair])).exchanges
        (item,) = (read.request.body or json.loads(read.response.body))["data"]
        assert item["a"] == item["b"] == VECTOR
        assert "REDACTED" in item[next(iter(field))]
        text = (tmp_path / "a.jsonl").read_text()
        assert SECRET not in text and "4815162342" not in text


def test_every_secret_in_a_named_list_is_found_although_it_looks_like_numbers():
    draw = random.Random(0).randrange
    secrets = sorted(b"%de%de%de%d" % tuple(draw(10**5, 10**6) for _ in "abcd") for _ in range(200))
    # With the spaces, no secret reaches the place at which the run is cut.
    data = b'{"api_keys": ["%s"]}' % b",".join([b" " * 1100, *secrets, b" " * 500])
    assert [value for value, _ in found(data)] == secrets


@pytest.mark.parametrize("after", [b"", b"1, " * 2000])
@pytest.mark.parametrize("length", range(4000, 4004))
def test_a_long_number_is_judged_at_its_whole_length(length, after):
    digits = bytes(random.Random(0).choices(b"0123456789", k=length))
    data = b"kind: Secret\ndata:\n  blob: %s\n%s" % (digits, after)
    is_base64 = length % 4 == 0
    assert found(data) == [(digits, "secret")] * is_base64


def test_a_secret_that_is_a_long_list_of_numbers_is_replaced_whole():
    redacted = Redactor(Redact(fields=("seed",)), {}).data(b'{"seed": "%s"}' % NUMBERS)
    assert json.loads(redacted) == {"seed": "__REDACTED_SEED__"}


@pytest.mark.parametrize(
    ("settings", "environ"),
    [(Redact(patterns=(r"\b4111\d{12}\b",)), {}), (Redact(), {"DB_PASSWORD": "4111222233334444"})],
)
def test_a_known_value_or_a_users_pattern_is_found_in_the_middle_of_numbers(settings, environ):
    body = json.dumps([*VECTOR, 4111222233334444, *VECTOR]).encode()
    assert b"4111222233334444" not in Redactor(settings, environ).response(response(body)).body


@pytest.mark.parametrize(
    "event",
    [
        '{"id":"chatcmpl-B9MHDbslfkBeAs8l4beb","choices":[{"delta":{"content":"%s"}}]}',
        '{"type":"content_block_delta","delta":{"type":"text_delta","text":"%s"}}',
        '{"type":"response.output_text.delta","item_id":"msg_67c9fdcf37fc8190ba8","delta":"%s"}',
    ],
)
@pytest.mark.parametrize("said", [f" ghp_{SECRET}{SECRET} ", f" mysql -u me -p{SECRET} "])
def test_a_secret_split_over_the_events_of_a_long_stream_is_found(event, said):
    deltas = [" word"] * 1000 + [said[at : at + 3] for at in range(0, len(said), 3)] + ["."] * 500
    events = stream(*(f"data: {event % delta}\n\n".encode() for delta in deltas))
    redacted = Redactor(Redact(), {}).response(events)
    assert len(list(sse.payloads(redacted.body))) == len(deltas)
    head, tail = f"data: {event}\n\n".encode().split(b"%s")
    text = b"".join(c.data.removeprefix(head).removesuffix(tail) for c in redacted.chunks).decode()
    assert SECRET not in text and text.count("__REDACTED") == 1
