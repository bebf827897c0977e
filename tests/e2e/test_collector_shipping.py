import gzip
import json
import signal
import socket
import sys
import time

import httpx
import pytest

from retape.collector import shipping
from retape.collector.contract import BODY_BYTES, RefusedError
from tests.cassettes.traces.test_rereading import chat, unread
from tests.support.collector import TOKEN, Collector, jsonl, step
from tests.support.programs import free_port
from tests.support.runs import traced

KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c"


@pytest.fixture
def agent(project, origin):
    origin.routes["*"] = lambda call: {"answer": 42}
    return project.agent(f"""
        import os, sys, urllib.request
        urllib.request.urlopen("{origin.url}/answer")
        sys.exit(int(os.environ.get("STATUS", 0)))
    """)


@pytest.fixture
def collector(project):
    with Collector(project) as collector:
        collector.http.get("/healthz")
        yield collector


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.installed
def test_record_and_replay_ship_their_runs_and_diff_compares_them_there(project, agent):
    project.env["RETAPE_COLLECTOR_TOKEN"] = TOKEN
    installed, project = project, project.preloaded
    with Collector(installed) as collector:
        collector.http.auth = ("", TOKEN)
        there = "--collector", collector.url
        assert "no runs" in project.retape("diff", *there, status=2).stderr
        project.record(agent, *there)
        installed.replay(agent, *there, env={"STATUS": "3"}, status=1)
        project.retape("push")  # A busy machine may have missed the deadline.

        new, old = collector.http.get("/v1/runs").json()["runs"]
        assert (old["label"], new["exit_code"]) == ("record cassettes/run.jsonl", 3)
        local = project.retape("diff", "--json", status=1).stdout
        assert "outcome" in local
        assert installed.retape("diff", "--json", *there, status=1).stdout == local
        assert collector.http.get("/v1/diff").json() == json.loads(local)
        project.retape("diff", new["run_id"], "last", *there)
        assert "no run absent" in project.retape("diff", "absent", "last", *there, status=2).stderr

        said = installed.retape("push", "run", "last", "--all", *there).stderr
        assert said == "pushed 4 runs, 0 new steps\n"
        wrong = project.retape("push", "--all", *there, "--token", "x" * 16, status=2).stderr
        assert wrong.count("RETAPE_COLLECTOR_TOKEN") == 1
    assert project.files_holding(TOKEN) == []


def test_a_dead_or_silent_collector_fails_no_run_and_push_sends_the_rest(project, agent):
    port = free_port()
    there = "--collector", f"http://127.0.0.1:{port}"
    assert "`retape push`" in project.record(agent, *there).stderr
    with socket.create_server(("127.0.0.1", port)):
        assert "did not wait" in project.replay(agent, *there).stderr
    assert "2 not sent" in project.retape("push", status=2).stderr

    with Collector(project, port=port) as collector:
        assert project.retape("push").stderr == "pushed 2 runs, 2 new steps\n"
        assert len(collector.ids()) == 2
        assert "Nothing is waiting" in project.retape("push").stderr


def test_serve_ships_each_run_as_it_ends(project, collector, plain_origin):
    plain_origin.routes["*"] = lambda call: {"answer": 42}

    def serve(start, *flags):
        port = free_port()
        process = start("serve", *flags, "--port", port, "--collector", collector.url)
        assert "Ctrl-C" in process.stderr.readline()
        httpx.get(f"http://127.0.0.1:{port}/{plain_origin.url}/a", trust_env=False)
        return process

    with serve(project.fork, "run", "--record", "--roll", 0.2) as process:
        try:
            eventually(collector.ids)
        finally:
            process.send_signal(signal.SIGTERM)
            process.communicate()
    [cassette] = project.path.glob("cassettes/run/*.jsonl")
    with serve(project.start, cassette) as process:
        process.terminate()
        process.communicate()
    assert process.returncode == 0
    project.retape("push")  # A busy machine may have missed the deadline.
    runs = collector.http.get("/v1/runs").json()["runs"]
    assert [(run["steps"], run["replayed"]) for run in runs] == [(1, True), (1, False)]


def test_push_splits_a_long_run_and_goes_on_past_one_that_is_refused(project, collector):
    collector.post(step("taken", tool="other"))
    long = [step("long", n, args="." * 100_000) for n in range(BODY_BYTES // 100_000 + 1)]
    project.write("t.jsonl", jsonl(step("taken"), *long))
    proxy = {"HTTP_PROXY": f"http://127.0.0.1:{free_port()}"}

    said = project.retape("push", "t.jsonl", "--collector", collector.url, env=proxy, status=2)

    assert "run taken was not sent" in said.stderr and "409" in said.stderr
    assert collector.http.get("/v1/runs/long").json()["steps"] == len(long)


def test_push_redacts_a_file_before_it_leaves_and_needs_no_extra(project, plain_origin):
    plain_origin.routes["*"] = lambda call: {"stored": 1}
    project.write("t.jsonl", jsonl(step("r", args=[KEY, "ours-1a2b3c4d5e6f", "kept"])))
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["alembic", "fastapi", "sqlalchemy", "starlette"]))
        from retape.cli import main
        main()
    """
    push = "push", "t.jsonl", "--collector", plain_origin.url
    project.run(sys.executable, "-c", script, *push, env={"SHOP_TOKEN": "ours-1a2b3c4d5e6f"})
    [(_, _, body)] = plain_origin.calls
    sent = json.loads(gzip.decompress(body))["args"]
    assert sent == ["__REDACTED_API_KEY__", "__REDACTED_SHOP_TOKEN__", "kept"]


@pytest.mark.parametrize("url", ["127.0.0.1:1", "http://me:hunter2@127.0.0.1:1", "http://[", ""])
def test_a_bad_collector_url_is_refused_before_the_agent_runs(project, url):
    said = project.record(["touch", "ran"], "--collector", url, status=2).stderr
    assert "--collector should be a URL" in said and "hunter2" not in said
    assert not (project.path / "ran").exists()


def test_a_run_that_an_earlier_release_pushed_is_accepted_again_and_stays_whole(collector):
    client, old = shipping.connect(collector.url, ""), unread(chat(2))
    assert client.send(old, "") == 3
    assert client.send(traced(chat(2)), "") == 0
    with pytest.raises(RefusedError, match="409"):
        client.send(traced(chat(2, last="No.")), "")
    assert client.run(old.id).steps == old.steps
