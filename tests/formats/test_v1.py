"""Files that users already have must still open, and mean the same.

retape itself made the samples in v1/, the hand-written settings aside. Never regenerate or edit
them: if a test here fails, fix the reader. A new version of a format gets a new folder.
"""

import json
import shutil
import tomllib
from pathlib import Path

import attrs
import pytest

from retape import config
from retape.cassettes import jsons
from retape.cassettes.files import outline, reader
from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.history import lookup, store

V1 = Path(__file__).with_name("v1")
RUN = "20261225-140523-972d81"
HOST = "localhost:33077"
STEPS = [  # The tool, its kind and parents, and the starts of args_sha, output_sha and schema.
    ("small", "model", (), "40a17ae1ab2a", "135e56ab43ef", "cc6395e22e46"),
    ("get_order", "tool", (1,), "22b92e966d61", "a36c987dd35e", "303f5dd74bde"),
    (f"GET {HOST}/orders/17", "http", (2,), "298e21c15860", "a36c987dd35e", "303f5dd74bde@2"),
    ("small", "model", (1, 2), "ddd480a6d761", "c3ca784d41cc", "a0f08b7ff839"),
    (f"POST {HOST}/login", "http", (), "05c903ef5d12", "7dcf4ac83474", "28f5907af538"),
    (f"PUT {HOST}/notes", "http", (), "9828bf64d76c", "a9347c50430f", "e9e5c1c9e4f6"),
    (f"PUT {HOST}/notes", "http", (), "73029df7fdc0", "a9347c50430f", "e9e5c1c9e4f6"),
    (f"POST {HOST}/image", "http", (), "7f5deafea20c", "6088f3690813", "77dea976c904"),
    (f"GET {HOST}/reset", "http", (), "f3cf0853fab3", "74234e98afe7", "f072cbec3bf8"),
    (f"GET {HOST}/cut", "http", (), "512b5bfe85ad", "43de3a417d75", "dce6c8e0ecdf"),
    (f"GET {HOST}/hang", "http", (), "9691d32123c1", "74234e98afe7", "f072cbec3bf8"),
    ("GET localhost:36451/talk", "http", (), "7245d27d8de0", "306c1daea2ba", "0a5509670bb8"),
    ("initialize server.py", "http", (), "00e0f0a7deae", "0fc1acfe0ddd", "e208d840eac4"),
    ("tools/list server.py", "http", (), "7f1d406a4fff", "33d5090583d9", "6ff1c4821676"),
    ("stock", "tool", (), "b9288f15afec", "b43cc7e8335f", "e9e5c1c9e4f6"),
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_is_the_run(run):
    pinned = [
        (s.tool, s.kind, s.parents, s.args_sha[:12], s.output_sha[:12], s.schema) for s in run.steps
    ]
    assert (run.id, run.outcome.exit_code, run.replayed, pinned) == (RUN, 0, False, STEPS)
    assert [step.output_sha for step in run.steps] == [jsons.sha(s.output) for s in run.steps]
    assert run.steps == trace_file.read(V1 / "runs" / f"{RUN}.jsonl")[0].steps


def test_the_cassette_gives_back_what_was_recorded():
    cassette = reader.read(V1 / "cassette.jsonl")
    first, order, second, login, _, note, image, reset, cut, hang, talk, *mcp = cassette.exchanges
    assert cassette.header.command == ("python", "agent.py")
    assert (cassette.header.hash_seed, cassette.header.secrets) == ("1028238675", ("SHOP_API_KEY",))
    assert outline.outline(V1 / "cassette.jsonl").placeholders == {
        "__REDACTED_SHOP_API_KEY__",
        "__REDACTED_PASSWORD__",
        "__REDACTED_1_ACCESS_TOKEN__",
    }

    # Edits: a removal, a splice of a list, a setting, and a splice of a text.
    body = second.request.body
    assert list(body) == ["model", "messages", "stream", "stream_options"]
    assert [m["role"] for m in body["messages"]] == ["system", "user", "assistant", "tool"]
    assert second.request.headers == first.request.headers
    assert note.request.body == b"A long note. " * 45 + b"Final draft."

    # Layouts: spaced, indented with a newline, compact, text and base64.
    assert first.response.body == json.dumps(json.loads(first.response.body)).encode()
    assert order.response.body.decode() == '{\n  "id": 17,\n  "city": "Tromsø",\n  "kg": 1.5\n}\n'
    assert login.response.body == b'{"access_token":"__REDACTED_1_ACCESS_TOKEN__"}'
    assert note.response.body == b"saved"
    assert (image.request.body, image.response.body) == (b"\x89\xff\x00", b"\xff\xd8\x00")

    assert second.response.streamed and second.response.chunks[0].at_ms == 2
    assert second.response.chunks[-1].data == b"data: [DONE]\n\n"
    assert (reset.response, reset.error.kind) == (None, "disconnect")
    assert (cut.response.body, cut.error.kind) == (b"data: 1\n\n", "disconnect")
    assert (hang.error.kind, hang.latency_ms) == ("abandoned", 1001)
    assert [(m.sender, m.kind, m.data) for m in talk.messages] == [
        ("client", "text", b'{"say":"hi"}'),
        ("server", "text", b'{"say":"hi"}'),
        ("client", "binary", b"\xff\x01"),
        ("server", "binary", b"\xff\x01\xff\x01"),
        ("server", "close", b"1001 bye"),
    ]
    assert {e.request.url for e in mcp} == {"mcp+stdio://server.py/"}
    assert [len(e.response.chunks) for e in mcp] == [1, 1, 2]


def test_the_cassette_still_gives_the_trace_that_was_stored_with_it():
    assert_is_the_run(*lookup.runs(str(V1 / "cassette.jsonl"), Settings()))


def test_the_stored_run_opens_with_its_sidecar():
    shutil.copytree(V1 / "runs", store.FOLDER)
    assert_is_the_run(*lookup.runs("last", Settings()))
    [about] = store.listing()
    assert (about["steps"], about["tokens"]) == (15, 300)
    assert store.label(RUN) == "record cassettes/shop.jsonl"


def test_every_setting_is_read_as_it_was_written():
    def stated(value):
        return attrs.asdict(
            value,
            filter=lambda field, item: (
                item is not None and not (item is False and field.default is False)
            ),
        )

    text = Path(shutil.copy(V1 / "settings.toml", "retape.toml")).read_text()
    read, written = json.loads(json.dumps(stated(config.load()))), tomllib.loads(text)
    assert read["network"].pop("client_certificates") == {}  # The sample predates this setting.
    assert {table: read[table] for table in written} == written


def test_the_collectors_database_opens():
    from retape.collector.connection import open_engine
    from retape.collector.database import Database

    engine = open_engine(shutil.copy(V1 / "collector.sqlite", "copy.sqlite"))
    database = Database(engine)
    [entry], _ = database.page(tool="get_order")
    assert (entry.run_id, entry.steps, entry.tokens) == (RUN, 15, 300)
    assert entry.started.isoformat() == "2026-12-25T14:05:23.539000+00:00"
    assert_is_the_run(database.run(RUN))
    engine.dispose()
