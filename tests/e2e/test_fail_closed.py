"""A secret, a damaged cache or an error of retape's own never gives a clean pass."""

import itertools
import json
import sys

import pytest

LATE = "plain words that turn out to be a secret".replace(" ", "-")

AGENT = 'call() { path=$1; shift; curl -so /dev/null "$0$path" "$@" || true; }; eval "$1"'


@pytest.fixture
def agent(origin):
    """A command that runs its next argument as a shell script, and swallows a call's failure."""
    origin.routes["*"] = lambda _: {"ok": True}
    return ["sh", "-c", AGENT, origin.url]


def post(path, **body):
    return f"call {path} --json '{json.dumps(body)}'"


def test_a_changed_value_that_a_later_call_shows_to_be_secret_is_hidden_everywhere(project, agent):
    def script(note, token):
        return f"{post('/a', note=note)}; call /b -H 'Authorization: Bearer {token}'"

    project.record([*agent, script("hello", "first-token-0123456789")])
    reports = [f"--report=r.{suffix}" for suffix in ("html", "md", "xml")]
    # With the padding, the message of the miss cuts the value in two.
    for flags, padding in itertools.product([["--loose"], []], [0, 150]):
        project.write("changed.sh", script(f"{'x' * padding} {LATE}", LATE))
        changed = [*agent, ". ./changed.sh"]
        result = project.replay(changed, *flags, *reports, status=1, env={"RETAPE_DEBUG": "1"})
        assert "$.note" in result.stderr
        assert LATE[:8] not in result.stderr
        assert project.files_holding(LATE[:8]) == ["changed.sh"]


def test_a_damaged_certificate_cache_heals_and_the_unrecorded_call_fails_the_replay(project, agent):
    project.env["RETAPE_HOME"] = str(project.path / "home")
    project.record([*agent, "call /a"])
    project.replay([*agent, "call /a"])
    patterns = "host-*.pem", "bundle-*.pem", "retape-ca.pem", "*.pem"
    for files, damage in itertools.product(patterns, [b"", b"-----BEGIN PRIVATE KEY-----\nMIGH"]):
        damaged = list(project.path.glob(f"home/ca/{files}"))
        assert damaged
        for file in damaged:
            file.write_bytes(damage)
        findings = project.replay([*agent, "call /a; call /new"], status=1).report["findings"]
        assert [finding["pattern"] for finding in findings] == ["added"], (files, damage)
    project.record([*agent, "call /b"])
    assert [step["status"] for step in project.steps()] == [200]


SABOTEUR = """
    import importlib, os

    module, owner, method = os.environ["BROKEN"].split(":")
    def broken(*_, **__):
        raise ValueError("quotes " + os.environ["SERVICE_API_KEY"])
    setattr(getattr(importlib.import_module(module), owner), method, broken)
"""
KEY = "k3y-0f-the-agent-8842190573"


def sabotaged(project, broken, *arguments, status, **env):
    env |= {"BROKEN": f"retape.{broken}", "SERVICE_API_KEY": KEY}
    result = project.retape(*arguments, setup=SABOTEUR, env=env, status=status)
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
    project.record([*agent, "true"])
    replay = "replay", "run", "--fail-on", "never", "--", *agent, "call /new"
    result = sabotaged(project, broken, *replay, status=1)
    assert "retape: error: a request got no answer: internal error: ValueError" in result.stderr
    assert "Traceback" not in result.stderr


def test_an_error_that_mitmproxy_would_only_log_fails_the_recording_and_keeps_the_cassette(
    project, agent
):
    project.record([*agent, "call /a"])
    before = project.cassette().read_bytes()
    broken = "proxy.mitm.upstream:Upstream:requestheaders"
    result = sabotaged(project, broken, "record", "run", "--", *agent, "call /b", status=2)
    assert "retape: error: a call may not have been recorded" in result.stderr
    assert project.cassette().read_bytes() == before


def test_an_error_of_ours_in_the_main_thread_has_a_traceback_only_on_request(project, agent):
    project.record([*agent, "true"])
    arguments = "runner.replaying:Replay:review", "replay", "run", "--", *agent, "true"
    quiet = sabotaged(project, *arguments, status=2)
    assert "internal error: ValueError" in quiet.stderr and "Traceback" not in quiet.stderr
    assert "Traceback" in sabotaged(project, *arguments, status=2, RETAPE_DEBUG="1").stderr


def test_debugging_adds_a_redacted_traceback_for_an_error_in_a_thread(project, agent):
    project.record([*agent, "true"])
    replay = "replay", "run", "--", *agent, "call /new"
    broken = "replayer.net.routes:Routes:tunnel"
    result = sabotaged(project, broken, *replay, status=1, RETAPE_DEBUG="1")
    assert "ValueError: quotes __REDACTED_SERVICE_API_KEY__" in result.stderr


@pytest.mark.installed
def test_debugging_says_where_each_request_went_and_why(project, agent, origin):
    project.write("retape.toml", 'network.ignore = ["localhost/metrics"]')
    debug = {"RETAPE_DEBUG": "1"}

    def script(request_id, n):
        return f"call '/a?key=1'; {post('/b', n=1, request_id=request_id)}; {post('/c', n=n)}"

    recorded = project.record([*agent, script("r-123456", 1)], env=debug)
    assert f"GET {origin.url}/a: live, recorded" in recorded.stderr
    changed = script("r-654321", 2) + "; call '/a?key=1'; call /metrics"
    lines = project.replay([*agent, changed], env=debug, status=1).stderr.splitlines()
    assert [line.partition(origin.url)[2] for line in lines if "retape: debug" in line] == [
        "/a: cassette, matches exchange 1 exactly",
        "/b: cassette, matches exchange 2 with noise at $.request_id",
        "/c: miss, the nearest is exchange 3, which differs at $.n",
        "/a: miss, already played",
        "/metrics: ignore, not compared",
    ]
    assert "debug" not in project.preloaded.replay([*agent, changed], status=1).stderr


@pytest.mark.parametrize("variable", ["NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"])
def test_a_recording_trusts_a_private_ca_that_another_clients_variable_names(
    project, agent, variable
):
    project.env[variable] = project.env.pop("SSL_CERT_FILE")
    project.record([*agent, "call /a"])
    assert [step["status"] for step in project.steps()] == [200]


def test_every_way_out_trusts_a_private_ca_that_one_variable_names(project, agent, origin):
    project.env["REQUESTS_CA_BUNDLE"] = project.env.pop("SSL_CERT_FILE")
    project.record([*agent, "call /a"])
    assert "1 of 1 call compared" in project.retape("refresh", "run", "--check").stderr
    project.replay([*agent, "call /a"], "--live", "tools")
    project.write("retape.toml", 'network.passthrough = ["localhost/direct"]')
    project.replay([*agent, "call /a; call /direct"])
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
    runs = json.loads(project.retape("runs", "--json").stdout)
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
