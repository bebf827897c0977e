import json
import random

import pytest

from retape.cassettes.http import pieces
from retape.cassettes.http.pieces import Parser

LONG = [{"role": "user", "content": f"{n} " * 100} for n in range(100)]
TEXT = json.dumps(LONG)
MARK = pieces._KNOWN.decode()


def after_a_long_history():
    parser = Parser()
    parser.parse(json.dumps({"model": "m", "messages": LONG}).encode())
    return parser


@pytest.mark.parametrize(
    "body",
    [
        f'{{"messages": {TEXT}}}',
        f'{{"time": 5, "messages": {TEXT[:-1]}, {{"a": 1}}], "tools": [{{"b": 2}}]}}',
        f'{{"other": {TEXT}, "messages": []}}',
        f'{{"inner": {{"messages": {TEXT}}}, "messages": [{{"a": 1}}]}}',
        f'{{"messages": [{TEXT}]}}',
        f'{{"messages": {TEXT}, "messages": [0]}}',
        f'{{"messages": {TEXT}, "messages": {MARK}]}}',
        f'{{"other": {TEXT}, "messages": {MARK}, 1]}}',
    ],
    ids=range(8),
)
def test_a_body_that_repeats_a_history_anywhere_is_parsed_as_it_would_be_alone(body):
    assert after_a_long_history().parse(body.encode()) == json.loads(body)


@pytest.mark.parametrize("end", [",]}", ", {]}", "]", "]}}", '], "a"}', " {}]}"])
def test_a_broken_body_that_continues_a_history_stays_bytes(end):
    body = f'{{"messages": {TEXT[:-1]}{end}'.encode()
    assert after_a_long_history().parse(body) == body


def test_conversations_that_grow_fork_and_alternate_keep_their_values_and_share_their_pieces():
    rng, parser, seen = random.Random(1), Parser(), {}
    histories = [LONG, LONG[:90], LONG[:1]]
    for turn in range(300):
        index = rng.choice([0, 0, 0, 1, 2])
        kept = histories[index][: rng.choice([None] * 9 + [-1])] or LONG[:1]
        histories[index] = kept + [{"turn": turn}] * rng.randrange(3)
        fields = [("messages", histories[index]), ("seed", turn % 7), ("tools", LONG[: turn % 95])]
        body = dict(rng.sample(fields, 3))
        parsed = parser.parse(json.dumps(body).encode())
        assert parsed == body
        assert list(parsed) == list(body)
        assert all(seen.setdefault(repr(item), item) is item for item in parsed["messages"])


def test_a_long_history_is_scanned_once(monkeypatch):
    parser, scanned, decoder = after_a_long_history(), [], pieces._FIELDS

    class Counting:
        def decode(self, data):
            scanned.append(len(data))
            return decoder.decode(data)

    monkeypatch.setattr(pieces, "_FIELDS", Counting())
    for turns in range(1, 4):
        parser.parse(json.dumps({"messages": LONG + [{"a": 1}] * turns, "n": turns}).encode())
    assert len(scanned) == 3
    assert max(scanned) < 100


def test_a_string_at_the_end_of_a_vector_is_rewritten():
    value = {"plain": [0.5] * 100, "mixed": [0.5] * 100 + ["a"]}
    rewritten = pieces.map_strings(value, lambda _, text: "b" if text == "a" else text)
    assert rewritten["plain"] is value["plain"]
    assert rewritten["mixed"] == [0.5] * 100 + ["b"]
