import json
import threading

import pytest
from websockets.sync.server import serve

from tests.support.responses import CALL, TEXT, event, response

SOCKET_AGENT = """
    import sys, uuid, openai

    with openai.OpenAI(api_key="k", base_url=sys.argv[1]).responses.connect() as connection:
        def ask(**request):
            metadata = {"request_id": str(uuid.uuid4())}
            connection.response.create(model="m", metadata=metadata, **request)
            return next(e.response for e in connection if e.type == "response.completed")

        first = ask(input="Where is order 17?")
        call_id = first.output[0].call_id
        result = {"type": "function_call_output", "call_id": call_id, "output": sys.argv[2]}
        print(ask(previous_response_id=first.id, input=[result]).output_text)
"""
# Sends what SOCKET_AGENT sends, and starts in a fraction of the time.
PLAIN_SOCKET_AGENT = """
    import json, sys, uuid
    from websockets.sync.client import connect

    url = sys.argv[1].replace("http", "ws") + "/responses"
    headers = dict.fromkeys(["Accept", "Content-Type"], "application/json")
    with connect(url, additional_headers=headers | {"Authorization": "Bearer k"}) as connection:
        def ask(**request):
            request |= {"model": "m", "metadata": {"request_id": str(uuid.uuid4())}}
            connection.send(json.dumps({"type": "response.create", **request}))
            events = map(json.loads, connection)
            return next(e["response"] for e in events if e["type"] == "response.completed")

        first = ask(input="Where is order 17?")
        call_id = first["output"][0]["call_id"]
        result = {"type": "function_call_output", "call_id": call_id, "output": sys.argv[2]}
        last = ask(previous_response_id=first["id"], input=[result])
        print(last["output"][0]["content"][0]["text"])
"""
BACKGROUND_AGENT = """
    import json, sys
    from urllib.request import Request, urlopen

    url, body = sys.argv[1], {"model": "m", "input": "hi", "background": True}
    headers = {"Content-Type": "application/json"}
    start = Request(f"{url}/v1/responses", json.dumps(body).encode(), headers)
    answer = json.load(urlopen(start))
    while answer["status"] != "completed":
        answer = json.load(urlopen(f"{url}/v1/responses/{answer['id']}"))
    urlopen(f"{url}/orders").read()
"""


@pytest.fixture
def socket_url():
    def handler(connection):
        for number, item in enumerate([CALL, TEXT], 1):
            connection.recv()
            connection.send(json.dumps(event("created", id=f"resp_{number}")))
            connection.send(json.dumps(event("completed", item, id=f"resp_{number}")))
        list(connection)

    with serve(handler, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.socket.getsockname()[1]}/v1"


@pytest.mark.usefixtures("quick_imports")
def test_each_call_in_a_websocket_is_a_model_step_that_replays(project, socket_url):
    agent = [*project.agent(SOCKET_AGENT), socket_url]
    project.record([*agent, "shipped"])
    steps = [(s["kind"], s["tokens"]) for s in project.steps()]
    assert steps == [("http", 0), ("model", 12), ("tool", 0), ("model", 12)]
    shown = project.retape("show", "last", "--conversation").stdout
    assert all(text in shown for text in ("Where is order 17?", "lookup", "shipped"))

    agent = [*project.agent(PLAIN_SOCKET_AGENT), socket_url]
    same = project.replay([*agent, "shipped"])
    assert (same.stdout, [f["pattern"] for f in same.report["findings"]]) == ("ok\n", ["noise"])
    changed = project.replay([*agent, "lost"], status=1)
    assert [f["tool"] for f in changed.report["findings"] if f["pattern"] == "drift"] == ["lookup"]


def test_live_tools_sends_a_tools_call_and_no_poll(project, plain_origin):
    polls = iter([response(status="in_progress"), response(CALL)])
    plain_origin.routes = {
        "/v1/responses": lambda call: response(status="queued"),
        "/v1/responses/resp_1": lambda call: next(polls),
        "/orders": lambda call: {"state": "shipped"},
    }
    agent = [*project.agent(BACKGROUND_AGENT), plain_origin.url]
    project.record(agent)
    plain_origin.calls.clear()
    project.replay(agent, "--live", "tools")
    assert [path for _, path, _ in plain_origin.calls] == ["/orders"]
    steps = [(s["kind"], s["tokens"]) for s in project.steps()]
    assert steps == [("model", 12), ("http", 0), ("http", 0), ("tool", 0), ("http", 0)]
