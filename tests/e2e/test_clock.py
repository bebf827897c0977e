"""A replayed agent runs on the recorded clock, in the recorded time zone."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from tests.support.old_cassettes import record_at

THEN = datetime(2024, 12, 20, 3, tzinfo=UTC)  # A Friday, at noon in Tokyo.
TOKYO = {"TZ": "Asia/Tokyo"}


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
    record_at(project, agent, THEN, env=TOKYO)
    seen = project.replay(agent, "--strict").stdout.splitlines()[0]
    assert seen == "2024-12-20 12 JST|2024-12-20 12 Stamp|2024-12-20|2024-12-20 12|2024-12-20"
    assert "2024-12-20" not in project.replay(agent, "--clock", "now", status=None).stdout[:10]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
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
