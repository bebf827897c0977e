import gzip
import json
import zlib
from datetime import UTC, datetime

import brotli
import pytest
import yaml

from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.formats import documents, vcr
from retape.cassettes.limits import BODY_BYTES, MIB
from retape.cassettes.model import header

URL = "https://shop.test/orders"
GET = {"method": "GET", "uri": URL}
OK = {"status": {"code": 200, "message": "OK"}}
JSON = {"Content-Type": ["application/json"]}
FORM = {"Content-Type": ["application/x-www-form-urlencoded"]}
PAIR = {"request": GET, "response": OK | {"body": {"string": "café\nau lait"}}}
CASSETTE = {"interactions": [PAIR, PAIR], "version": 1}


@pytest.fixture
def read(tmp_path):
    def read(content, name="tape.yaml"):
        if not isinstance(content, str | bytes):
            content = yaml.safe_dump(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return vcr.exchanges_in(tmp_path / name, documents.load(tmp_path / name))

    return read


@pytest.fixture
def one(read):
    def one(request=None, **response):
        pair = {"request": GET | (request or {}), "response": OK | response}
        return read({"interactions": [pair]})[0]

    return one


def written(request="", response=""):
    """A cassette with YAML that a safe dumper would not write."""
    return (
        f"interactions:\n- request:\n    method: POST\n    uri: {URL}\n    {request}\n"
        f"  response:\n    status: {{code: 200}}\n    {response}\n"
    )


@pytest.mark.parametrize(
    "content",
    [
        CASSETTE,
        {"interactions": [PAIR, PAIR]},
        json.dumps(CASSETTE, indent="\t"),
        "\ufeff" + json.dumps(CASSETTE),
        "\ufeff" + yaml.safe_dump(CASSETTE, allow_unicode=True).replace("\n", "\r\n"),
        gzip.compress(
            yaml.safe_dump({"requests": [GET] * 2, "responses": [PAIR["response"]] * 2}).encode()
        ),
    ],
    ids=["yaml", "no version", "json", "json with bom", "bom and crlf", "gzip lists"],
)
@pytest.mark.parametrize("name", ["tape.yaml", "tape.json"])
def test_every_layout_gives_the_same_exchanges_whatever_the_file_is_called(read, content, name):
    found = [(e.order, e.request.url, e.response.body.decode()) for e in read(content, name)]
    assert found == [(1, URL, "café\nau lait"), (2, URL, "café\nau lait")]


@pytest.mark.parametrize(
    "content", ["", "\n", "# none\n", "{}", "[]", "interactions: []", "interactions:\nversion: 1"]
)
def test_an_empty_cassette_has_no_exchanges(read, content):
    assert read(content) == []


def test_a_cassette_from_before_version_one_is_read(read):
    (exchange,) = read(r"""
- request: !!python/object:vcr.request.Request
    headers: !!python/object/apply:__builtin__.frozenset
    - - !!python/tuple [Accept, text/plain]
    host: shop.test
    method: GET
    path: /orders?page=2
    port: 443
    protocol: https
  response:
    body: {string: !!python/unicode none}
    headers: ["Location: https://shop.test/\r\n"]
    status: {code: 302, message: Found}
""")
    assert exchange.request.url == f"{URL}?page=2"
    assert exchange.request.headers == (("Accept", "text/plain"),)
    assert exchange.response.headers == (("Location", "https://shop.test/"),)
    assert (exchange.response.reason, exchange.response.body) == ("Found", b"none")


@pytest.mark.parametrize(
    ("stored", "body"),
    [
        ({"body": {"string": b"\xff\x00"}}, b"\xff\x00"),
        ({"body": {"string": ["a", b"\xff"]}}, b"a\xff"),
        ({"body": {"string": {"a": 1}}}, b'{"a": 1}'),
        ({"body": {"string": None}}, b""),
        ({"body": {}}, b""),
        ({"body": "bare"}, b"bare"),
        ({"parsed_body": {"a": "é"}}, b'{"a": "\\u00e9"}'),
        ({"parsed_body": []}, b"[]"),
        ({"parsed_body": None, "body": {"string": "kept"}}, b"kept"),
    ],
)
def test_response_bodies_are_read_in_every_form(one, stored, body):
    assert one(**stored).response.body == body


def test_the_old_httpx_form_is_read(read):
    (exchange,) = read([{"request": GET, "response": {"content": "gone", "status_code": 410}}])
    assert (exchange.response.status, exchange.response.body) == (410, b"gone")


@pytest.mark.parametrize(
    ("stored", "body"),
    [
        ({}, b""),
        ({"body": None}, b""),
        ({"body": '{"a": 1}'}, {"a": 1}),
        ({"parsed_body": {"a": 1}}, {"a": 1}),
        ({"body": {"a": [1]}}, {"a": [1]}),
        ({"body": ["a", "b"], "headers": JSON}, ["a", "b"]),
        ({"body": [b"a", b"b"]}, b"ab"),
        ({"body": {"a": ["x y", 2]}, "headers": FORM}, b"a=x+y&a=2"),
        ({"body": [["a", "1"]], "headers": FORM}, b"a=1"),
        ({"body": gzip.compress(b"[1]"), "headers": {"Content-Encoding": "gzip"}}, [1]),
    ],
)
def test_request_bodies_are_read_in_every_form(one, stored, body):
    assert one(stored).request.body == body


@pytest.mark.parametrize(
    ("stored", "body"),
    [
        ("!!python/object/new:_io.BytesIO {state: !!python/tuple [!!binary aGk=, 0, null]}", b"hi"),
        ("!!python/object/apply:builtins.iter {args: [[h, !!binary aQ==]], state: 0}", b"hi"),
        ("!!python/object/apply:builtins.bytearray [é, latin-1]", b"\xe9"),
        ("!!python/object/apply:collections.OrderedDict [[[a, !!python/long 1]]]", {"a": 1}),
        ("!!python/object/new:shop.Query {dictitems: {a: 1}}", {"a": 1}),
        ("!!python/object:shop.Query {a: !!python/name:shop.f ''}", {"a": ""}),
        ("!custom hi", b"hi"),
    ],
)
def test_a_tagged_body_is_the_data_under_the_tag(read, stored, body):
    assert read(written(f"body: {stored}"))[0].request.body == body


def test_a_tag_never_calls_what_it_names(read, tmp_path):
    made = tmp_path / "made"
    (exchange,) = read(written(f"body: !!python/object/apply:os.mkdir ['{made}']"))
    assert exchange.request.body == str(made).encode()
    assert not made.exists()


def test_a_parsed_body_may_hold_what_json_does_not(read):
    stored = r'parsed_body: {at: 2024-05-01T10:00:00Z, 7: .nan, op: =, cut: "\uD83D"}'
    body = read(written(response=stored))[0].response.body
    assert body == rb'{"at": "2024-05-01T10:00:00Z", "7": NaN, "op": "=", "cut": "\ud83d"}'


def test_surrogate_pairs_in_text_are_joined(read):
    (exchange,) = read(written(response=r'body: {string: "\uD83D\uDE00 \uD83D"}'))
    assert exchange.response.body.decode() == "😀 \\ud83d"


def test_headers_are_read_in_every_form_and_made_legal(read):
    stored = (
        r'headers: {A: [x, y], B: 7, C: !!binary aGk=, D: null, E: "x\r\nF: y", ":status": 200,'
        " ? !!python/object/apply:multidict._multidict.istr [G] : [z]}"
    )
    headers = read(written(response=stored))[0].response.headers
    assert headers == (("A", "x"), ("A", "y"), ("B", "7"), ("C", "hi"), ("E", "x F: y"), ("G", "z"))


@pytest.mark.parametrize(
    ("encoding", "stored"),
    [
        ("gzip", gzip.compress(b'{"a": 1}')),
        ("br", brotli.compress(b'{"a": 1}')),
        ("deflate", zlib.compress(b'{"a": 1}')),
        ("**REDACTED**", gzip.compress(b'{"a": 1}')),
        (None, gzip.compress(b'{"a": 1}')),
        *((name, '{"a": 1}') for name in ("gzip", "br", "deflate", "zstd", "**REDACTED**")),
    ],
    ids=lambda value: "compressed" if isinstance(value, bytes) else value,
)
def test_a_body_is_plain_whatever_its_headers_claim(one, encoding, stored):
    claims = {"Content-Encoding": encoding, "Content-Length": 3, "x-amz-crc32": 1}
    response = one(headers=JSON | claims, body={"string": stored}).response
    assert response.body == b'{"a": 1}'
    assert response.headers == (("Content-Type", "application/json"),)


def test_a_downloaded_gzip_file_stays_compressed(one):
    archive = gzip.compress(b"rows")
    response = one(headers={"Content-Type": "application/gzip"}, body={"string": archive}).response
    assert response.body == archive


def test_a_stream_with_a_scrubbed_type_is_still_split_into_events(one):
    stored = {"string": "data: 1\n\ndata: 2\n\n"}
    response = one(headers={"Content-Type": "**REDACTED**"}, body=stored).response
    assert [chunk.data for chunk in response.chunks] == [b"data: 1\n\n", b"data: 2\n\n"]


@pytest.mark.parametrize(("stored", "kept"), [("12", "12"), ("**REDACTED**", "")])
def test_head_keeps_its_length_if_it_is_a_number(one, stored, kept):
    response = one({"method": "HEAD"}, headers={"Content-Length": stored}).response
    assert header(response.headers, "content-length") == kept


@pytest.mark.parametrize(
    ("stored", "url"),
    [
        ("http://shop.test:8080", "http://shop.test:8080/"),
        (
            "https://me:pw@shop.test:443/a b;v=1?q=é%20#top",
            "https://shop.test/a%20b;v=1?q=%C3%A9%20",
        ),
        ("**REDACTED**", "https://scrubbed.invalid/"),
    ],
)
def test_a_url_is_stored_as_a_client_sends_it(one, stored, url):
    assert one({"uri": stored}).request.url == url


def test_the_start_is_the_date_header_if_there_is_one(one):
    dated = one(headers={"date": ["Wed, 01 May 2024 10:00:00 GMT"]})
    assert dated.started == datetime(2024, 5, 1, 10, tzinfo=UTC)
    assert one(headers={"Date": "XXX"}).started is None
    assert one().started is None


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MALFORMED = {
    "line 2: .*end of stream": "interactions:\n- 'cut",
    "line 2: .*characters": "interactions:\n- \x00",
    "line 1: .*valid int": "interactions: !!int many",
    "line 1: .*refers to what holds it": "interactions: &a [*a]",
    "line 8: aliases expand": ALIASES,
    "line 2: .*nested more than": "interactions:\n" + "- " * 100_000,
    "nested too deeply": "[" * 100_000,
    "not UTF-8": b"interactions: \xff",
    "damaged gzip": gzip.compress(yaml.safe_dump(CASSETTE).encode())[:-9],
    "not a vcrpy cassette": '{"log": {"entries": []}}',
    "version 2": CASSETTE | {"version": 2},
    "2 requests but 1 responses": {"requests": [GET, GET], "responses": [OK]},
    "interaction 2: .*`response`": [PAIR, {"request": GET}],
    "interaction 1: .*`request`": ["text"],
    "interaction 1: .*`method`": [PAIR | {"request": {"uri": URL}}],
    "interaction 1: .*`uri`": [PAIR | {"request": GET | {"uri": "/orders"}}],
    "interaction 1: .*`status.code`": [PAIR | {"response": {"status": {"code": 20}}}],
    "interaction 1: .*`headers`": [PAIR | {"response": OK | {"headers": 3}}],
    "interaction 1: .*`string`": [PAIR | {"response": OK | {"body": {"base64": "aGk="}}}],
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_file_gets_one_line_that_says_where(read, message):
    with pytest.raises(RetapeError, match=rf"tape\.yaml.*{message}") as caught:
        read(MALFORMED[message])
    assert "\n" not in str(caught.value)


def test_cut_off_json_names_its_line(read):
    with pytest.raises(RetapeError, match=r"tape\.json, line 2"):
        read('{"interactions":\n[{"request"', "tape.json")


@pytest.mark.slow
def test_a_gzip_bomb_is_refused_as_a_file_and_as_a_body(read, one):
    bomb = gzip.compress(b" " * 16 * MIB) * (BODY_BYTES // (16 * MIB) + 1)
    with pytest.raises(LimitError, match="more than 256 MiB"):
        read(bomb)
    with pytest.raises(LimitError, match=r"interaction 1: .*inflates past"):
        one(headers={"Content-Encoding": "gzip"}, body={"string": bomb})
