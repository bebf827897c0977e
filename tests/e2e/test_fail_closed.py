"""A secret, a damaged cache or an error of retape's own never gives a clean pass."""

import json
import sys

import pytest

from tests.support.project import RETAPE

LATE = "plain words that turn out to be a secret".replace(" ", "-")

AGENT = """
    import json, sys, urllib.request
    def call(path, body=None, **headers):
        data = body and json.dumps(body).encode()
        try:
            urllib.request.urlopen(urllib.request.Request(sys.argv[1] + path, data, headers)).read()
        except OSError:
            pass
    exec(sys.argv[2])
"""


@pytest.fixture
def agent(project, origin):
    origin.routes["*"] = lambda _: {"ok": True}
    return [*project.agent(AGENT), origin.url]


@pytest.mark.parametrize("flags", [["--loose"], []])
@pytest.mark.parametrize("padding", [0, 150])
def test_a_changed_value_that_a_later_call_shows_to_be_secret_is_hidden_everywhere(
    project, agent, flags, padding
):
    def script(note, token):
        return f"call('/a', {{'note': {note!r}}}); call('/b', Authorization='Bearer {token}')"

    project.record([*agent, script("hello", "first-token-0123456789")])
    # With the padding, the message of the miss cuts the value in two.
    project.write("changed.py", script(f"{'x' * padding} {LATE}", LATE))
    reports = [f"--report=r.{suffix}" for suffix in ("html", "md", "xml")]
    changed = [*agent, "exec(open('changed.py').read())"]
    result = project.replay(changed, *flags, *reports, status=1, env={"RETAPE_DEBUG": "1"})
    assert "$.note" in result.stderr
    assert LATE[:8] not in result.stderr
    assert project.files_holding(LATE[:8]) == []


@pytest.mark.parametrize("damage", [b"", b"-----BEGIN PRIVATE KEY-----\nMIGH"])
@pytest.mark.parametrize("files", ["host-*.pem", "bundle-*.pem", "retape-ca.pem", "*.pem"])
def test_a_damaged_certificate_cache_heals_and_the_unrecorded_call_fails_the_replay(
    project, agent, files, damage
):
    project.env["RETAPE_HOME"] = str(project.path / "home")
    project.record([*agent, "call('/a')"])
    project.replay([*agent, "call('/a')"])
    damaged = list(project.path.glob(f"home/ca/{files}"))
    assert damaged
    for file in damaged:
        file.write_bytes(damage)
    result = project.replay([*agent, "call('/a'); call('/new')"], status=1)
    assert [finding["pattern"] for finding in result.report["findings"]] == ["added"]
    if files == "*.pem":
        project.record([*agent, "call('/b')"])
        assert [step["status"] for step in project.steps()] == [200]


SABOTEUR = """
    import importlib, os, sys
    from retape.cli import main

    module, owner, method = os.environ["BROKEN"].split(":")
    def broken(*_, **__):
        raise ValueError("quotes " + os.environ["SERVICE_API_KEY"])
    setattr(getattr(importlib.import_module(module), owner), method, broken)
    main()
"""
KEY = "k3y-0f-the-agent-8842190573"


def sabotaged(project, broken, *arguments, status, **env):
    command = project.agent(SABOTEUR, "saboteur.py")
    env |= {"BROKEN": f"retape.{broken}", "SERVICE_API_KEY": KEY}
    result = project.run(*command, *arguments, env=env, status=status)
    assert KEY not in result.stderr
    return result


@pytest.mark.parametrize(
    "broken",
    [
        "replayer.net.authority:Authority:leaf",
        "replayer.net.routes:Routes:tunnel",
        "replayer.server.connection:ClientConnection:body",
    ],
)
def test_an_error_of_ours_on_a_connection_fails_a_replay_whose_agent_swallows_it(
    project, agent, broken
):
    project.record([*agent, "pass"])
    replay = "replay", "run", "--fail-on", "never", "--", *agent, "call('/new')"
    result = sabotaged(project, broken, *replay, status=1)
    assert "retape: error: a request got no answer: internal error: ValueError" in result.stderr
    assert "Traceback" not in result.stderr


def test_an_error_that_mitmproxy_would_only_log_fails_the_recording_and_keeps_the_cassette(
    project, agent
):
    project.record([*agent, "call('/a')"])
    before = project.cassette().read_bytes()
    broken = "proxy.mitm.upstream:Upstream:requestheaders"
    result = sabotaged(project, broken, "record", "run", "--", *agent, "call('/b')", status=2)
    assert "retape: error: a call may not have been recorded" in result.stderr
    assert project.cassette().read_bytes() == before


