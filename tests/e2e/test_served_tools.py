"""Tools inside a Python agent get their recorded results, and do not run.

These agents use urllib. test_sdks.py and test_support_example.py serve tools under real SDKs.
"""

import pytest

from tests.support import models

pytestmark = pytest.mark.usefixtures("quick_imports")

LOOP = """
import json, os, urllib.request

def ran(name):
    with open("ran", "a") as log:
        log.write(name + " ")

def post(path, **fields):
    body = json.dumps({"model": "m", **fields}).encode()
    url = os.environ["OPENAI_BASE_URL"] + path
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    return urllib.request.urlopen(request)

def whole(messages):
    return json.load(post("/chat/completions", messages=messages))["choices"][0]["message"]

def streamed(messages):
    text, calls = "", []
    for line in post("/chat/completions", messages=messages, stream=True):
        if line.startswith(b"data: [DONE]"):
            break
        delta = json.loads(line[6:])["choices"][0]["delta"] if line.strip() else {}
        text += delta.get("content", "")
        for part in delta.get("tool_calls", []):
            if "id" in part:
                calls.append(part)
            else:
                calls[-1]["function"]["arguments"] += part["function"]["arguments"]
    return {"role": "assistant", "content": text, "tool_calls": calls}

def chat(dispatch, spell=json.dumps, call_id=lambda call: call["id"], prompt="go", ask=whole):
    messages = [{"role": "user", "content": prompt}]
    while (message := ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            try:
                content = spell(dispatch(name, arguments))
            except Exception as error:
                content = f"{type(error).__name__}: {error}"
            messages.append({"role": "tool", "tool_call_id": call_id(call), "content": content})
    return message["content"]
"""

MANY_SHAPES = """
import asyncio, enum, functools, itertools, os, pydantic
from loop import chat, ran

counter = itertools.count()

class Speed(enum.Enum):
    FAST = "fast"

class Address(pydantic.BaseModel):
    city: str
    country: str = "NO"

def with_database(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        ran("connect")
        return function("database", *args, **kwargs)
    return wrapper

def lookup(order, verbose=False):
    ran(f"lookup{order}")
    return {"order": order, "n": next(counter) if order == 17 else 0, "at": os.getcwd()}

@with_database
def stock(database, item):
    ran("stock")
    return [item, 3]

async def ship(speed: Speed, to: Address) -> Address:
    ran("ship")
    return to

def broken():
    ran("broken")
    raise KeyError("no such thing")

def deliver(to):
    ran("deliver")
    return "sent"

class Shop:
    def refund(self, order):
        ran("refund")
        return order * 2

RENAMED = {"send_mail": deliver}

def dispatch(name, args):
    def late(word):
        ran(name)
        return word.upper()

    if name == "ship":
        return asyncio.run(ship(Speed(args["speed"]), Address(**args["to"]))).model_dump()
    if name == "lookup":
        result = lookup(**args)
        assert result["order"] == 17
        return result
    function = locals().get(name) or globals().get(name) or RENAMED.get(name)
    return (function or getattr(Shop(), name))(**args)

print(chat(dispatch), lookup(17)["order"])
"""

SMALL = """
import json, os, urllib.request
from loop import chat, ran, streamed

def lookup(order):
    ran("lookup")
    return {"order": order, "state": "shipped on Monday"}

def track(parcel):
    ran("track")
    url = f"{os.environ['ANTHROPIC_BASE_URL']}/parcel?id={parcel}"
    return json.load(urllib.request.urlopen(url))

def dispatch(name, args):
    return lookup(**args) if name == "lookup" else track(**args)

print(chat(dispatch))
"""


UNREAD_FORM = """
from loop import post

for said in "go", "RESULT 17":
    post("/chat/completions", messages=[{"role": "user", "content": said}], tools=None).read()
"""


def record(project, origin, source, *turns):
    origin.routes |= models.routes(models.turns(*turns, "done"))
    origin.routes["/parcel"] = lambda call: call.reply({"at": "Oslo"})
    project.env |= models.urls(origin)
    project.write("loop.py", LOOP)
    command = project.agent(source)
    project.preloaded.record(command)
    assert ran(project)
    return command


def ran(project):
    """The tools that have run since the last look."""
    log = project.path / "ran"
    names = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return names


def sources(project):
    return [(s["tool"], s["source"]) for s in project.steps() if s.get("call_id")]


@pytest.fixture
def small(project, origin):
    turns = [("lookup", {"order": 17})], [("track", {"parcel": "P1"})]
    return record(project, origin, SMALL, *turns)


def test_a_loop_written_by_hand_gets_the_result_of_every_shape_of_function(project, origin):
    first = [("lookup", {"order": 17}), ("lookup", {"order": 17}), ("stock", {"item": "tea"})]
    second = [
        ("ship", {"speed": "fast", "to": {"city": "Oslo"}}),
        ("broken", {}),
        ("send_mail", {"to": "a@example.com"}),
        ("refund", {"order": 17}),
        ("late", {"word": "hi"}),
    ]
    command = record(project, origin, MANY_SHAPES, first, second)

    result = project.replay(command, "--tools", "recorded")

    assert "done 17" in result.stdout
    assert ran(project) == ["lookup17"]  # The call that no model asked for.
    assert sources(project) == [(name, "cassette") for name, _ in first + second]


