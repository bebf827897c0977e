"""`[scenarios]` and `retape test`."""

import json
import os
import pty
import signal
import time
from xml.etree import ElementTree

import pytest

from tests.support import models
from tests.support.programs import is_running

KEY = "sk-proj-4fT9xQ2mLw8ZpR7vKc3NbY6d"
AGENT = """
    import json, os, sys, urllib.request

    def post(path, body):
        headers = {"Content-Type": "application/json"}
        url = os.environ["URL"] + path
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        return json.load(urllib.request.urlopen(request))

    name = sys.argv[1]
    print(f"{name} in {os.path.basename(os.getcwd())} read {sys.stdin.read()!r}", flush=True)
    print(os.environ["OPENAI_API_KEY"], "\\x1b]0;title\\x07\\x07", file=sys.stderr)
    prompt = f"You help {name}. Be short and kind with {name}, and answer in the words of the shop."
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": name}]
    post("/v1/chat/completions", {"model": "m", "messages": messages})
    post("/refunds", {"amount": int(os.environ.get("AMOUNT", 5))})
"""
SETTINGS = """
    [scenarios]
    refund = "python agent.py 'order 17'"
    return = ["python", "agent.py", "parcel"]
    triage = { command = "python ../agent.py bug", cwd = "bots", env = { AMOUNT = "7" } }
"""


@pytest.fixture
def suite(project, origin):
    origin.routes |= models.routes(models.turns("Done.")) | {"/refunds": lambda call: {"ok": 1}}
    project.env |= {"URL": origin.url, "OPENAI_API_KEY": KEY}
    project.write("agent.py", AGENT)
    project.write("retape.toml", SETTINGS)
    project.write("bots/notes.txt", "")
    return project


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def in_bots(project, *arguments, **options):
    return project.at(project.path / "bots").retape(*arguments, **options)


@pytest.mark.installed
def test_a_suite_is_recorded_replayed_and_summed_up_by_cause(suite, origin):
    installed, suite = suite, suite.preloaded
    missing = suite.retape("test", "re*", status=1).stdout
    assert "retape test 're*' --record-missing\n    refund, return\n" in missing
    in_bots(suite, "record", "triage", "--trace", "trace.jsonl")
    assert (suite.path / "bots/trace.jsonl").exists()
    recorded = suite.retape("test", "--record-missing", "-j", "3")
    assert recorded.stdout == "PASS   3 scenarios · 1 passed · 2 recorded\n"
    assert recorded.stderr == ""
    assert len(origin.calls) == 6
    for name in ("refund", "return"):
        outcome = json.loads(suite.cassette(name).read_text().splitlines()[-1])["outcome"]
        assert not outcome.get("workspace", {}).get("files")

    shown = in_bots(suite, "test", "triage", "-v", "--scratch", input="typed").stdout
    assert "  | bug in bots read ''\n  | __REDACTED" in shown
    assert "\x07" not in shown
    assert KEY not in shown
    assert "bug in bots" in in_bots(suite, "replay", "triage", "--report", "r.json").stdout
    assert (suite.path / "bots/r.json").exists()
    assert not (suite.path / "bots/.retape").exists()

    edit(suite.path / "agent.py", "short and kind", "brief and warm")
    edit(suite.path / "retape.toml", '"7"', '"700"')
    reports = [f"--report=r.{suffix}" for suffix in ("json", "md", "xml", "html")]
    failed = installed.retape("test", *reports, status=1).stdout
    assert failed.count("brief and warm") == 1
    assert "    refund, return\n    with other changes too, shown below: triage\n" in failed
    assert "7 -> 700" in failed
    assert "retape test --accept" in failed
    assert len(origin.calls) == 6
    report = json.loads((suite.path / "r.json").read_text())
    assert (report["verdict"], report["summary"]) == ("fail", {"failed": 3})
    assert len(ElementTree.parse(suite.path / "r.xml").findall(".//testcase/failure")) == 3
    assert all("700" in (suite.path / name).read_text() for name in ("r.md", "r.html"))

    accepted = suite.retape("test", "--accept", "refund", "triage", status=1).stdout
    assert accepted.endswith("2 scenarios · 1 accepted · 1 failed\n")
    passing = suite.cassette("refund").read_bytes()
    origin.routes |= models.routes(models.turns("All done."))
    updated = suite.retape("test", "--update", "re*").stdout
    assert 'return answers differently\n    answer:\n    - "Done."\n    + "All done."' in updated
    assert "sent 1 model call and 0 tool calls · spent 150 tokens" in updated
    assert [path for _, path, _ in origin.calls[6:]] == ["/v1/chat/completions"]
    assert suite.cassette("refund").read_bytes() == passing


def test_a_broken_scenario_stops_no_other_and_progress_needs_a_terminal(suite):
    suite.retape("record", "refund")
    for name in ("old", "gone", "test_shop/test_a", "marked", "triage"):
        suite.write(f"cassettes/{name}.jsonl", suite.cassette("refund").read_text())
    suite.write("test_shop.py", "@pytest.mark.retape('marked')")
    suite.write("cassettes/return.jsonl", "<<<<<<< HEAD\n")
    edit(suite.path / "retape.toml", '"bots"', '"nowhere"')
    edit(suite.path / "retape.toml", "[scenarios]", '[scenarios]\ngone = "no-such-program"')
    ours, theirs = pty.openpty()
    with suite.start("test", stderr=theirs) as running:
        text = running.communicate()[0]
    assert b"4 of 4 done, 3 failed" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert running.returncode == 2
    assert "1 cassette with no scenario\n    cassettes/old.jsonl\n" in text
    assert "cassettes/return.jsonl, line 1" in text
    assert "command not found: no-such-program" in text
    assert "nowhere, is not a folder" in text
    assert text.endswith("FAIL   4 scenarios · 1 passed · 3 could not run\n")


def test_an_interrupt_ends_every_process_and_replaces_no_cassette(suite):
    suite.retape("record", "refund")
    before = suite.cassette("refund").read_bytes()
    stubborn = """
    import signal, subprocess, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "100"], start_new_session=True)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    open("pids.new", "w").write(f"{os.getpid()} {child.pid}")
    os.rename("pids.new", "pids")
    time.sleep(100)
    """
    suite.write("agent.py", AGENT + stubborn)
    with suite.fork("test", "--record", "-j", "1") as running:
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and not (suite.path / "pids").exists():
            time.sleep(0.02)
        running.send_signal(signal.SIGINT)
        text = running.communicate()[0]
    assert running.returncode == 130
    assert text.endswith("FAIL   3 scenarios · 3 interrupted\n")
    assert not any(map(is_running, (suite.path / "pids").read_text().split()))
    assert suite.cassette("refund").read_bytes() == before
    assert not suite.cassette("return").exists()
