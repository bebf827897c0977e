import shutil
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

from retape.collector import shipping
from retape.history import store
from retape.pages.folder import Folder
from retape.pages.local import Server
from tests.support.collector import Collector
from tests.support.stored_runs import keep, step

KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c"


def test_a_replay_in_a_fresh_clone_keeps_its_verdict_and_baseline_and_pushes_both(project, origin):
    origin.routes["*"] = lambda call: {"answer": 42}
    agent = project.agent(f"""
        import os, urllib.request
        urllib.request.urlopen("{origin.url}/answer?q=" + os.environ.get("Q", "old"))
    """)
    project.record(agent)
    shutil.rmtree(project.path / ".retape")
    project.replay(agent)
    keep(project.path, [step("another-agent", 1)])
    changed = {"Q": f"new-{KEY}", "OPENAI_API_KEY": KEY}
    report = project.replay(agent, env=changed, status=1).report

    with chdir(project.path):
        failed, other, passed = store.listing()
        findings = Folder().findings(failed["run_id"])
    baseline = failed["baseline"]
    assert [run["verdict"] for run in (failed, other, passed)] == ["fail", None, "pass"]
    assert ("old" in failed["cause"], passed["cause"], passed["baseline"]) == (True, "", baseline)
    assert [f["message"] for f in findings] == [f["message"] for f in report["findings"]]
    assert {s["run_id"] for f in findings for s in f["steps"]} == {baseline, failed["run_id"]}
    assert len(list(project.path.glob(".retape/runs/baselines/*.jsonl"))) == 1
    assert project.files_holding(KEY) == []
    rows = project.retape("runs").stdout.splitlines()[1:]
    assert [row[51:61].strip() for row in rows] == ["FAIL", "no verdict", "PASS"]
    comparing = f"comparing {baseline} -> {failed['run_id']}"
    assert comparing in project.retape("diff", status=1).stdout

    with Collector(project) as collector:
        there = "--collector", collector.url
        project.retape("push", "last", "run", *there)
        pushed = collector.http.get(f"/v1/runs/{failed['run_id']}").json()
        assert (pushed["verdict"], pushed["cause"]) == ("fail", failed["cause"])
        assert (pushed["baseline"], pushed["scenario"]) == (baseline, "run")
        assert comparing in project.retape("diff", *there, status=1).stdout

        project.replay(agent, "--update", env={"Q": "newer"})
        assert "it is now baseline-" in project.retape("push", "run", *there).stderr
    project.replay(agent, env={"Q": "newer"})
    with chdir(project.path):
        after, update = store.listing()[:2]
    assert (update["verdict"], update["baseline"]) == ("pass", baseline)
    assert after["baseline"] not in (None, baseline)


def test_a_collector_without_patch_gets_the_runs_and_causes_one_warning(tmp_path, monkeypatch):
    asked, warnings = [], []

    class Released(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            asked.append(self.command)
            self.send_response(405 if self.command == "PATCH" else 200)
            self.end_headers()
            self.wfile.write(b'{"stored": 1}')

        do_POST = do_PUT = do_PATCH = answer

    monkeypatch.chdir(tmp_path)
    keep(tmp_path, [step("a", 1)], [step("b", 1)], [step("c", 1)])
    verdict = store.verdicts.Verdict("pass", "", [], store.load("c"))
    with HTTPServer(("127.0.0.1", 0), Released) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        collector = shipping.connect(f"http://127.0.0.1:{server.server_port}", "")
        for run_id in "ab":
            store.save(store.load(run_id), "replay", tmp_path / "c.jsonl", verdict=verdict)
            shipping.send_stored(collector, run_id, warnings.append)
        server.shutdown()
    assert asked == ["POST", "PUT", "POST", "PUT", "PATCH", "POST", "PUT"]
    assert ["older collector" in warning for warning in warnings] == [True]


def test_a_running_ui_reads_the_settings_again_for_each_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keep(tmp_path, [step("a", 1, args={"n": "x"})], [step("b", 1, args={"n": "y"})])
    with Server(0) as server, httpx.Client(trust_env=False) as http:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}/diff?a=a&b=b"
        before = http.get(url)
        (tmp_path / "retape.toml").write_text('[[severity]]\nlevel = "fatal"\n')
        after = http.get(url)
        (tmp_path / "retape.toml").write_text("[")
        broken = http.get(url)
        server.shutdown()
    assert ("FAIL" in before.text, "FAIL" in after.text, after.status_code) == (False, True, 200)
    assert (broken.status_code, "not valid TOML" in broken.text) == (500, True)


def test_a_marked_test_that_fails_its_own_assertion_is_stored_as_a_failure(project, origin):
    origin.routes["*"] = lambda call: "ok"
    source = f"""
        import os, urllib.request, pytest

        @pytest.mark.retape
        def test_it():
            urllib.request.urlopen("{origin.url}/a").read()
            assert not os.environ.get("BROKEN")
    """
    project.write("test_it.py", source)
    project.pytest("-q", "--retape=record")
    project.pytest("-q", env={"BROKEN": "1"}, status=1)
    assert " FAIL " in project.run("retape", "runs").stdout.splitlines()[1]
