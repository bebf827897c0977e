"""The least input for each fault that fuzzing, or a file saved another way, has shown."""

import json
import os

import pytest

from retape import config
from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Settings
from retape.history import lookup, store
from retape.replayer.noise import shapes
from tests.fuzz import agent_messages, seeds, stored_runs, targets

STEP = '{"run_id": "a", "step": 1, "tool": "t", "args": {}, "output_sha": "ab"}'


def exchange(request=(), **fields):
    asked = {"method": "POST", "url": "http://a.test/", "json": {"a": 1}, **dict(request)}
    return {"id": "a", "order": 1, "request": asked, "response": {"status": 200}, **fields}


def cassette(*exchanges):
    lines = [seeds.cassette()[0], *exchanges, {"outcome": {}}]
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def edited(path, value):
    return exchange({"base": "a", "edits": [{"path": path, "set": value}]})


def test_an_edit_cannot_give_an_object_a_number_as_a_key(tmp_path):
    with pytest.raises(RetapeError, match="line 3 is damaged: its edits do not fit"):
        targets.use_cassette(cassette(exchange(), edited([0], 1)), tmp_path)


def test_edits_cannot_nest_a_body_ever_deeper(tmp_path):
    nest = json.loads('{"a":' * 100 + "1" + "}" * 100)
    lines = [edited(["a"] * (100 * n + 1), nest) for n in range(12)]
    with pytest.raises(RetapeError, match="line 5 is damaged"):
        targets.use_cassette(cassette(exchange(), *lines), tmp_path)


def test_a_recorded_url_that_cannot_be_split_is_damage(tmp_path):
    with pytest.raises(RetapeError, match=r"line 2 is damaged: .* not a URL"):
        targets.use_cassette(cassette(exchange({"url": "http://["})), tmp_path)


@pytest.mark.parametrize("outcome", ["text", [], {"workspace": "text"}])
def test_an_outcome_that_is_no_object_is_damage(tmp_path, outcome):
    lines = [seeds.cassette()[0], {"outcome": outcome}]
    with pytest.raises(RetapeError, match="line 2 is damaged: expected an object"):
        targets.use_cassette("".join(json.dumps(line) + "\n" for line in lines).encode(), tmp_path)


def test_a_latency_too_large_for_a_float_is_damage(tmp_path):
    with pytest.raises(RetapeError, match=r"out of range @ \$.latency_ms"):
        targets.use_cassette(cassette(exchange(latency_ms=10**400)), tmp_path)


@pytest.mark.parametrize("started", ["9999-12-31T23:59:59.999Z", "0001-01-01T00:00:00+23:00"])
def test_a_time_at_the_end_of_the_calendar_is_traced(tmp_path, started):
    (path := tmp_path / "c.jsonl").write_bytes(cassette(exchange(started=started, latency_ms=5)))
    assert lookup.runs(str(path), Settings())[0].steps[0].ts[:10] == started[:10]


@pytest.mark.parametrize("url", [b"/a", b"http://[/a"])
def test_a_request_with_no_usable_url_is_an_ordinary_miss(tmp_path, url):
    sent = b"GET %s HTTP/1.1\r\nHost: api.test\r\n\r\n" % url
    assert b"is not in c" in targets.use_connect(sent, tmp_path, gated=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{STEP}\r{STEP}\r", "CR alone"),
        (cassette(exchange()).decode().replace("\n", "\r"), "CR alone"),
        (f"[\n{STEP}\n]\n", "JSON array"),
        (json.dumps(json.loads(STEP), indent=2), "several lines"),
        (STEP.replace("{}", "NaN"), "NaN is not JSON"),
    ],
    ids=["trace-cr", "cassette-cr", "array", "indented", "nan"],
)
def test_a_file_saved_another_way_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "saved.jsonl").write_bytes(text.encode())
    with pytest.raises(RetapeError, match=cause):
        lookup.runs(str(path), Settings())


def test_a_quoted_number_in_the_settings_is_named_plainly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "retape.toml").write_text('[thresholds]\nexploring = "3"\n')
    with pytest.raises(RetapeError, match=r"line 2: exploring: expected a whole number\. "):
        config.load()


