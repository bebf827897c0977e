"""Real clients, recorded over TLS and replayed with no key and no origin."""

import json
import secrets
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import models
from tests.support.support_agent import complete, support_agent

AGENTS = Path(__file__).with_name("agents")
# Shaped like no provider's key, so only its variable and its header give it away.
KEY = "k3y-0f-the-t3st-4b1d9e77c2"
SCRIPT = models.turns(
    [("weather", {"city": "Tromsø"}), ("weather", {"city": "Lima"})],
    [("weather", {"city": "Quito"}), ("weather", {"city": "Lima"})],
    lambda results: "Readings ☂ " + " ".join(json.loads(text)["reading"] for text in results),
)
SHOP_CALLS = [
    ("shop_lookup", {"order": 17}),
    ("shop_lookup", {"order": 17}),
    ("ship", {"speed": "fast", "parcel": {"city": "Oslo"}}),
    ("broken", {}),
]


@pytest.fixture
def keys_seen(origin, project):
    """Scripts the origin and points the project at it. Gives the credentials that arrive."""
    seen = []

    def noting_the_key(route):
        def noted(call):
            seen.append(call.headers["Authorization"] or call.headers["X-Api-Key"])
            return route(call)

        return noted

    origin.routes = {path: noting_the_key(route) for path, route in models.routes(SCRIPT).items()}
    # Each reading is new, so the two calls for Lima must each get their own answer back.
    origin.routes["/weather"] = lambda call: {**call.query, "reading": secrets.token_hex(4)}
    project.env |= models.urls(origin) | {"WEATHER_URL": f"{origin.url}/weather"}
    return seen


def tool_order(steps):
    """The cities, in the order in which the tool's HTTP calls started."""
    calls = [step for step in steps if step["kind"] == "http" and "/weather" in step["tool"]]
    return ["Lima" if "Lima" in json.dumps(step["args"]) else "other" for step in calls]


def round_trip(project, origin, keys_seen, command, variable):
    """Records and replays, checks what holds for every client, and gives the agent's output."""
    recorded = project.record(command, env={variable: KEY, "LIMA": "last"})
    assert {key.removeprefix("Bearer ") for key in keys_seen} == {KEY}
    connections = origin.connections

    replayed = project.replay(command, env={"LIMA": "first"})
    assert replayed.stdout == recorded.stdout
    assert replayed.report["verdict"] == "pass"
    assert {finding["severity"] for finding in replayed.report["findings"]} <= {"expected"}
    assert origin.connections == connections
    assert project.files_holding(KEY) == []
    assert KEY not in recorded.stderr + replayed.stderr
    return recorded.stdout


@pytest.mark.parametrize(
    ("client", "variable", "conversations"),
    [
        ("openai", "OPENAI_API_KEY", 4),
        ("anthropic", "ANTHROPIC_API_KEY", 2),
        ("requests", "OPENAI_API_KEY", 1),
    ],
)
def test_an_agent_replays_offline_though_its_parallel_tools_finish_in_another_order(
    project, origin, keys_seen, client, variable, conversations
):
    command = [sys.executable, "-B", AGENTS / f"on_{client}.py"]
    printed = round_trip(project, origin, keys_seen, command, variable)

    assert printed.count("Readings ☂ ") == conversations
    assert len(keys_seen) == 3 * conversations
    assert tool_order(project.steps("run")) == ["other", "Lima"] * 2 * conversations
    assert tool_order(project.steps("last")) == ["Lima", "other"] * 2 * conversations


def add_models(origin, shop_script):
    """Adds the model of the shop agents, and that of examples/support/, to the weather model."""
    for path, shop in models.routes(shop_script).items():
        named = {"scripted-model": origin.routes[path], "shop": shop}
        named["gpt-4o-mini"] = lambda call: complete(call.json)
        origin.routes[path] = lambda call, named=named: named[call.json["model"]](call)


@pytest.mark.parametrize(
    ("framework", "examples", "shop_turns"),
    [
        ("openai_agents", ["with_openai_agents"], [[("transfer_to_clerk", {})], SHOP_CALLS]),
        ("langgraph", ["with_langchain", "with_langgraph"], [SHOP_CALLS]),
        ("pydantic_ai", ["with_pydantic_ai"], [SHOP_CALLS, [("final_result", {"city": "done"})]]),
    ],
    ids=["openai_agents", "langgraph", "pydantic_ai"],
)
def test_a_framework_replays_offline_with_http_tools_in_another_order_and_other_tools_served(
    project, origin, keys_seen, framework, examples, shop_turns
):
    """A framework takes seconds to import, so one process runs all of its agents in turn."""
    shutil.copytree(AGENTS, project.path, dirs_exist_ok=True)
    add_models(origin, models.turns(*shop_turns, "done"))
    agents = [f"on_{framework}", f"shop_on_{framework}", *examples]
    command = project.agent(f"import {', '.join(agents)}")
    ran = project.path / "ran"

    with support_agent(project) as mail:
        recorded = project.record(command, env={"OPENAI_API_KEY": KEY, "LIMA": "last"})
        assert keys_seen == [f"Bearer {KEY}"] * 3
        assert sorted(ran.read_text().split()) == ["broken", "find", "find", "ship"]
        assert mail.connections == len(examples)
        connections = origin.connections
        ran.unlink()
        (project.path / "customers.db").unlink()

        replayed = project.replay(command, "--tools=recorded", "--strict", env={"LIMA": "first"})
        assert (origin.connections, mail.connections) == (connections, len(examples))

    assert replayed.stdout == recorded.stdout
    _, weather, shop, *support = replayed.stdout.splitlines()
    assert weather.startswith("Readings ☂ ") and shop == "done"
    assert support == ["I told ada@example.com where the order is."] * len(examples)
    assert {f["severity"] for f in replayed.report["findings"] if f["state"] == "new"} <= {
        "expected"
    }
    assert project.files_holding(KEY) == []
    assert KEY not in recorded.stderr + replayed.stderr

    steps = project.steps()
    assert tool_order(project.steps("run")) == ["other", "Lima"] * 2
    assert tool_order(steps) == ["Lima", "other"] * 2
    assert not ran.exists()
    served = [s["tool"] for s in steps if s.get("call_id") and s["source"] == "cassette"]
    assert served == [name for name, _ in SHOP_CALLS] + ["find_customer", "send_mail"] * len(
        examples
    )
    assert sum(s["kind"] == "http" and "/orders/" in s["tool"] for s in steps) == len(examples)


@pytest.mark.installed
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_replays_offline_streamed_and_not(project, origin, keys_seen):
    command = ["sh", AGENTS / "on_curl.sh"]
    printed = round_trip(project, origin, keys_seen, command, "OPENAI_API_KEY")

    for part in ('"chat.completion"', '"chat.completion.chunk"', "data: [DONE]", '"reading"'):
        assert part in printed
