"""A replayed agent runs on the recorded clock, in the recorded time zone."""

import json
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

from tests.support.old_cassettes import move_times, record_at
from tests.support.programs import needs_node

THEN = datetime(2024, 12, 20, 3, tzinfo=UTC)  # A Friday, at noon in Tokyo.
TOKYO = {"TZ": "Asia/Tokyo"}


@pytest.mark.installed
def test_a_python_agent_and_its_child_read_the_recorded_clock_and_zone(project, origin):
    origin.routes["*"] = lambda call: {}
    agent = project.agent(f"""
        import logging, subprocess, sys, time, urllib.request, uuid
        from datetime import date, datetime

        class Stamp(datetime):
            pass

        child = [sys.executable, "-c", "import time; print(time.strftime('%F %H %Z'), end='')"]
        record = logging.makeLogRecord({{}})
        seen = [
            subprocess.check_output(child, text=True),
            f"{{Stamp.now():%F %H}} {{type(Stamp.now()).__name__}}",
            str(date.today()),
            logging.Formatter().formatTime(record, "%F %H"),
            time.strftime("%F", time.gmtime(uuid.uuid1().time / 1e7 - 12219292800)),
        ]
        urllib.request.urlopen("{origin.url}", repr(seen).encode())
        print(*seen, sep="|")
    """)
    record_at(project.preloaded, agent, THEN, env=TOKYO)
    seen = project.replay(agent, "--strict").stdout.splitlines()[0]
    assert seen == "2024-12-20 12 JST|2024-12-20 12 Stamp|2024-12-20|2024-12-20 12|2024-12-20"
    now = project.preloaded.replay(agent, "--clock", "now", status=None)
    assert "2024-12-20" not in now.stdout[:10]


@needs_node
def test_a_node_agent_and_its_worker_read_the_recorded_clock_and_zone(project, origin):
    origin.routes["*"] = lambda call: {}
    source = """
        const { Worker } = require("node:worker_threads");
        class Stamp extends Date {}
        const format = new Intl.DateTimeFormat("sv");
        const code = "require('node:worker_threads').parentPort.postMessage(Date.now())";
        require("node:fs").writeFileSync("worker.cjs", code);
        new Worker("./worker.cjs").on("message", async (inWorker) => {
          const moments = [Date.now(), Date(), performance.timeOrigin, inWorker, new Stamp()];
          const body = JSON.stringify([
            ...moments.map((moment) => new Date(moment).toLocaleString("sv").slice(0, 13)),
            format.format(),
            format.formatToParts()[0].value,
            new Date(0).getTime(),
            new Stamp() instanceof Stamp && new Stamp() instanceof Date,
            require("node:fs").statSync(".").mtime instanceof Date,
            new Date().constructor === Date,
          ]);
          await fetch(process.argv[2], { method: "POST", body });
          console.log(body);
        });
    """
    agent = ["node", project.write("agent.cjs", source).name, origin.url]
    record_at(project, agent, THEN, env=TOKYO)
    seen = json.loads(project.replay(agent, "--strict").stdout.splitlines()[0])
    assert seen == [*["2024-12-20 12"] * 5, "2024-12-20", "2024", 0, True, True, True]


def test_a_child_on_the_real_clock_passes_and_an_agent_that_adds_a_day_does_not(project, origin):
    origin.routes["*"] = lambda call: {}
    agent = project.agent(f"""
        import datetime, os, subprocess, urllib.request

        day = datetime.date.today() + datetime.timedelta(int(os.environ.get("DAYS", 0)))
        if "CHILD" in os.environ:
            day = subprocess.check_output(["date", "+%F"], text=True).strip()
        urllib.request.urlopen("{origin.url}", f"Today is {{day}}.".encode())
    """)
    record_at(project, agent, datetime.now(UTC) - timedelta(days=1))
    project.replay(agent, env={"CHILD": "1"})
    project.replay(agent, env={"DAYS": "1"}, status=1)


