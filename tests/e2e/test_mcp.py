import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

FILES = Path(__file__).with_name("mcp_sdk")
SDK_1 = FILES / ".sdk-1"


@pytest.fixture(autouse=True)
def files(project):
    for file in FILES.glob("*.py"):
        shutil.copy(file, project.path)


@pytest.fixture(params=["1.x", "2.x"])
def generation(request, project):
    if request.param == "1.x" and not (SDK_1 / "mcp").is_dir():
        pytest.skip("mcp 1.x is not installed; `make test` installs it")
    path = str(SDK_1) if request.param == "1.x" else ""
    project.env |= {"SDK": path, "PYTHONPATH": path}
    return request.param


@contextmanager
def http_server(project, listener):
    with subprocess.Popen(
        [sys.executable, "server.py"],
        cwd=project.path,
        env=project.env | {"LISTENER": str(listener.fileno())},
        pass_fds=[listener.fileno()],
    ) as process:
        try:
            yield
        finally:
            process.kill()


def was_started(project):
    marker = project.path / "server-started"
    started = marker.exists()
    marker.unlink(missing_ok=True)
    return started


def plain(project, source):
    return project.agent(f"import os, sys\nfrom plain_client import Server\n{source}", "plain.py")


def findings(report):
    return [(f["pattern"], f["tool"]) for f in report["findings"] if f["state"] == "new"]


def seen_over_each_transport(result):
    over_stdio, over_http = map(json.loads, result.stdout.splitlines())
    return over_stdio, over_http


def test_the_sdk_replays_stdio_and_http_in_another_order_without_its_servers(project, generation):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent = [sys.executable, "agent.py", f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"]
        tasks = ["tea+coffee+cocoa", "buy", "refund"]
        with http_server(project, listener):
            # The real server drops what it says before the client's GET is open.
            live = project.record([*agent, *tasks], env={"SETTLE": "0.5"})
        assert was_started(project)
        recorded = project.steps()
        replay = project.replay([*agent, "refund", "buy", "cocoa", "coffee+tea"])
        changed = project.replay([*agent, "tee", "buy"], env={"BUYER": "Bob"}, status=1)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not was_started(project)
    assert "warning" not in live.stderr + replay.stderr

    assert replay.stdout == live.stdout
    for seen in seen_over_each_transport(replay):
        assert seen["tea"][:3] == ["tea 1", "tea 2", "tea 3"]
        assert seen["buy"] == (
            ["roots", "elicited", "sampled", "sold 1", "fine tea for Ada in shop"]
            if generation == "1.x"
            else ["elicited", "sold 1", "tea for Ada"]
        )
    assert {pattern for pattern, _ in findings(replay.report)} == {"reordered"}

    tools = [step for step in recorded if step["kind"] == "tool"]
    assert {(s["tool"], s["effect"], s["status"]) for s in tools} == {
        ("price", "read", "ok"),
        ("buy", "write", "ok"),
        ("refund", "unknown", "error"),
    }
    assert [(s["args"], s["output"]) for s in tools].count(({"item": "tea"}, {"tea": 3})) == 2
    others = [(s["tool"].split()[0], s["effect"]) for s in recorded if s["kind"] != "tool"]
    methods = (
        ["elicitation/create", "initialize", "roots/list", "sampling/createMessage", "tools/list"]
        if generation == "1.x"
        else ["server/discover", "subscriptions/listen", "tools/list"]
    )
    assert sorted(others) == [(method, "read") for method in sorted(methods * 2)]

    for seen in seen_over_each_transport(changed):
        assert '"tea" -> "tee"' in seen["tee"][-1]
        assert '"Ada" -> "Bob"' in seen["buy"][-1]
    assert ("changed", "price") in findings(changed.report)


@pytest.mark.installed
def test_outside_a_run_the_wrapper_becomes_the_server(project):
    stale = Path(f"/tmp/retape-run-{os.getpid()}-stale")
    stale.mkdir(0o700)
    try:
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(stale / "mcp.sock"))
        result = project.retape(
            "mcp", "--", "sh", "-c", "echo $PPID; cat; exit 7", input="hi", status=7
        )
    finally:
        shutil.rmtree(stale)
    assert (result.stdout, result.stderr) == (f"{os.getpid()}\nhi", "")
    absent = project.retape("mcp", "--", "no-such-server", status=2)
    assert (absent.stdout, absent.stderr.count("\n")) == ("", 1)


