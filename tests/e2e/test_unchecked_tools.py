"""`--tools unchecked` and the summary, through the command."""

import pytest

from tests.support.models import routes, turns

AGENT = """
    import json, sys, urllib.request

    def ask(messages):
        body = json.dumps({"model": "m", "messages": messages}).encode()
        request = urllib.request.Request(sys.argv[1] + "/v1/chat/completions", body)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

    tools = {"lookup": lambda: open(sys.argv[2]).read(), "send_mail": lambda: "sent"}
    messages = [{"role": "user", "content": "Help."}]
    while calls := (message := ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            result = tools[call["function"]["name"]]()
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""


@pytest.mark.installed
def test_a_tools_new_result_fails_until_the_tool_is_unchecked(project, origin):
    origin.routes |= routes(turns([("lookup", {})], [("send_mail", {})], "done"))
    orders = project.write("orders.txt", "open")
    agent = [*project.agent(AGENT), origin.url, orders]
    project.preloaded.record(agent)
    orders.write_text('{"status": "shipped"}')
    assert "--tools unchecked" in project.replay(agent, status=1).stderr

    passed = project.replay(agent, "--tools", "unchecked")
    assert "1 expected · 3 of 3 requests" in passed.stderr
    assert "0 live · 2 local tools ran for real" in passed.stderr
    assert "may be a write ran for real: send_mail" in passed.stderr
    assert "lookup is unchecked" in project.retape("diff", "run", "last").stdout

    orders.unlink()
    project.write("retape.toml", '[tools.lookup]\nreplay = "unchecked"\n')
    assert "--tools recorded" in project.preloaded.replay(agent, status=1).stderr