def test_an_error_of_ours_in_the_main_thread_has_a_traceback_only_on_request(project, agent):
    project.record([*agent, "pass"])
    arguments = "runner.replaying:Replay:review", "replay", "run", "--", *agent, "pass"
    quiet = sabotaged(project, *arguments, status=2)
    assert "internal error: ValueError" in quiet.stderr and "Traceback" not in quiet.stderr
    assert "Traceback" in sabotaged(project, *arguments, status=2, RETAPE_DEBUG="1").stderr


def test_debugging_adds_a_redacted_traceback_for_an_error_in_a_thread(project, agent):
    project.record([*agent, "pass"])
    replay = "replay", "run", "--", *agent, "call('/new')"
    broken = "replayer.net.routes:Routes:tunnel"
    result = sabotaged(project, broken, *replay, status=1, RETAPE_DEBUG="1")
    assert "ValueError: quotes __REDACTED_SERVICE_API_KEY__" in result.stderr


@pytest.mark.installed
def test_debugging_says_where_each_request_went_and_why(project, agent, origin):
    project.write("retape.toml", 'network.ignore = ["localhost/metrics"]')
    debug = {"RETAPE_DEBUG": "1"}
    script = "call('/a?key=1'); call('/b', {'n': 1, 'request_id': 'r-%s'}); call('/c', {'n': %s})"
    recorded = project.record([*agent, script % ("123456", 1)], env=debug)
    assert f"GET {origin.url}/a: live, recorded" in recorded.stderr
    changed = script % ("654321", 2) + "; call('/a?key=1'); call('/metrics')"
    lines = project.replay([*agent, changed], env=debug, status=1).stderr.splitlines()
    assert [line.partition(origin.url)[2] for line in lines if "retape: debug" in line] == [
        "/a: cassette, matches exchange 1 exactly",
        "/b: cassette, matches exchange 2 with noise at $.request_id",
        "/c: miss, the nearest is exchange 3, which differs at $.n",
        "/a: miss, already played",
        "/metrics: ignore, not compared",
    ]
    assert "debug" not in project.preloaded.replay([*agent, changed], status=1).stderr


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"])
def test_every_way_out_trusts_a_private_ca_that_one_variable_names(
    project, agent, origin, variable
):
    project.env[variable] = project.env.pop("SSL_CERT_FILE")
    project.record([*agent, "call('/a')"])
    assert "1 of 1 call compared" in project.retape("refresh", "run", "--check").stderr
    project.replay([*agent, "call('/a')"], "--live", "tools")
    project.write("retape.toml", 'network.passthrough = ["localhost/direct"]')
    project.replay([*agent, "call('/a'); call('/direct')"])
    assert [path for _, path, _ in origin.calls] == ["/a", "/a", "/a", "/direct"]


def test_a_block_that_changes_its_folder_stores_its_run_where_it_began(project, origin):
    origin.routes["*"] = lambda _: {"ok": True}
    (project.path / "elsewhere").mkdir()
    project.env["RETAPE_HOME"] = "home"
    source = f"""
        import os, urllib.request, retape
        for block in retape.record, retape.replay:
            with block("run"):
                os.chdir("elsewhere")
                urllib.request.urlopen("{origin.url}/a").read()
            os.chdir("..")
    """
    project.run(*project.agent(source))
    assert list((project.path / "elsewhere").iterdir()) == []
    runs = json.loads(project.run(RETAPE, "runs", "--json").stdout)
    assert [run["mode"] for run in runs] == ["replay", "record"]


def test_an_error_of_ours_fails_a_block_and_a_marked_test(project, origin):
    origin.routes["*"] = lambda _: {"ok": True}
    project.write(
        "test_it.py",
        f"""
        import contextlib, urllib.request, pytest, retape
        from retape.replayer.net.routes import Routes

        def call():
            with contextlib.suppress(OSError):
                urllib.request.urlopen("{origin.url}/a").read()

        @pytest.fixture(autouse=True)
        def broken(monkeypatch):
            monkeypatch.setattr(Routes, "request", None)

        def test_block():
            with pytest.raises(retape.RetapeError, match="internal error"), retape.record("a"):
                call()

        @pytest.mark.retape
        def test_marked():
            call()
        """,
    )
    result = project.run(sys.executable, "-m", "pytest", "--retape=record", "-rE", status=1)
    assert "2 passed" in result.stdout and "ERROR test_it.py::test_marked" in result.stdout
