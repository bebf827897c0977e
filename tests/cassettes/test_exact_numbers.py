import copy
import hashlib
import json
import random

import attrs
import pytest

from retape.cassettes import jsons
from retape.cassettes.formats.vcr_export import body_bytes
from retape.cassettes.model import FEATURES, Header, Outcome
from retape.cassettes.traces import trace_file
from retape.replayer.findings.judgement import judge
from retape.replayer.report import report
from tests.support.builders import NOON, URL, exchanges, playing, request, response, written

LONG = "1.000000000000000001"


def body(number):
    return b'{"lines": [{"note": "%s", "amount": %s}]}' % (b"x" * 600, number.encode())


def replayed(tmp_path, old, new, features=FEATURES):
    made = written(tmp_path / "c.jsonl", exchanges([(request(body(old)), response({}))]))
    player = playing(attrs.evolve(made, header=Header("run", NOON, features=features)))
    player.answer("POST", URL, (), body(new))
    judged = judge(player, Header("new", NOON), Outcome(0))
    return report(judged.findings, [judged.run], "fatal")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LONG, "1.000000000000000002"),
        (LONG, "1"),
        (LONG, f'"{LONG}"'),
        ("9007199254740993.0", "9007199254740992.0"),
        ("12345678901234567.89", "12345678901234567.88"),
        ("123456789012345678901234567890", "123456789012345678901234567891"),
        ("1e-400", "0"),
    ],
)
def test_numbers_that_round_to_one_float_are_a_change(tmp_path, old, new):
    assert replayed(tmp_path, old, old).passed
    assert not replayed(tmp_path, old, new).passed
    assert not replayed(tmp_path, new, old).passed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.0", "1"),
        ("1e3", "1000"),
        ("1.00000000000000000000", "1"),
        ("0.10000000000000001", "0.1"),
        (LONG, "10.000000000000000010e-1"),
    ],
)
def test_two_spellings_of_one_number_are_equal(tmp_path, old, new):
    assert replayed(tmp_path, old, new).findings == []


def test_a_cassette_that_stored_a_number_rounded_still_passes(tmp_path):
    assert replayed(tmp_path, "1", LONG, features=()).findings == []
    assert not replayed(tmp_path, "2", LONG, features=()).passed


def test_every_digit_is_stored_exported_traced_and_reported(tmp_path):
    numbers = LONG, "1.000000000000000002"
    pairs = [(request(body(number)), response(body(number))) for number in numbers]
    made = written(tmp_path / "c.jsonl", exchanges(pairs))
    for number, exchange in zip(numbers, made.exchanges, strict=True):
        assert number.encode() in body_bytes(copy.deepcopy(exchange.request))
        assert exchange.response.body == body(number)
    result = replayed(tmp_path, *numbers)
    (change,) = result.to_json()["findings"][0]["changes"]
    assert (change["old"], change["new"]) == numbers
    (step,) = result.runs[0].steps
    assert trace_file.decode(trace_file.encode([step])).args == step.args


def test_ordinary_floats_stay_floats_with_the_standard_hash():
    rng = random.Random(1)
    floats = [rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 9) for _ in range(2000)]
    text = json.dumps(floats, separators=(",", ":"))
    jsons.loads(LONG, exact=True)
    parsed = jsons.loads(text, exact=True)
    assert set(map(type, parsed)) == {float}
    assert jsons.sha(parsed) == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("text", ["1e999", "1e-99999999999999999999999"])
def test_a_number_out_of_range_is_not_json(text):
    with pytest.raises(ValueError, match="out of range"):
        jsons.loads(text, exact=True)
