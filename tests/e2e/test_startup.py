"""What each stage of a command loads. retape/startup.py says why it matters."""

import json

import pytest

# The command, printing the loaded modules when it starts the agent and when it ends.
WATCHED = """
    import atexit, json, sys

    def loaded():
        print(json.dumps(list(sys.modules)), flush=True)

    def watch(event, about):
        if event == "subprocess.Popen" and about[0] == "curl":
            loaded()

    sys.addaudithook(watch)
    atexit.register(loaded)
    from retape.cli import main
    main()
"""
ENGINE = {"attrs", "cattrs", "msgspec", "h11", "ssl"}
SLOW = {"mitmproxy", "cryptography", "urllib3", "jinja2", "vcr", "wsproto", "jsonpath_rfc9535"}


def stages(project, *arguments):
    result = project.run(*project.agent(WATCHED), *arguments)
    return [set(json.loads(line)) for line in result.stdout.splitlines() if line[:2] == '["']


def test_a_replay_loads_the_engine_after_the_agent_starts_and_no_slow_library(project, origin):
    agent = ["curl", "-so", "/dev/null", origin.url]
    project.record(agent)
    project.replay(agent)  # Makes the host's certificate.
    before, after = stages(project, "replay", "run", "--", *agent)
    assert before & (ENGINE | SLOW | {"difflib", "traceback", "urllib.parse", "_ssl"}) == set()
    assert after & (ENGINE | SLOW) == ENGINE
    unused = "retape.proxy.outbound", "retape.proxy.mcp.host", "retape.replayer.mcp"
    assert [name for name in after if name.startswith(unused)] == []


def test_the_price_list_loads_only_when_a_cost_is_asked_for(project, origin):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    origin.routes["*"] = lambda call: call.reply({"choices": [], "usage": usage})
    agent = ["curl", "-so", "/dev/null", "--json", '{"model": "gpt-4o", "messages": []}']
    agent += [f"{origin.url}/v1/chat/completions"]
    for command in ("record", "replay"):
        assert "genai_prices" not in stages(project, command, "run", "--", *agent)[-1]
    assert "genai_prices" in stages(project, "show", "run")[-1]


@pytest.mark.parametrize("arguments", [["--help"], ["mcp", "--help"], ["replay", "--help"]])
def test_help_and_the_mcp_wrapper_load_no_engine(project, arguments):
    [loaded] = stages(project, *arguments)
    assert loaded & (ENGINE | SLOW) == set()
