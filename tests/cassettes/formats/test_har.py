import base64
import json
from datetime import UTC, datetime

import attrs
import pytest
from mitmproxy.io import FlowReader

from retape.cassettes.errors import RetapeError
from retape.cassettes.formats import har_export, readers, vcr_export
from retape.cassettes.formats.losses import Losses
from retape.cassettes.model import Cassette, Exchange, Failure, Header, Message, Outcome, Response
from tests.support.builders import NOON, exchanges, request, response, stream, written


def named(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def entry(request=None, response=None, **rest):
    return {
        "startedDateTime": "2026-03-02T14:00:00+02:00",
        "time": 12.6,
        "request": {"method": "POST", "url": "https://shop.test/a", **(request or {})},
        "response": {"status": 200, **(response or {})},
        **rest,
    }


@pytest.fixture
def read(tmp_path):
    def read(*entries):
        file = tmp_path / "saved.txt"
        file.write_text(json.dumps({"log": {"entries": entries}}), encoding="utf-8-sig")
        return readers.read_foreign(file)

    return read


def test_a_browsers_entry_is_read_as_it_was_on_the_wire(read):
    post = {"mimeType": "application/x-www-form-urlencoded", "params": named(q="a b&c")}
    sent = {"headers": named(**{":path": "/a"}), "cookies": named(a="1", b="2"), "postData": post}
    received = {
        "headers": named(**{"content-encoding": "br", "set-cookie": "a=1\nb=2"}),
        "content": {"mimeType": "image/png", "encoding": "base64", "text": "AAH/"},
    }
    (exchange,), warnings = read(entry(sent, received))
    assert exchange.request.body == b"q=a+b%26c"
    assert dict(exchange.request.headers) == {
        "Cookie": "a=1; b=2",
        "Content-Type": post["mimeType"],
    }
    assert exchange.response.body == b"\x00\x01\xff"
    assert [value for _, value in exchange.response.headers] == ["a=1", "b=2", "image/png"]
    assert (exchange.started, exchange.latency_ms, warnings) == (NOON, 13, [])


def test_text_goes_back_into_its_stated_charset(read):
    content = {"mimeType": "text/plain; charset=ISO-8859-1", "text": "café"}
    assert read(entry(None, {"content": content}))[0][0].response.body == b"caf\xe9"


def test_multipart_params_become_a_body(read):
    post = {"mimeType": "multipart/form-data; boundary=X", "params": named(a="1")}
    body = read(entry({"postData": post}))[0][0].request.body
    assert body == b'--X\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n--X--\r\n'


def test_what_a_browser_did_not_save_is_never_an_empty_answer(read):
    found, warnings = read(
        entry(None, {"content": {"size": 90}}),
        entry({"url": "data:image/png;base64,AAAA"}),
        entry(None, {"status": 0, "_error": "net::ERR_ABORTED"}),
        entry(None, {"status": 0}, startedDateTime="2026-03-02T11:59:00Z"),
    )
    assert [e.error.kind for e in found] == ["disconnect", "omitted", "abandoned"]
    assert ["without its body" in warnings[0], "data:" in warnings[1]] == [True, True]


def test_a_time_with_no_offset_is_local_and_says_so(read):
    (exchange,), (warning,) = read(entry(startedDateTime="2026-03-02T12:00:00"))
    assert exchange.started == datetime(2026, 3, 2, 12).astimezone(UTC)
    assert "local time" in warning


@pytest.mark.parametrize(
    "bad",
    [
        7,
        entry({"url": "/a"}),
        entry({"headers": "a"}),
        entry(None, {"status": "fine"}),
        entry(None, {"content": {"encoding": "base64", "text": "é!"}}),
        entry(time=float("nan")),
    ],
)
def test_a_bad_entry_is_named(read, bad):
    with pytest.raises(RetapeError, match=r"saved.txt, entry 2: "):
        read(entry(), bad)


def test_our_har_is_loaded_by_mitmproxy_and_read_back_whole(tmp_path):
    said = (Message("client", b"hi", "text", 5), Message("server", b"\xff", "binary", 9))
    items = exchanges(
        [
            (request({"q": "é"}), response({"a": 1})),
            (request(b"\xff\x00"), response(b"\xfe\x00")),
            (request(), stream(b"data: 1\n\n")),
        ]
    )
    items += [
        Exchange(request(), None, Failure("abandoned", "gave up"), 4, NOON, 30),
        Exchange(request(method="GET"), Response(101), None, 5, NOON, 10, said),
    ]
    stdio = Exchange(request(url="mcp+stdio://files"), response(), order=6)
    file, losses = tmp_path / "out.har", Losses()
    cassette = Cassette(Header("run", NOON), (*items, stdio), Outcome())
    file.write_bytes(har_export.encode(cassette, "1", losses))

    assert readers.exchanges(file) == items
    with file.open("rb") as source:
        flows = list(FlowReader(source).stream())
    assert [flow.response.status_code for flow in flows] == [200, 200, 200, 0, 101]
    assert [flows[0].response.json(), flows[1].response.content] == [{"a": 1}, b"\xfe\x00"]
    assert base64.b64decode(flows[1].request.content) == b"\xff\x00"
    for loss in ("binary request", "failure", "WebSocket", "stdio"):
        assert loss in " ".join(losses.warnings())


def comparable(exchange):
    """vcrpy's file sorts headers by name, and holds no times."""

    def sort(message):
        return attrs.evolve(message, headers=sorted(message.headers, key=lambda h: h[0].lower()))

    return sort(exchange.request), sort(exchange.response)


def test_the_corpus_survives_import_export_and_import(corpus, tmp_path):
    files = sorted(corpus.glob("*/*"))
    files = [f for f in files if f.name.endswith((".yaml", ".yml", ".gz", ".json", ".har"))]
    assert files
    for file in files:
        first = written(tmp_path / "first.jsonl", readers.exchanges(file))
        for name, data in (
            ("out.har", har_export.encode(first, "1", Losses())),
            ("out.yaml", vcr_export.encode(first, False, Losses())),
        ):
            (tmp_path / name).write_bytes(data)
            again = written(tmp_path / "again.jsonl", readers.exchanges(tmp_path / name))
            assert [*map(comparable, again.exchanges)] == [*map(comparable, first.exchanges)], file
        with (tmp_path / "out.har").open("rb") as source:
            assert len(list(FlowReader(source).stream())) == len(first.exchanges), file


@pytest.mark.parametrize("sent", [{"bodySize": 9}, {"postData": {"mimeType": "text/plain"}}])
def test_a_request_saved_without_its_body_gets_a_warning(read, sent):
    (warning,) = read(entry(sent))[1]
    assert "without its body" in warning


@pytest.mark.parametrize(
    ("broken", "problem"),
    [
        (entry({"url": "/a"}), "no `url` that is a whole"),
        (entry(None, {"status": 42}), "no three-digit `status`"),
    ],
)
def test_an_error_names_a_field_as_har_names_it(read, broken, problem):
    with pytest.raises(RetapeError, match=problem):
        read(broken)
