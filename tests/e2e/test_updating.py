import json
import shutil

import pytest

KEY = "sk-test-0123456789abcdefghijklmn"
MODEL = "/v1/chat/completions"
AGENT = """
    import datetime, json, os, signal, sys, urllib.request, uuid

    def fetch(path, body=None):
        headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        headers["User-Agent"] = os.environ.get("SDK", "sdk/1")
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(sys.argv[1] + path, data, headers)
        return urllib.request.urlopen(request).read().decode()

    session = str(uuid.uuid4())
    tools = {
        "order": lambda call, n: fetch(f"/order?n={n}"),
        "refund": lambda call, n: fetch("/refund", {"n": n, "call": call, "session": session}),
    }
    prompt = "Follow the refund policy. " * 30 + os.environ.get("PROMPT", "Be breif please.")
    prompt += f" Folder {os.getcwd()}, session {session}, time {datetime.datetime.now()}."
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": "Refund 17"}]
    while True:
        body = {"model": os.environ.get("MODEL", "m"), "messages": messages}
        message = json.loads(fetch("/v1/chat/completions", body))["choices"][0]["message"]
        messages.append(message)
        if os.environ.get("INTERRUPT"):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            os.kill(os.getppid(), signal.SIGTERM)
            signal.pause()
        if not message.get("tool_calls"):
            break
        for call in message["tool_calls"]:
            arguments = json.loads(call["function"]["arguments"])
            result = tools[call["function"]["name"]](call["id"], **arguments)
            result += os.environ.get("SUFFIX", "")
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print(message["content"])
"""


def model(origin, name, *calls):
    """A model that makes `calls` in turn, with ids that hold `name`, and then quotes its prompt."""

    def answer(request):
        messages = json.loads(request.body)["messages"]
        turn = sum(message["role"] == "assistant" for message in messages)
        context = messages[0]["content"].partition("Folder")[2].partition(", time")[0]
        message = {"role": "assistant", "content": f"Done by {name} in{context}"}
        if turn < len(calls):
            function = {"name": calls[turn][0], "arguments": json.dumps({"n": calls[turn][1]})}
            call = {"id": f"call_{name}_{turn}", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        usage = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
        return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    origin.routes[MODEL] = answer
    origin.calls.clear()


def sent(origin):
    return [path for _, path, _ in origin.calls if path != MODEL]


def elsewhere(project, name):
    path = project.path.with_name(project.path.name + name)
    return project.at(shutil.copytree(project.path, path))


def changed_lines(before, project):
    return [line for line in project.cassette().read_text().splitlines() if line not in before]


@pytest.fixture
def agent(project, origin):
    origin.routes |= {"/order": lambda _: {"paid": 9}, "/refund": lambda _: {"ok": True}}
    model(origin, "old", ("order", 17), ("refund", 17))
    command = [*project.agent(AGENT), origin.url]
    project.env["OPENAI_API_KEY"] = KEY
    project.preloaded.record(command, "--output")
    origin.calls.clear()
    return command


@pytest.mark.installed
def test_an_accepted_edit_changes_only_its_own_words(project, origin, agent):
    before, other = project.cassette().read_text(), elsewhere(project, "-b")
    edit = {"PROMPT": "Be brief now.", "SDK": "sdk/2"}
    for change, reason in (({"MODEL": "n"}, "the model changed"), ({"SUFFIX": "!"}, "result")):
        refused = other.preloaded.replay(agent, "--accept", env=edit | change, status=1)
        assert reason in refused.report["summary"]["revision"]["refusal"]
        assert other.cassette().read_text() == before
    assert "--accept keeps the recorded" in other.preloaded.replay(agent, env=edit, status=1).stderr

    result = other.replay(agent, "--accept", "--clock", "now", env=edit)
    assert result.report["summary"]["revision"]["accepted"] == 3
    after = other.cassette().read_text()
    assert after.count('"accepted":true,') == 1
    assert after.replace('"accepted":true,', "") == before.replace("breif please", "brief now")
    assert origin.calls == []
    assert "3 accepted answers" in other.preloaded.retape("show", "run").stdout
    elsewhere(other, "-c").preloaded.replay(agent, env=edit)


def test_an_update_pays_for_the_model_and_repeats_no_write(project, origin, agent):
    before, other = project.cassette().read_text(), elsewhere(project, "-b")
    assert not other.replay(agent, "--update").report["summary"]["revision"]["written"]
    assert origin.calls == []

    model(origin, "new", ("order", 18), ("order", 17), ("refund", 17))
    edit = {"PROMPT": "Look twice."}
    revision = other.replay(agent, "--update", env=edit).report["summary"]["revision"]
    assert sent(origin) == ["/order?n=18"]
    assert [revision[key] for key in ("model_calls", "tool_calls", "tokens_spent")] == [4, 1, 400]
    assert revision["behaviour"]["tools"]["after"] == ["order", "order", "refund"]
    changed = "\n".join(changed_lines(before, other))
    assert "/order?n=17" not in changed
    assert str(other.path) not in changed
    assert other.files_holding(KEY) == []
    assert other.cassette().read_text().splitlines()[0] == before.splitlines()[0]

    model(origin, "next", ("refund", 17), ("order", 17))
    edit = {"PROMPT": "Refund first."}
    other.replay(agent, "--update", env=edit)
    assert sent(origin) == []
    assert elsewhere(other, "-c").replay(agent, env=edit).report["summary"]["suspicious"] == 0


def test_a_failed_update_leaves_the_cassette_whole(project, origin, agent):
    before, edit = project.cassette().read_bytes(), {"PROMPT": "Refund another."}

    def refusal(**env):
        result = project.replay(agent, "--update", env=edit | env, status=1)
        assert project.cassette().read_bytes() == before
        return result.report["summary"]["revision"]["refusal"]

    model(origin, "new", ("refund", 18))
    assert "--writes" in refusal()
    assert "interrupted" in refusal(INTERRUPT="1")
    origin.routes[MODEL] = lambda call: call.reply({}, 429)
    assert "failed (429)" in refusal()
    assert sent(origin) == []

    model(origin, "new", ("refund", 18))
    project.replay(agent, "--update", "--writes", env=edit)
    assert sent(origin) == ["/refund"]
    project.replay(agent, env=edit)


MCP_SERVER = """
    import json, sys

    tools = [{"name": "look", "annotations": {"readOnlyHint": True}}, {"name": "poke"}]
    for line in sys.stdin:
        message = json.loads(line)
        print(message["method"], file=open("served.log", "a"))
        result = {"tools": tools} if message["method"] == "tools/list" else {"content": []}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
MCP_AGENT = """
    import json, subprocess, sys

    command = ["retape", "mcp", "--", sys.executable, "server.py"]
    server = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)
    calls = [("initialize", {}), ("tools/list", {})]
    calls += [("tools/call", {"name": name, "arguments": {}}) for name in sys.argv[1:]]
    for number, (method, params) in enumerate(calls):
        message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(message), file=server.stdin, flush=True)
        assert "result" in json.loads(server.stdout.readline())
    server.communicate()
"""


def test_an_update_starts_an_mcp_server_only_for_a_new_call_that_may_go_live(project):
    project.write("server.py", MCP_SERVER)
    agent, log = project.agent(MCP_AGENT), project.path / "served.log"
    project.record([*agent, "poke"])
    log.unlink()
    assert "--writes" in project.replay([*agent, "poke", "poke"], "--update", status=1).stderr
    assert not log.exists()
    project.replay([*agent, "poke", "look"], "--update")
    assert log.read_text().split() == ["initialize", "tools/call"]
    project.replay([*agent, "poke", "look"])
