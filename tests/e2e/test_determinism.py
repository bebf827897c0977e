import json
import os
from concurrent.futures import ThreadPoolExecutor

from tests.support.models import routes, turns
from tests.support.project import REPLAYS

AGENT = """
    import json, random, sys, time, urllib.request
    from concurrent.futures import ThreadPoolExecutor

    def fetch(path, body=None):
        with urllib.request.urlopen(sys.argv[1] + path, body) as response:
            return response.read().decode()

    def tool(call):
        time.sleep(random.SystemRandom().random() / 100)
        result = fetch("/weather?city=" + json.loads(call["function"]["arguments"])["city"])
        return {"role": "tool", "tool_call_id": call["id"], "content": result}

    messages = [{"role": "user", "content": "Weather?"}]
    for _ in range(2):
        body = json.dumps({"model": "m", "messages": messages}).encode()
        message = json.loads(fetch("/v1/chat/completions", body))["choices"][0]["message"]
        messages += [message, *ThreadPoolExecutor(6).map(tool, message.get("tool_calls") or [])]
"""


def test_replays_with_racing_tools_give_one_verdict_and_one_set_of_steps(project, plain_origin):
    plain_origin.routes |= routes(turns([("weather", {"city": c}) for c in "abcdef"], "Mild."))
    plain_origin.routes["/weather"] = lambda call: call.query
    agent = [*project.agent(AGENT), plain_origin.url]
    project.record(agent)

    def replay(number):
        trace = project.path / f"{number}.trace"
        project.retape("replay", "run", "--fail-on", "suspicious", "--trace", trace, "--", *agent)
        steps = map(json.loads, trace.read_text().splitlines())
        return [(step["tool"], step["args_sha"], step["output_sha"]) for step in steps]

    with ThreadPoolExecutor(min(4, os.cpu_count())) as pool:
        runs = list(pool.map(replay, range(max(10, REPLAYS))))
    assert len(set(map(tuple, runs))) > 1, "the tools never raced"
    assert len({tuple(sorted(run)) for run in runs}) == 1 and len(runs[0]) == 14
