import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.models import routes, turns

AGENT = """
    import datetime, json, os, sys, tempfile, time, urllib.request, uuid

    def ask(messages):
        body = json.dumps({"model": "m", "messages": messages}).encode()
        request = urllib.request.Request(sys.argv[1] + "/v1/chat/completions", body)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

    def make():
        start, path = time.perf_counter(), tempfile.mkdtemp()
        made.append(path)
        took = time.perf_counter() - start
        return f"Made {path} as {uuid.uuid4()} in {took:.9f}s, {os.environ.get('FILES', 3)} files"

    made, tools = [], {"make": make, "remove": lambda path: os.rmdir(path) or "removed"}
    messages = [{"role": "user", "content": f"Today is {datetime.datetime.now(datetime.UTC):%F}."}]
    while calls := (message := ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print(message["content"])
"""


def test_one_learn_covers_what_a_tool_inside_the_agent_makes_up(project, origin):
    def model(call):
        path = re.search(r"Made (\S+)", call.body.decode())
        script = turns([("make", {})], [("remove", {"path": path and path[1]})], "done")
        return routes(script)["/v1/chat/completions"](call)

    origin.routes["*"] = model
    agent, env = [*project.agent(AGENT), origin.url], {"TMPDIR": str(project.path / "tmp")}
    (project.path / "tmp").mkdir()
    project.env |= env
    before = "# Ours.\n[tool.retape.thresholds]\nfanout = 9  # Wide.\n\n[tool.other]\na = 1\n"
    settings = project.write("pyproject.toml", before)
    project.record(agent)
    # As if it had been recorded last week.
    today = datetime.now(UTC)
    text = project.cassette().read_text()
    project.cassette().write_text(text.replace(f"{today:%F}", f"{today - timedelta(days=7):%F}"))

    failed = project.replay(agent, status=1)
    assert "retape learn" in failed.stderr
    assert [failed.report["findings"][0][key] for key in ("pattern", "tool")] == ["drift", "make"]
    learned = project.retape("learn", "run", "--", *agent)
    assert "learned 1 rule" in learned.stderr and "pattern = " in learned.stderr
    assert learned.stderr.startswith("retape: rerun 1,") and "rerun 3," in learned.stderr
    assert set(before.splitlines()) < set(settings.read_text().splitlines())

    passed = project.replay(agent)
    assert passed.stdout == "done\n"
    assert {finding["pattern"] for finding in passed.report["findings"]} == {"noise"}
    project.retape("diff", "run", "last", "--fail-on", "suspicious")
    project.replay(agent, env={"FILES": "4"}, status=1)
    project.replay(agent, "--strict", "--clock", "now", status=1)


EDITOR = """
    import json, os, pathlib, py_compile, secrets, sys, urllib.request

    source = pathlib.Path("calc.py")
    text = f"Editor {os.getpid()} opened buffer {secrets.token_hex(8)}: {source.read_text()}"
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    urllib.request.urlopen(sys.argv[1] + "/v1/chat/completions", json.dumps(body).encode())
    source.write_text(source.read_text().replace("-", "+"))
    py_compile.compile("calc.py")
"""


@pytest.mark.installed
def test_learn_with_scratch_sees_through_the_recordings_edits(project, origin):
    origin.routes |= routes(turns("done"))
    project.write("calc.py", "a - b")
    before = "# Ours.\n[thresholds]\nfanout = 9  # Wide.\n"
    project.write("retape.toml", before)
    agent = [*project.agent(EDITOR), origin.url]
    for arguments in (["init", "-q"], ["add", "calc.py"], ["commit", "-qm", "Start"]):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.test"]
        subprocess.run(["git", *identity, *arguments], cwd=project.path, check=True)
    project.preloaded.record(agent)

    learned = project.retape("learn", "run", "--scratch", "--", *agent)
    assert "learned 2 rules" in learned.stderr and "warning" not in learned.stderr
    assert (project.path / "calc.py").read_text() == "a + b"
    rules = (project.path / "retape.toml").read_text()
    assert set(before.splitlines()) < set(rules.splitlines())

    unaided = project.preloaded.retape("learn", "run", "--", *agent, status=1)
    assert re.match("warning: the recording changed calc.py, so.*--scratch", unaided.stderr)
    assert (project.path / "retape.toml").read_text() == rules

    project.write("calc.py", "a * b")
    project.preloaded.replay(agent, "--scratch", status=1)
