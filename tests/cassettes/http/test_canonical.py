import hashlib
import json
import random
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.cassettes import jsons
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.http.pieces import Parser
from retape.cassettes.settings import Match
from tests.support.builders import URL, objects, request

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def key(*arguments, **options):
    return Canonicalizer(Match(headers=("X-Tenant",))).call(request(*arguments, **options)).key


def shuffled(value, rng):
    if isinstance(value, dict):
        return {k: shuffled(value[k], rng) for k in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


def multipart(boundary, text):
    head = 'Content-Disposition: form-data; name="f"; filename="a.txt"'
    body = f"--{boundary}\r\n{head}\r\n\r\n{text}\r\n--{boundary}--\r\n".encode()
    return key(body, headers={"Content-Type": f"multipart/form-data; boundary={boundary}"})


@given(objects, st.integers(), st.sampled_from([None, 0, 2]), st.booleans())
def test_spellings_of_one_json_value_share_a_form(body, seed, indent, escaped):
    text = json.dumps(shuffled(body, random.Random(seed)), indent=indent, ensure_ascii=escaped)
    assert key(text.encode()) == key(body)


@given(objects, objects)
def test_different_json_values_never_share_a_form(one, other):
    equal = jsons.same(jsons.loads(json.dumps(one)), jsons.loads(json.dumps(other)))
    assert (key(one) == key(other)) == equal


@given(*[st.dictionaries(st.text(min_size=1, max_size=2), st.text(max_size=2), max_size=3)] * 2)
def test_queries_share_a_form_exactly_when_they_are_equal(one, other):
    respelled = urlencode(list(other.items())[::-1], quote_via=quote)
    assert (key(url=f"{URL}?{urlencode(one)}") == key(url=f"{URL}?{respelled}")) == (one == other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (key(b'{"a":1.0}'), key(b'{"a":1}')),
        (key(url="https://API.test:443/a%7eb"), key(url="https://api.test/a~b")),
        (key(b"a=1&b=x+y", headers=FORM), key(b"b=x%20y&a=1", headers=FORM)),
        (multipart("one", "hello"), multipart("two", "hello")),
        (key(headers={"User-Agent": "a"}), key(headers={"User-Agent": "b"})),
        (key({"prompt_cache_key": "a"}), key({"prompt_cache_key": "b"})),
        (key({"id": "pyd_ai_" + "a" * 32}), key({"id": "pyd_ai_" + "b" * 32})),
        (
            key({"jsonrpc": "2.0", "id": 1, "method": "m"}),
            key({"jsonrpc": "2.0", "id": 9, "method": "m"}),
        ),
        (key({"k": "__REDACTED_A__"}), key({"k": "__REDACTED_B__"})),
    ],
)
def test_what_does_not_count(one, other):
    assert one == other


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (key({"a": 1}), key({"a": True})),
        (key({"a": 1}), key({"a": "1"})),
        (key({"a": None}), key({})),
        (key({"a": [1, 2]}), key({"a": [2, 1]})),
        (key({"id": 2**70}), key({"id": 2**70 + 1})),
        (key({"id": 1, "method": "m"}), key({"id": 2, "method": "m"})),
        (key(url=f"{URL}?a=1&a=2"), key(url=f"{URL}?a=2&a=1")),
        (key(url=f"{URL}?a=1"), key({"a": "1"})),
        (key({}, url=f"{URL}?a=1"), key({"?a": "1"})),
        (key(url=f"{URL}/a%2Fb"), key(url=f"{URL}/a/b")),
        (key(url="http://api.test/"), key(url="https://api.test/")),
        (key(b"\xff"), key(b"\xfe")),
        (multipart("one", "hello"), multipart("one", "hullo")),
        (key(headers={"Range": "bytes=0-1"}), key(headers={"Range": "bytes=0-2"})),
        (key(headers={"If-Match": "a"}), key()),
        (key(headers={"x-tenant": "a"}), key(headers={"x-tenant": "b"})),
        (key({"k": "__REDACTED_1_A__"}), key({"k": "__REDACTED_2_A__"})),
    ],
)
def test_what_counts(one, other):
    assert one != other


def test_the_hash_of_a_growing_history_is_the_plain_hash_of_its_json():
    canon, parser, history = Canonicalizer(Match()), Parser(), []
    for turn in range(30):
        history = [*history[turn % 7 == 6 :], {"role": "user", "text": f"é{turn}", "p": 1e-7}]
        args = {"model": "m", "messages": history, "a": turn // 10, "tools": [{"name": "t"}]}
        whole = {"args": args, "tool": "POST api.test/v1/things"}
        text = json.dumps(whole, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        call = canon.call(request(args, parser=parser))
        assert call.sha == hashlib.sha256(text.encode()).hexdigest()


def test_the_stored_hash_is_pinned():
    spelled = '{"args":{"a":"é","b":[1,true]},"tool":"POST api.test/v1/things"}'
    assert key({"b": [1.0, True], "a": "é"})[1] == hashlib.sha256(spelled.encode()).hexdigest()
