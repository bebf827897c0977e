import json
import re

import pytest

from tests.support.models import routes, turns

KEY = {"OPENAI_API_KEY": "sk-test-0123456789abcdefghijklmn"}
AGENT = """
    import json, os, sys, urllib.error, urllib.request

    def fetch(path, body=None, method=None):
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(sys.argv[1] + path, body, key, method=method)
        try:
            wait = float(os.environ.get("WAIT", 60)) if "weather" in path else 60
            return urllib.request.urlopen(request, timeout=wait).read().decode()
        except OSError as error:
            return json.dumps({"failed": type(error).__name__})

    tools = {"weather": lambda city: fetch("/weather?city=" + city)}
    tools["note"] = lambda: fetch("/note", b"x", "PUT")
    messages = [{"role": "user", "content": os.environ.get("PROMPT", "Weather?")}]
    while True:
        body = json.dumps({"model": "m", "messages": messages}).encode()
        message = json.loads(fetch("/v1/chat/completions", body))["choices"][0]["message"]
        messages.append(message)
        for call in message.get("tool_calls") or sys.exit():
            result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            print(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""
MODEL, WEATHER, NOTE = "/v1/chat/completions", "/weather?city=Oslo", "/note"


def script(city="Oslo"):
    return routes(turns([("weather", {"city": city})], [("note", {})], "Mild."))


@pytest.fixture
def agent(project, origin):
    origin.routes |= script() | {"/weather": lambda _: {"c": 9}, "/note": lambda _: {"ok": True}}
    command = [*project.agent(AGENT), origin.url]
    project.env |= KEY
    project.preloaded.record(command)
    origin.calls.clear()
    return command


def seen(origin):
    paths = [path for _, path, _ in origin.calls]
    origin.calls.clear()
    return paths


@pytest.mark.installed
def test_a_live_model_meets_recorded_tools_and_the_result_can_be_saved(project, origin, agent):
    before, new = project.cassette().read_bytes(), {"PROMPT": "And in Oslo?"}
    result = project.replay(agent, "--live", "model", "--save", "new", env=new)
    assert seen(origin) == [MODEL] * 3
    assert {s["source"] for s in project.steps() if s["kind"] == "http"} == {"cassette"}
    assert result.report["summary"]["tokens_spent"] > 0 == result.report["summary"]["tokens_saved"]
    assert project.cassette().read_bytes() == before
    assert project.files_holding(KEY["OPENAI_API_KEY"]) == []
    assert project.preloaded.replay(agent, name="new", env=new).report["findings"] == []
    project.preloaded.replay(agent, "--save", "run", status=2)

    origin.routes |= script("Bergen")
    project.preloaded.replay(agent, "--live", "model", status=1)
    assert set(seen(origin)) == {MODEL}


def test_each_choice_sends_only_its_calls_and_a_write_needs_its_flag(project, origin, agent):
    for flags, sent in (
        (["--live", "tools"], [WEATHER]),
        (["--live", "tools", "--writes"], [WEATHER, NOTE]),
        (["--live", "misses"], []),
        (["--live-from", "4"], [MODEL, MODEL]),
    ):
        result = project.replay(agent, *flags)
        assert seen(origin) == sent
        assert result.report["summary"]["requests"]["live"] == len(sent)
    assert "is a write, and was not sent" in result.stderr
    project.replay(agent, "--live", "misses", env={"PROMPT": "Other."})
    assert seen(origin) == [MODEL] * 3
    project.replay(agent, "--live-from", "4", env={"PROMPT": "Other."}, status=1)
    assert seen(origin) == []


def test_faults_and_answers_are_injected(project, origin, agent):
    project.write("hot.json", '{"c": 40}')
    for flags, first in (
        (["--fault", "weather=503"], {"failed": "HTTPError"}),
        (["--fault", "2=disconnect"], {"failed": "RemoteDisconnected"}),
        (["--fault", "3=timeout"], {"failed": "TimeoutError"}),
        (["--answer", "weather=@hot.json"], {"c": 40}),
    ):
        wait = {"WAIT": "0.5"} if "3=timeout" in flags else {}
        result = project.replay(agent, *flags, "--live", "model", env=wait)
        assert json.loads(result.stdout.splitlines()[0]) == first
        assert project.steps()[2]["source"] == "injected"
        assert set(seen(origin)) == {MODEL}
    for bad in ("wether=503", "99=503", "2=slow", "503"):
        assert project.replay(agent, "--fault", bad, status=2).stdout == ""


def test_a_miss_after_an_injected_answer_is_named_and_the_answer_is_no_drift(
    project, origin, agent
):
    project.write("hot.json", '{"heat": 40}')
    origin.routes |= routes(
        turns([("weather", {"city": "Oslo"})], [("weather", {"city": "Rome"})], ".")
    )
    result = project.replay(agent, "--answer", "weather=@hot.json", "--live", "model", status=1)
    root = result.report["findings"][0]
    assert (root["severity"], root["message"]) == (
        "expected",
        "The call that weather made at step 3 got an injected answer.",
    )
    assert "/weather, is not in the cassette" in result.stderr

    findings = json.loads(project.retape("diff", "last", "run", "--json", status=None).stdout)
    drift = [f for f in findings["findings"] if f["pattern"] == "drift" and f["tool"] == "weather"]
    assert [(f["severity"], f["cause"]) for f in drift] == [("expected", None)]


def test_a_live_call_of_unknown_effect_is_named(project, origin):
    origin.routes["/act"] = lambda _: {"ok": True}
    agent = ["curl", "-sd", "x", f"{origin.url}/act"]
    project.record(agent)
    assert "/act went live and may be a write" in project.replay(agent, "--live", "tools").stderr


@pytest.mark.usefixtures("quick_imports")
def test_a_real_sdk_retries_a_fault_and_gets_the_recording(project, origin):
    origin.routes |= routes(turns("Hello."))
    agent = project.agent(f"""
        import openai
        chat = openai.OpenAI(base_url="{origin.url}/v1").chat.completions
        messages = [{{"role": "user", "content": "Hi"}}]
        for event in chat.create(model="m", messages=messages, stream=True):
            print(event.choices and event.choices[0].delta.content)
    """)
    recorded = project.record(agent, env=KEY)
    replayed = project.replay(agent, "--fault", "1=503", "--fail-on", "suspicious")
    assert replayed.stdout == recorded.stdout and origin.connections == 1
    assert [(s["status"], s["source"]) for s in project.steps()] == [
        (503, "injected"),
        (200, "cassette"),
    ]
    assert [(f["pattern"], f["severity"]) for f in replayed.report["findings"]] == [
        ("retry", "expected")
    ]


def test_a_retry_before_the_live_part_gets_the_recording_and_trouble_is_named(project, origin):
    origin.routes |= routes(turns("Hello.")) | {"/last": lambda _: {}}
    agent = project.agent(f"""
        import contextlib, urllib.request
        chat = b'{{"model": "m", "stream": true, "messages": []}}'
        for path, body in (("{MODEL}", chat), ("/last", None)):
            for _ in range(2):
                with contextlib.suppress(OSError):
                    urllib.request.urlopen("{origin.url}" + path, body).read()
                    break
    """)
    project.record(agent)
    seen(origin)
    origin.routes["/last"] = lambda call: call.disconnect()
    result = project.replay(agent, "--fault", "m=503", "--live-from", "2")
    assert seen(origin) == ["/last"] * 2
    assert "2 of the live calls got no answer" in result.stderr
    project.write("whole.json", "{}")
    assert "answered with events" in project.replay(agent, "--answer", "1=@whole.json").stderr


def test_a_cassette_shows_its_age_and_max_age_warns_or_fails(project, origin):
    origin.routes["/weather"] = lambda _: {"c": 9}
    agent = ["curl", "-s", origin.url + WEATHER]
    project.record(agent)
    text = re.sub(r'"recorded_at":"\d{4}', '"recorded_at":"2020', project.cassette().read_text())
    project.cassette().write_text(text)
    assert re.search(r"recorded [\d,]+ days ago", project.replay(agent).stderr)
    project.write("retape.toml", 'max_age = "30d"')
    assert "max_age is 30d" in project.replay(agent).stderr
    project.write("retape.toml", 'max_age = "30d"\non_max_age = "fail"')
    project.replay(agent, status=1)
    project.retape("refresh", "run", "--", *agent)
    assert "refreshed just now" in project.replay(agent).stderr


def test_a_refresh_with_the_agent_pays_only_for_what_changed(project, origin, agent):
    before = project.cassette().read_text()
    project.retape("refresh", "run", "--", *agent)
    assert seen(origin) == [WEATHER] and project.cassette().read_text() == before

    origin.routes["/weather"] = lambda call: call.reply({}, 503)
    said = project.retape("refresh", "run", "--report", "r.xml", "--", *agent, status=1).stderr
    assert "FAIL   cassettes/run.jsonl is left as it was" in said
    assert 'failures="1"' in (project.path / "r.xml").read_text()
    origin.routes["/weather"] = lambda _: {"celsius": 9}
    project.retape("refresh", "run", "--check", "--", *agent, status=1)
    assert project.cassette().read_text() == before

    origin.calls.clear()
    project.retape("refresh", "run", "--", *agent)
    assert seen(origin) == [WEATHER, MODEL, MODEL]
    after = project.cassette().read_text().splitlines()
    assert [line in after for line in before.splitlines()] == [0, 1, 0, 0, 1, 0, 0]
    replayed = project.replay(agent)
    assert "celsius" in replayed.stdout and replayed.report["findings"] == []
