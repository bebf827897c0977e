"""Real clients, recorded over TLS and replayed with no key and no origin."""

import json
import secrets
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import models

AGENTS = Path(__file__).with_name("agents")
# Shaped like no provider's key, so only its variable and its header give it away.
KEY = "k3y-0f-the-t3st-4b1d9e77c2"
SCRIPT = models.turns(
    [("weather", {"city": "Tromsø"}), ("weather", {"city": "Lima"})],
    [("weather", {"city": "Quito"}), ("weather", {"city": "Lima"})],
    lambda results: "Readings ☂ " + " ".join(json.loads(text)["reading"] for text in results),
)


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
        ("openai_agents", "OPENAI_API_KEY", 1),
        ("langgraph", "OPENAI_API_KEY", 1),
        ("pydantic_ai", "OPENAI_API_KEY", 1),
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


@pytest.mark.installed
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_replays_offline_streamed_and_not(project, origin, keys_seen):
    command = ["sh", AGENTS / "on_curl.sh"]
    printed = round_trip(project, origin, keys_seen, command, "OPENAI_API_KEY")

    for part in ('"chat.completion"', '"chat.completion.chunk"', "data: [DONE]", '"reading"'):
        assert part in printed
