import gzip

import attrs
import httpx
import pytest
import requests
import vcr
from vcr.errors import CannotOverwriteExistingCassetteException as Miss

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import reader
from retape.cassettes.model import Exchange, Failure
from retape.persister import Persister
from tests.support.builders import exchanges, request, response, written

KEY, ROTATED, TOKEN = "k7Qm2xV9pL4zR8tW1nB6", "z1Xc5vB8nM3aS6dF9gH2", "t5Rw8yU2iO6pA9sD3fG7"


@pytest.fixture(autouse=True)
def direct(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)


def recorder(**options):
    made = vcr.VCR(**options)
    Persister.install(made)
    return made


@pytest.mark.parametrize("client", [requests, httpx])
@pytest.mark.parametrize(
    "match_on", [["method", "path", "query", "body"], ["uri", "raw_body", "headers"]]
)
def test_a_redacted_recording_replays_with_another_key(project, plain_origin, client, match_on):
    packed = gzip.compress(b"plain")
    plain_origin.routes["/login"] = lambda call: {"access_token": TOKEN}
    plain_origin.routes["/find"] = lambda call: call.reply(
        packed, 200, {"Content-Encoding": "gzip"}
    )

    def suite(key, page=1, word="é"):
        form = {"user": "ada", "password": key}
        token = client.post(f"{plain_origin.url}/login", data=form).json()["access_token"]
        return client.post(
            f"{plain_origin.url}/find?api_key={key}&page={page}",
            json={"q": word, "n": 1.0, "note": f"use {key} here"},
            headers={"Authorization": f"Bearer {token}"},
        ).text

    tapes = recorder(match_on=match_on)
    with tapes.use_cassette("tapes/one.yaml"):
        assert suite(KEY) == "plain"
    assert [file.name for file in (project.path / "tapes").iterdir()] == ["one.jsonl"]
    assert project.files_holding(KEY) == project.files_holding(TOKEN) == []
    for key in (KEY, ROTATED):
        with tapes.use_cassette("tapes/one.yaml"):
            assert suite(key) == "plain"
    for change in ({"page": 2}, {"word": "e"}):
        with tapes.use_cassette("tapes/one.yaml"), pytest.raises(Miss):
            suite(KEY, **change)
    assert len(plain_origin.calls) == 2


def test_a_yaml_file_is_read_until_something_is_added(project, plain_origin):
    plain_origin.routes["*"] = lambda call: call.path
    with vcr.use_cassette("old.yaml"):
        requests.get(f"{plain_origin.url}/a")
    tapes = vcr.VCR(record_mode="new_episodes")
    tapes.register_persister(Persister)
    for _ in range(2):
        with tapes.use_cassette("old.yaml"):
            assert [requests.get(plain_origin.url + p).json() for p in ("/a", "/b")] == ["/a", "/b"]
    assert len(plain_origin.calls) == len(reader.read(project.path / "old.jsonl").exchanges) == 2


def test_adding_to_a_cassette_keeps_what_vcrpy_cannot_hold(project, plain_origin):
    (timed,) = exchanges([(request({"a": 1}), response({"b": 2}))])
    failed = Exchange(request(), error=Failure("disconnect"), order=2)
    before = written(project.cassette(), [attrs.evolve(timed, latency_ms=70), failed])
    with recorder(record_mode="new_episodes").use_cassette(project.cassette()):
        requests.post(plain_origin.url, data=iter([b"a", b"b"]))
    *kept, added = reader.read(project.cassette()).exchanges
    assert (tuple(kept), added.request.body) == (before.exchanges, b"ab")


def test_a_damaged_cassette_is_not_recorded_over(project):
    project.write("cut.jsonl", '{"format": "retape-cassette", "ver')
    with pytest.raises(RetapeError, match="cut off"), recorder().use_cassette("cut.yaml"):
        pass


def test_pytest_recording_records_replays_and_rewrites(project, plain_origin):
    plain_origin.routes["*"] = lambda call: len(plain_origin.calls)
    project.write(
        "conftest.py",
        """
        import sys

        sys.dont_write_bytecode = True  # The test's bytecode would hold the key.
        # vcrpy imports every HTTP client that it can find, which takes seconds.
        clients = "aiohttp botocore httpcore httplib2 httpx httpx2 requests tornado urllib3"
        sys.modules.update(dict.fromkeys(clients.split()))

        from retape.persister import Persister

        def pytest_recording_configure(config, vcr):
            Persister.install(vcr, config)
        """,
    )
    project.write(
        "test_shop.py",
        f"""
        import os, pytest, urllib.request

        @pytest.mark.vcr
        def test_count():
            answer = urllib.request.urlopen("{plain_origin.url}/?api_key={KEY}")
            assert answer.read().decode() == os.environ["WANT"]
        """,
    )
    for mode, wanted in (("once", "1"), ("none", "1"), ("rewrite", "2")):
        env = {"WANT": wanted, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        project.pytest("-p", "pytest_recording.plugin", f"--record-mode={mode}", env=env)
    (exchange,) = reader.read(project.cassette("test_shop/test_count")).exchanges
    assert exchange.response.body == b"2" and project.files_holding(KEY) == []
