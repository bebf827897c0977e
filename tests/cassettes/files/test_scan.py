import json

import attrs
import pytest
from click.testing import CliRunner

from retape.cassettes.files import reader
from retape.cassettes.files.codec import Encoder
from retape.cassettes.files.scan import Scan
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Message
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from retape.cli.commands import cli
from tests.support.builders import exchanges, request, response, stream, written

SECRET = "Zq81xVb20LmNc47KdPw9"
KEY = f"sk-proj-{SECRET}"
HEADER = {"format": "retape-cassette", "version": 1, "run_id": "r"}


def unredacted(path, items, header=None, outcome=None):
    first = {**HEADER, "recorded_at": "2026-03-02T12:00:00Z", **(header or {})}
    last = {"outcome": {"exit_code": 0, **(outcome or {})}}
    ends = [json.dumps(line).encode() + b"\n" for line in (first, last)]
    path.write_bytes(b"".join([ends[0], *map(Encoder().line, items), ends[1]]))
    return path


def scan(path, **environ):
    return Scan(path, Redactor(Redact(), environ))


def fixed(path, **environ):
    """Fixes the file. Gives the places, and the numbers of the lines that changed."""
    before, found = path.read_bytes().split(b"\n"), scan(path, **environ)
    found.fix()
    after = path.read_bytes().split(b"\n")
    assert SECRET not in path.read_text() + repr(found.places) + repr(reader.read(path))
    assert scan(path, **environ).places == []
    pairs = enumerate(zip(before, after, strict=True), 1)
    return found.places, [number for number, (old, new) in pairs if old != new]


def conversation(*texts):
    parser, messages = Parser(), [{"content": text} for text in ("long " * 200, *texts)]
    bodies = [{"messages": messages[:count]} for count in range(1, len(messages) + 1)]
    return exchanges((request(body, parser=parser), response({"ok": 1})) for body in bodies)


def test_a_secret_in_an_edit_changes_its_own_line_only(tmp_path):
    path = unredacted(tmp_path / "a.jsonl", conversation(f"use {KEY}", "go", "on"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert fixed(path) == ([(3, "$.request.edits[0].add[0].content", "api_key")], [3])
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") and path.read_bytes().count(b"\r\n") == 6


def test_a_later_splice_of_a_text_with_a_secret_still_gives_that_text(tmp_path):
    texts = [f"{KEY} {'long ' * 200}{end}" for end in ("one", "two")]
    pairs = [(request({"prompt": text}), response({})) for text in texts]
    path = unredacted(tmp_path / "a.jsonl", exchanges(pairs))
    assert [place.line for place in fixed(path)[0]] == [2]
    prompts = [exchange.request.body["prompt"] for exchange in reader.read(path).exchanges]
    assert prompts == [text.replace(KEY, "__REDACTED_API_KEY__") for text in texts]


def test_chunks_messages_the_command_and_every_other_field_are_scanned(tmp_path):
    chunks = [b'data: {"content":"%s"}\n\n' % part.encode() for part in (KEY[:12], KEY[12:])]
    streamed, socket = exchanges([(request(), stream(*chunks)), (request(), response(status=101))])
    socket = attrs.evolve(socket, messages=(Message("server", KEY.encode()),))
    header = {"command": ["agent", "--openai-key", SECRET + "x"], "note": {"password": SECRET}}
    outcome = {"generated": [KEY], "output": {"text": f"I used {KEY}."}}
    path = unredacted(tmp_path / "a.jsonl", [streamed, socket], header, outcome)
    assert [place[:2] for place in fixed(path)[0]] == [
        (1, "$.command[2]"),
        (1, "$.note.password"),
        (2, "$.response.chunks[0].text"),
        (3, "$.messages[0].text"),
        (4, "$.outcome.generated[0]"),
        (4, "$.outcome.output.text"),
    ]


def test_an_issued_secret_gets_a_number_that_the_cassette_does_not_use(tmp_path):
    pairs = [
        (request(), response({"access_token": "__REDACTED_1_ACCESS_TOKEN__"})),
        (request(), response({"access_token": SECRET})),
        (request(headers={"Authorization": f"Bearer {SECRET}"}), response({})),
    ]
    path = unredacted(tmp_path / "a.jsonl", exchanges(pairs))
    assert fixed(path)[1] == [3, 4]
    sent = reader.read(path).exchanges[2].request.headers
    assert ("Authorization", "Bearer __REDACTED_2_ACCESS_TOKEN__") in sent


def test_a_value_is_found_once_the_environment_calls_it_secret(tmp_path):
    path = unredacted(tmp_path / "a.jsonl", conversation(f"say {SECRET}"))
    assert scan(path).places == []
    assert [place.kind for place in fixed(path, APP_TOKEN=SECRET)[0]] == ["app_token"]


def test_what_the_recorder_wrote_is_clean(tmp_path):
    issuing = response({"accountKey": "ab12" * 16}, headers={"Set-Cookie": f"sid={SECRET}; a=b"})
    items = [*conversation(KEY, "DB_PASSWORD=hunter2x"), *exchanges([(request(), issuing)])]
    written(tmp_path / "a.jsonl", items, {"A_KEY": KEY}, command=("a", "-u", "me:pw"))
    assert scan(tmp_path / "a.jsonl", A_KEY=KEY).places == []


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cassettes/deep").mkdir(parents=True)
    unredacted(tmp_path / "cassettes/clean.jsonl", conversation("hello"))
    unredacted(tmp_path / "cassettes/deep/leak.jsonl", conversation(KEY))

    def check(*arguments):
        result = CliRunner().invoke(cli, ["check", "--secrets", *arguments], catch_exceptions=False)
        assert SECRET not in result.output
        return result

    return check


def test_the_command_exits_with_1_until_the_cassettes_are_fixed(check):
    assert check("clean").exit_code == 0
    found = check()
    assert found.exit_code == 1
    assert found.stdout.startswith("cassettes/deep/leak.jsonl:3: $.request.edits[0]")
    assert json.loads(check("cassettes", "--json").stdout)["finds"][0]["kind"] == "api_key"
    result = check("--fix")
    assert result.exit_code == 0 and "Rotate" in result.stderr and "git history" in result.stderr
    assert check().exit_code == 0


def test_other_files_are_skipped_and_a_damaged_cassette_hides_no_other(check, tmp_path):
    (tmp_path / "notes.py").write_text(f"# retape-cassette {KEY}\n")
    (tmp_path / "data.jsonl").write_text(json.dumps({"key": KEY}))
    assert check("notes.py", "data.jsonl").exit_code == 0
    clean = tmp_path / "cassettes/clean.jsonl"
    clean.write_text("<<<<<<< ours\n" + clean.read_text())
    result = check()
    assert result.exit_code == 2 and "leak.jsonl:3" in result.stdout
    assert "clean.jsonl, line 1" in result.stderr