def test_a_token_that_has_expired_since_causes_no_second_login(project, origin):
    expiry = {"access_token": "made-up-token-1234", "expires_on": THEN.timestamp() + 3600}
    origin.routes |= {"/login": lambda call: expiry, "*": lambda call: {}}
    agent = project.agent(f"""
        import json, os, time, urllib.request
        from datetime import datetime, timedelta

        token = None
        for _ in range(2):
            if token is None or token["expires_on"] < time.time():
                token = json.load(urllib.request.urlopen("{origin.url}/login", b""))
            now = datetime.now()
            due = now + timedelta(int(os.environ.get("DAYS", 1)))
            text = f"{{now - timedelta(1):%F}}, {{due:%F}}, week {{now:%W (%A)}}, {{now}}"
            urllib.request.urlopen("{origin.url}/ask", f"{{text}}, {{now:%Y年%m月%d日}}".encode())
    """)
    record_at(project, agent, THEN)
    project.replay(agent)
    project.retape("diff", "run", "last", "--fail-on", "suspicious")
    project.replay(agent, env={"DAYS": "2"}, status=1)
    project.replay(agent, "--clock", "now", status=1)
    move_times(project.cassette(), timedelta(0), refreshed_at="2025-06-01T00:00:00Z")
    project.replay(agent)


def test_retape_inside_a_replay_and_waits_and_locks_keep_real_time(project, origin):
    origin.routes["*"] = lambda call: {}
    agent = project.agent(f"""
        import asyncio, multiprocessing, queue, subprocess, sys, threading, time, urllib.request

        assert not threading.Event().wait(0.01)
        lock = multiprocessing.Lock()
        assert lock.acquire() and not lock.acquire(timeout=0.01)
        asyncio.run(asyncio.wait_for(asyncio.sleep(0.01), 30))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(time.gmtime(pool.apply_async(time.time).get(30)).tm_year)
        if sys.argv[1:]:
            subprocess.run(["retape", "record", "inner", "--", "true"])
        urllib.request.urlopen("{origin.url}")
    """)
    record_at(project, agent, THEN)
    began = datetime.now(UTC) - timedelta(seconds=1)
    assert project.replay([*agent, "nested"]).stdout == "2024\n"
    header = json.loads(project.cassette("inner").read_text().splitlines()[0])
    assert datetime.fromisoformat(header["recorded_at"]) > began


def test_a_block_and_a_marked_test_have_the_recorded_clock_zone_and_seed(project, origin):
    origin.routes["*"] = lambda call: {}
    source = f"""
        import os, random, urllib.request
        from datetime import datetime
        from time import gmtime, localtime

        import pytest, retape

        def agent():
            urllib.request.urlopen("{origin.url}", str(random.random()).encode())
            return datetime.now().year, gmtime().tm_year, localtime().tm_zone

        @pytest.mark.retape("run")
        def test_marked():
            assert agent() == (2024, 2024, "JST") or "RECORDS" in os.environ

        @pytest.mark.retape("run", clock="now")
        def test_marked_for_the_real_clock():
            assert agent()[0] > 2024

        def test_block():
            with retape.replay("run") as session:
                assert agent() == (2024, 2024, "JST")
            assert datetime.now().year > 2024 and localtime().tm_zone == "UTC"
            assert session.trace.steps[0].ts > "2025"
            with pytest.raises(retape.ReplayError), retape.replay("run", random="fresh"):
                with pytest.raises(OSError):
                    agent()
            with pytest.raises(retape.RetapeError, match='Use "recorded" or "now"'):
                retape.replay("run", clock="then").__enter__()
    """
    project.write("test_it.py", source)
    project.env["TZ"] = "UTC"
    project.pytest("test_it.py::test_marked", "--retape=record", env={"RECORDS": "1"})
    move_times(project.cassette(), THEN - datetime.now(UTC), time_zone="Asia/Tokyo")
    project.pytest("--junitxml=out.xml")
    suite = ElementTree.parse(project.path / "out.xml").find("testsuite")
    assert suite.get("timestamp") > "2025"
    # A duration that mixed the two clocks would be negative, or longer than a year.
    assert all(0 <= float(case.get("time")) < 86400 for case in [suite, *suite])
    project.write("retape.toml", '[replay]\nclock = "now"\n')
    assert "1 failed" in project.pytest("test_it.py::test_marked", status=1).stdout