def test_two_runs_in_one_folder_each_get_their_own_calls(project):
    agent = plain(project, "print(flush=True); input(); print(Server().call(sys.argv[1]))")
    runs = {name: project.fork("record", name, "--", *agent, name) for name in ("left", "right")}
    for run in runs.values():
        run.stdout.readline()
    for name, run in runs.items():
        assert list(Path("/tmp").glob(f"retape-run-{run.pid}-*"))
        run.communicate("\n", timeout=60)
        assert [step["tool"] for step in project.steps(name)] == [name]
        assert not list(Path("/tmp").glob(f"retape-run-{run.pid}-*"))


@pytest.mark.installed
def test_two_servers_keep_their_answers_and_their_secrets(project):
    source = """
token = os.urandom(12).hex()
print(token, file=sys.stderr)
for name in sys.argv[1:]:
    print(Server(name, "--api-key", token[::-1], env={"SHOP_TOKEN": token}).call("who"))
"""
    agent = plain(project, source)
    live = project.preloaded.record([*agent, "a", "b"])
    token = live.stderr.split()[0]
    assert token in live.stdout
    assert project.files_holding(token) == project.files_holding(token[::-1]) == []
    (project.path / "plain_server.py").unlink()
    replay = project.replay([*agent, "b", "a"])
    assert [line.split()[0] for line in replay.stdout.splitlines()] == ["['b']", "['a']"]


def test_the_servers_own_http_calls_are_not_recorded(project, origin):
    origin.routes["/stock"] = lambda call: {"left": 4}
    agent = plain(project, f"print(Server(env=os.environ).call('get', fetch='{origin.url}/stock'))")
    assert project.record(agent).stdout == '{"left": 4}\n'
    assert [step["tool"] for step in project.steps()] == ["get"]
    assert project.replay(agent).stdout == '{"left": 4}\n'
    assert origin.connections == 1


def test_a_crash_replays_as_a_crash(project):
    agent = plain(project, "s = Server(); print(s.call('x', crash=1), bool(s.process.wait()))")
    assert project.record(agent).stdout == project.replay(agent).stdout == "None True\n"
    assert project.steps()[0]["status"] == "disconnect"


def test_a_replay_that_breaks_does_not_start_the_server(project):
    source = """
server = Server()
server.call("first")
if sys.argv[1:]:
    os.kill(os.getppid(), 9)
print(server.call("second"))
"""
    agent = plain(project, source)
    project.record(agent)
    assert was_started(project)
    run = project.fork("replay", "run", "--", *agent, "kill")
    run.communicate(timeout=60)
    for folder in Path("/tmp").glob(f"retape-run-{run.pid}-*"):
        shutil.rmtree(folder)
    assert run.returncode == -9
    assert not was_started(project)


def test_an_isolated_agent_finds_its_run(project):
    agent = plain(project, "print(Server('a').call('who'))")
    live = project.record(agent)
    assert was_started(project)
    replay = project.replay(agent, "--isolate", status=None)
    if replay.returncode == 2 and "namespace" in replay.stderr:
        pytest.skip("this machine allows no user namespaces")
    assert (replay.returncode, replay.stdout) == (0, live.stdout)
    assert not was_started(project)


def test_how_often_the_tools_are_listed_does_not_count(project):
    project.write("tools.json", '[{"name": "old"}]')
    source = """
server = Server()
for _ in range(int(sys.argv[1])):
    server.ask("ping")
    before = server.ask("tools/list")
server.call("install", tools=[{"name": "new"}])
print(before, server.ask("tools/list"))
"""
    agent = plain(project, source)
    live = project.record([*agent, "2"])
    assert "old" in live.stdout
    assert "new" in live.stdout
    for times in "14":
        replay = project.replay([*agent, times])
        assert (replay.stdout, findings(replay.report)) == (live.stdout, [])


def test_roots_asked_for_in_the_background_are_matched_but_may_go_unanswered(project):
    project.write("tools.json", "[]")
    source = """
import json
server = Server()
server.tell(method="notifications/initialized")
if sys.argv[1:]:
    asked = next(json.loads(line) for line in server.process.stdout if "roots/list" in line)
    root = sys.argv[1].replace("ID", os.urandom(16).hex())
    server.tell(id=asked["id"], result=dict(roots=[dict(uri="file:///" + root)]))
server.ask("tools/list")
server.ask("tools/list")
"""
    agent = plain(project, source)
    project.record([*agent, "shop/ID"])
    assert findings(project.replay(agent).report) == []
    project.retape("learn", "run", "--", *agent, "shop/ID")
    project.replay([*agent, "shop/ID"])
    moved = project.replay([*agent, "bank/ID"], "--loose", status=1)
    assert ("changed", "roots/list plain_server.py") in findings(moved.report)


