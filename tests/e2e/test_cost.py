import json

import pytest

from retape.cassettes.settings import Settings
from retape.collector import shipping


def agent(origin, *prompts):
    """One call for each prompt, which is written as MODEL:TEXT."""
    command = ["curl"]
    for model, text in (prompt.split(":") for prompt in prompts):
        body = {"model": model, "messages": [{"role": "user", "content": text}]}
        command += ["-s", "-o", "/dev/null", "--json", json.dumps(body)]
        command += [f"{origin.url}/v1/chat/completions", "--next"]
    return command[:-1]


@pytest.mark.installed
def test_each_command_gives_the_cost_and_nothing_stores_or_pushes_it(project, origin):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000}
    origin.routes["*"] = lambda call: call.reply({"choices": [], "usage": usage})
    project.preloaded.record(agent(origin, "gpt-4o:a", "unheard-of:b"))
    assert [step["usage"].get("cost_usd") for step in project.steps()] == [0.035, None]
    total = "$0.0350 (1 call has no price)"
    assert f"cost {total}\n" in project.retape("show").stdout

    project.write("retape.toml", "[invariants]\nmax_cost_usd = 0.01\n")
    found = project.preloaded.replay(agent(origin, "gpt-4o:a", "unheard-of:b")).report["findings"]
    assert [(f["pattern"], f["state"]) for f in found] == [
        ("budget", "known"),
        ("invariant", "known"),
    ]
    project.write("retape.toml", "")
    assert f"cost {total} -> {total}" in project.preloaded.retape("diff", "run", "last").stdout

    result = project.preloaded.replay(agent(origin, "gpt-4o:new", "unheard-of:b"), "--update")
    assert "cost $0.0350, saved unknown (1 call has no price)" in result.stderr
    for summary in (result.report["summary"], result.report["summary"]["revision"]):
        assert (summary["cost_spent_usd"], summary["unpriced_saved"]) == (0.035, 1)
    assert project.files_holding('"cost_usd"') == []  # A stored finding may name max_cost_usd.

    project.write("shown.jsonl", "".join(json.dumps(step) + "\n" for step in project.steps()))
    [pushed] = shipping.named(str(project.path / "shown.jsonl"), Settings())
    assert list(pushed.steps[0].usage) == ["input", "output", "cached", "reasoning"]