@pytest.mark.installed
def test_a_tool_with_recorded_calls_runs_unless_the_settings_name_it(project, small):
    assert "does not read" not in project.replay(small, "--tools", "recorded").stderr
    assert ran(project) == ["track"]
    assert sources(project) == [("lookup", "cassette"), ("track", "live")]

    project.write("retape.toml", '[tools.track]\nreplay = "recorded"')
    assert not project.preloaded.replay(small).report["findings"]
    assert ran(project) == ["lookup"]


def test_a_bug_around_a_served_tool_fails_the_replay(project, small):
    for old, new in (
        ("chat(dispatch)", "chat(dispatch, call_id=lambda call: 'other')"),
        ("chat(dispatch)", "chat(dispatch, lambda result: str(result)[:20])"),
        ("lookup(**args)", "lookup(71)"),
    ):
        project.replay(project.agent(SMALL.replace(old, new)), "--tools", "recorded", status=1)
        assert "lookup" not in ran(project), new


def test_an_answer_is_withheld_until_the_settings_point_at_its_tool(project, small):
    renamed = SMALL.replace("lookup(", "find(") + "\n"
    command = project.agent("def lookup(table, key): pass\n" + renamed)

    result = project.replay(command, "--tools", "recorded", status=1)

    assert not ran(project)
    assert any('function = "module:name"' in f["fix"] for f in result.report["findings"])
    project.write("retape.toml", '[tools.lookup]\nfunction = "agent:find"')
    project.replay(command)
    assert ran(project) == ["track"]


def test_serving_warns_if_the_agent_may_ask_for_tools_in_a_form_that_is_not_read(project, origin):
    origin.routes |= models.routes(models.turns("CALL lookup", "done"))
    project.env |= models.urls(origin)
    project.write("loop.py", LOOP)
    command = project.agent(UNREAD_FORM)
    project.preloaded.record(command)

    assert "does not read" in project.preloaded.replay(command, "--tools", "recorded").stderr
    assert "does not read" not in project.preloaded.replay(command).stderr


def test_an_agent_without_the_shim_is_pointed_to_unchecked(project, small):
    project.write("retape.toml", "[network]\nshims = false")
    result = project.replay(small, "--tools", "recorded", status=1)
    assert not ran(project)
    assert "--tools unchecked" in result.stderr
    assert "--scratch" in result.stderr


def test_a_live_model_gets_recorded_results_but_none_for_new_arguments(project, origin, small):
    streamed = "chat(dispatch, prompt='new', ask=streamed)"
    command = project.agent(SMALL.replace("chat(dispatch)", streamed))
    flags = "--tools", "recorded", "--live", "model"
    assert "done" in project.replay(command, *flags, status=None).stdout
    assert sources(project) == [("lookup", "cassette"), ("track", "live")]
    assert ran(project) == ["track"]
    answers = [(s["status"], s["source"]) for s in project.steps() if s["kind"] == "model"]
    assert answers == [(200, "live")] * 3

    origin.routes |= models.routes(models.turns([("lookup", {"order": 18})], "done"))
    result = project.replay(command, *flags, status=1)
    assert not ran(project)
    assert sources(project) == [("lookup", "miss")]
    assert any("no recorded result" in f["message"] for f in result.report["findings"])


def test_a_tool_in_a_spawned_worker_is_served(project, small):
    worker = """
def in_worker(name, args):
    import multiprocessing
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(lookup, (), args) if name == "lookup" else track(**args)

if __name__ == "__main__":
    chat(in_worker)
"""
    project.replay(
        project.agent(SMALL.replace("print(chat(dispatch))", worker)), "--tools=recorded"
    )
    assert ran(project) == ["track"]


def test_in_process_every_hook_is_removed_when_the_block_ends(project, small):
    driver = """
        import gc, retape
        exec(open("agent.py").read().replace("print(chat(dispatch))", ""))
        code = lookup.__code__
        for _ in range(2):
            with retape.replay("run", tools="recorded"):
                chat(dispatch)
            assert lookup.__code__ is code and not gc.get_freeze_count()
    """
    for settings in ("", '[tools.lookup]\nfunction = "driver:lookup"'):
        project.write("retape.toml", settings)
        project.run(*project.agent(driver, "driver.py"))
        assert ran(project) == ["track", "track"]


MARKED = """
import itertools, json
from loop import post, ran

counter = itertools.count()

def roll():
    ran("roll")
    return f"rolled {next(counter)}"

def charge(cents):
    ran("charge")
    raise ValueError("the card was declined")

def result(call):
    block = {"type": "tool_result", "tool_use_id": call["id"]}
    try:
        return block | {"content": globals()[call["name"]](**call["input"])}
    except Exception as error:
        return block | {"content": repr(error), "is_error": True}

def test_agent(order=1):
    messages = [{"role": "user", "content": "go"}]
    calls = json.load(post("/messages", max_tokens=9, messages=messages))["content"]
    results = [result(call) for call in calls[::order]][::order]
    messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    post("/messages", max_tokens=9, messages=messages).read()

if __name__ == "__main__":
    test_agent()
"""


def test_the_marker_serves_a_marked_error_and_equal_calls_in_any_order(project, origin):
    record(project, origin, MARKED, [("roll", {}), ("roll", {}), ("charge", {"cents": 5})])
    marker = 'import pytest\npytestmark = pytest.mark.retape(name="run", tools="recorded")'
    project.write("test_agent.py", marker + MARKED.replace("order=1", "order=-1"))
    project.pytest("-q")
    assert not ran(project)