@pytest.mark.parametrize(
    ("line", "name"),
    [('max_age =\u00a0"3d"', "no-break space"), ("max_age = \u201c3d\u201d", "left double")],
)
def test_a_pasted_character_that_is_not_toml_is_named(tmp_path, line, name):
    (tmp_path / "retape.toml").write_bytes(f"# Settings\r\n{line}\r\n".encode())
    with pytest.raises(RetapeError, match=rf"line 2, column \d+\), which is a {name}"):
        config.load(tmp_path)


@pytest.mark.parametrize("value", ["9" * 5000, "[" * 5000], ids=["long", "deep"])
def test_a_value_that_the_toml_parser_gives_up_on_is_refused(tmp_path, value):
    (tmp_path / "retape.toml").write_text(f"max_age = {value}")
    with pytest.raises(RetapeError, match="a number is too long, or a value is nested too deeply"):
        config.load(tmp_path)


def test_a_quoted_no_break_space_stays_in_its_argument(tmp_path):
    (tmp_path / "retape.toml").write_bytes("scenarios.a = \"ask '17\u00a0kg'\"".encode())
    assert config.load(tmp_path).scenarios["a"].command == ("ask", "17\u00a0kg")


@pytest.mark.parametrize("line", [b"{}", b'{"id": 1,}', b'{"id": "\xff"}', b"[}"])
def test_the_pytest_worker_ends_with_a_message_at_a_line_that_is_no_request(tmp_path, line):
    with pytest.raises(RetapeError, match="not a request"):
        agent_messages.use_requests(line + b"\n", tmp_path)


def test_ids_that_share_many_words_are_read_without_trying_each_start():
    words = "word_" * 100_000
    assert shapes.shape([f"run_{words}1", "run_2"], "") is None
    assert shapes.shape([f"{words}ab12cd", f"{words}ab34ef"], "").pattern == words + "[0-9a-f]{6}"


def test_a_scenario_that_the_locale_cannot_spell_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsencode", lambda text: text.encode("ascii"))
    (tmp_path / "retape.toml").write_bytes('scenarios.a = "ask café"'.encode())
    with pytest.raises(RetapeError, match=r"line 1: scenario a: .* ascii, lacks\. Set PYTHONUTF8"):
        config.load(tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("redact.patterns = ['a{99999999999}']", "not a regular expression"),
        (f"redact.patterns = ['{'(' * 2000}']", "not a regular expression"),
        ("rules = [{ pattern = '(?L)a' }]", "not a regular expression"),
        ("rules = [{ path = '' }]", "not a JSONPath"),
    ],
    ids=["repeat", "nested", "bytes-only", "empty-path"],
)
def test_a_pattern_that_its_library_cannot_compile_is_refused(tmp_path, line, message):
    (tmp_path / "retape.toml").write_text(line)
    with pytest.raises(RetapeError, match=f"line 1: .*{message}"):
        config.load(tmp_path)


@pytest.mark.parametrize("host", [b"a..test", b"x" * 300 + b".test"], ids=["empty", "long"])
def test_a_tunnel_to_a_host_with_an_invalid_label_gets_a_tls_answer(tmp_path, host):
    opening = b"CONNECT %s:443 HTTP/1.1\r\nHost: a\r\n\r\n" % host
    heard = targets.use_connect(opening + seeds.PAUSE + seeds.OPENINGS[0], tmp_path, gated=False)
    assert heard.partition(b"\r\n\r\n")[2].startswith(b"\x16\x03")


@pytest.mark.parametrize(
    ("fields", "is_listed"),
    [
        ({"saved_at": 1e308}, False),
        ({"exit_code": [""]}, False),
        ({"tokens": {}}, False),
        ({"exit_code": None}, True),
        ({"saved_at": float("nan")}, False),
        ({"tools": "\ud800", "folders": {"cwd": "/caf\udce9"}}, True),
    ],
)
def test_odd_metadata_leaves_a_stored_run_readable(tmp_path, monkeypatch, fields, is_listed):
    monkeypatch.chdir(tmp_path)
    stored_runs.write(stored_runs.files())
    path = store.files(stored_runs.RUN)[0]
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    assert (len(store.listing()), len(store.load(stored_runs.RUN).steps)) == (is_listed, 4)