def test_a_changed_tool_list_is_drift_and_a_shuffled_one_is_not(project):
    def tool(name, kind="string"):
        return {"name": name, "inputSchema": {"properties": {"id": {"type": kind}}}}

    agent = plain(project, "Server().ask('tools/list')")
    found = {}
    for name, tools in {
        "base": [tool("get"), tool("put")],
        "shuffled": [tool("put"), tool("get")],
        "retyped": [tool("get"), tool("put", "integer")],
        "lost": [tool("put")],
    }.items():
        project.write("tools.json", json.dumps(tools))
        project.record(agent, name=name)
        report = json.loads(project.retape("diff", "base", name, "--json", status=None).stdout)
        found[name] = [
            (f["pattern"], f["cause"], f["severity"], f["changes"][0]["path"])
            for f in report["findings"]
        ]
    assert found == {
        "base": [],
        "shuffled": [],
        "retyped": [("drift", "tool", "suspicious", "$.tools.put.inputSchema.properties.id.type")],
        "lost": [("drift", "tool", "fatal", "$.tools.get")],
    }


def test_a_models_tool_and_its_mcp_call_count_once(project, origin):
    function = {"name": "stock", "arguments": '{"item": "tea"}'}
    calls = [{"id": name, "type": "function", "function": function} for name in ("one", "two")]

    def model(call):
        said = {"content": "done"} if call.json["messages"][1:] else {"tool_calls": calls}
        return {"choices": [{"message": {"role": "assistant", **said}, "finish_reason": "stop"}]}

    origin.routes["/v1/chat/completions"] = model
    project.write("tools.json", '[{"name": "stock", "annotations": {"readOnlyHint": false}}]')
    project.write("retape.toml", '[tools.stock]\neffect = "read"\n[invariants]\nmax_steps = 5')
    source = f"""
import json, urllib.request
server, messages = Server(), [dict(role="user", content="Is there tea?")]
def chat():
    body = json.dumps(dict(model="m", messages=messages)).encode()
    answer = json.load(urllib.request.urlopen("{origin.url}/v1/chat/completions", body))
    messages.append(answer["choices"][0]["message"])
chat()
for call in messages[-1]["tool_calls"]:
    text = server.call("stock", item="tea")
    messages.append(dict(role="tool", tool_call_id=call["id"], content=text))
    server.ask("tools/list")
chat()
"""
    live = project.record(plain(project, source))
    assert "5 steps (2 model, 2 tool, 1 http)" in live.stderr
    tools = [s for s in project.steps() if s["kind"] == "tool"]
    assert [(s["step"], s.get("within"), s["effect"]) for s in tools] == [
        (2, None, "read"),
        (3, 2, "read"),
        (5, None, "read"),
        (6, 5, "read"),
    ]
    report = json.loads(project.retape("check", "run", "--json", status=1).stdout)
    assert findings(report) == [("repeat", "stock")]


def test_stdio_and_http_tools_go_live_in_a_what_if_and_a_refresh_but_a_write_does_not(
    project, origin
):
    result = {"content": [{"type": "text", "text": "3"}]}
    origin.routes["/mcp"] = lambda call: {"jsonrpc": "2.0", "id": call.json["id"], "result": result}
    source = f"""
import json, urllib.request
server = Server()
print(server.call("price", item="tea"), server.call("stock"))
for name in "price", "stock":
    call = dict(jsonrpc="2.0", id=name, method="tools/call", params=dict(name=name, arguments={{}}))
    headers = {{"Content-Type": "application/json"}}
    request = urllib.request.Request("{origin.url}/mcp", json.dumps(call).encode(), headers)
    print(json.load(urllib.request.urlopen(request)))
"""
    agent = plain(project, source)
    recorded = project.record(agent)
    before = project.cassette().read_text()
    assert was_started(project)
    assert project.replay(agent, "--live", "tools").stdout == recorded.stdout
    assert [step["source"] for step in project.steps()] == ["live"] * 4
    assert was_started(project) and len(origin.calls) == 4

    project.write("retape.toml", 'tools.price.effect = "write"\ntools.stock.effect = "read"')
    project.retape("refresh", "run", "--", *agent)
    sources = [(step["tool"], step["source"]) for step in project.steps()]
    assert sources == [("price", "cassette"), ("stock", "live")] * 2
    assert len(origin.calls) == 5
    assert project.cassette().read_text() == before
