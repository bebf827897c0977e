"""Agents that make calls at once replay as they were recorded, and real changes still fail."""

import itertools
import json
import time

import pytest

from tests.support.programs import needs_node
from tests.support.project import REPLAYS

PRELUDE = """
    import asyncio, json, os, sys, threading, time, urllib.request
    from concurrent.futures import ThreadPoolExecutor, as_completed
    URL, CHANGE = sys.argv[1], os.environ.get("CHANGE")

    def post(path, body):
        request = urllib.request.Request(URL + path, json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        return json.load(urllib.request.urlopen(request))

    def in_threads(work):
        results = [None] * 5
        def run(n):
            results[n] = work(n)
        threads = [threading.Thread(target=run, args=[n]) for n in range(5)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        return results
"""

# A replay starts the callers' requests in the reverse of the recorded order.
EQUAL_PROMPTS = """
    def delay(n):
        return 0.01 * (n if CHANGE == "recording" else 4 - n)

    def ask(send):
        return lambda n: time.sleep(delay(n)) or send()

    async def gathered(client, read):
        async def one(n):
            await asyncio.sleep(delay(n))
            return await read(await client.post(URL + "/ask", json="idea"))
        async with client:
            return await asyncio.gather(*map(one, range(5)))

    async def main():
        async def read(response):
            return response.json()
        post("/join", await gathered(httpx2.AsyncClient(), read))
        post("/join", await gathered(aiohttp.ClientSession(), lambda response: response.json()))

    ideas = in_threads(ask(lambda: post("/ask", "idea")))
    post("/join", ideas[::-1] if CHANGE == "swap" else ideas)
    # A swap has ended the agent by now, which spares that replay these imports.
    import aiohttp, contextvars, httpx, httpx2, multiprocessing, requests, subprocess
    for client in (requests.Session(), httpx.Client()):
        work = ask(lambda: client.post(URL + "/ask", json="idea").json())
        with ThreadPoolExecutor(3) as pool:
            futures = [pool.submit(contextvars.copy_context().run, work, n) for n in range(5)]
        post("/join", [future.result() for future in futures])
    asyncio.run(main())
    code = "import sys, time, urllib.request as u; time.sleep(float(sys.argv[2]));"
    code += "print(u.urlopen(sys.argv[1] + '/ask').read())"
    commands = [[sys.executable, "-c", code, URL, str(delay(n))] for n in (0, 4)]
    children = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True) for c in commands]
    post("/join", [child.communicate()[0] for child in children])
"""

NODE = """
    const url = process.argv[2];
    const post = (path, body) =>
      fetch(url + path, { method: "POST", body: JSON.stringify(body) }).then((r) => r.json());
    const get = () => new Promise((done) =>
      require(url.split(":")[0]).get(url + "/ask", (r) => r.on("data", (d) => done(`${d}`))));
    (async () => {
      await post("/join", await Promise.all([0, 1, 2, 3, 4].map(() => post("/ask", "idea"))));
      await post("/join", await Promise.all([0, 1, 2, 3, 4].map(get)));
    })();
"""

SUB_AGENTS = """
    def sub_agent(n):
        messages = [{"role": "user", "content": f"Review part {n}"}]
        def turn():
            body = {"model": "m", "messages": messages}
            return post("/v1/chat/completions", body)["choices"][0]["message"]
        time.sleep(0.01 * (n if CHANGE == "recording" else 4 - n))
        messages.append(turn())
        files = post("/ask", {}) if sys.argv[2] == "http" else [f"{n}.py"]
        call = messages[-1]["tool_calls"][0]["id"]
        messages.append({"role": "tool", "tool_call_id": call, "content": json.dumps(files)})
        if not (CHANGE == "drop" and n == 2):
            turn()
    in_threads(sub_agent)
"""

AS_COMPLETED = """
    waits = [0.15, 0.03, 0.09][: 2 if CHANGE == "drop" else 3]
    with ThreadPoolExecutor(1 if CHANGE == "sequential" else 3) as pool:
        futures = [pool.submit(post, "/wait", wait) for wait in waits]
        ended = [future.result() for future in as_completed(futures)]
    print(ended)
    if sys.argv[2:]:
        post("/join", ended)
"""

RETRIES = """
    import urllib3
    sleep, slept = time.sleep, []
    time.sleep = lambda seconds: slept.append(seconds) or sleep(seconds)
    ask = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}
    retries = urllib3.Retry(3, status_forcelist=[429], backoff_factor=0.5)
    calls = [lambda: urllib3.PoolManager(retries=retries).request("GET", URL + "/plain")]
    if CHANGE != "no SDK":
        import openai
        client = openai.OpenAI(base_url=URL, api_key="k")
        calls.append(lambda: client.chat.completions.create(**ask))
    list(ThreadPoolExecutor().map(lambda call: call(), calls))
    print(json.dumps([seconds for seconds in slept if seconds > 0.01]))
"""


def serve(origin):
    numbers = itertools.count()

    def ask(call):
        number = next(numbers)
        time.sleep(0.01 * (number * 3 % 5))
        return {"answer": f"answer {number}"}

    def chat(call):
        number, message = next(numbers), {"role": "assistant", "content": "Done."}
        time.sleep(0.01 * (number * 3 % 5))
        if len(call.json["messages"]) == 1:
            function = {"name": "list_files", "arguments": "{}"}
            calls = [{"id": f"call_{number}", "type": "function", "function": function}]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        return {"id": f"r{number}", "choices": [{"message": message, "finish_reason": "stop"}]}

    origin.routes["/ask"], origin.routes["/v1/chat/completions"] = ask, chat
    origin.routes["/join"] = lambda call: {}
    origin.routes["/wait"] = lambda call: time.sleep(call.json) or call.json
    return origin.url


@pytest.mark.usefixtures("quick_imports")
def test_equal_prompts_get_their_callers_answers_and_a_real_swap_fails(project, origin):
    command = [*project.agent(PRELUDE + EQUAL_PROMPTS), serve(origin)]
    project.record(command, env={"CHANGE": "recording"})
    project.replay(command)
    project.replay(command, env={"CHANGE": "swap"}, status=1)


@needs_node
def test_node_requests_are_told_apart_by_their_order_of_creation(project, origin):
    command = ["node", project.write("agent.cjs", NODE), serve(origin)]
    project.record(command, env={"NODE_EXTRA_CA_CERTS": project.env["SSL_CERT_FILE"]})
    lines = map(json.loads, project.cassette().read_text().splitlines())
    labels = [line["caller"] for line in lines if "caller" in line]
    assert sorted(labels) == sorted(f"request.{n}" for n in [1, 2, 3, 4, 5, 1] * 2)
    project.replay(command)


@pytest.mark.parametrize("tool", ["local", "http"])
def test_sub_agents_with_equal_tool_calls_replay_and_a_dropped_call_fails(project, origin, tool):
    command = [*project.agent(PRELUDE + SUB_AGENTS), serve(origin), tool]
    project.record(command, env={"CHANGE": "recording"})
    project.replay(command)
    project.replay(command, env={"CHANGE": "drop"}, status=1)


@pytest.mark.installed
def test_calls_joined_as_they_complete_replay_in_the_recorded_order(project, origin):
    command = [*project.agent(PRELUDE + AS_COMPLETED), serve(origin), "join"]
    project.preloaded.record(command)
    project.replay(command)
    project.preloaded.replay(command, env={"CHANGE": "drop"}, status=1)


def test_an_agent_that_is_now_sequential_gets_every_answer(project, origin):
    command = [*project.agent(PRELUDE + AS_COMPLETED), serve(origin)]
    project.record(command)
    assert project.replay(command, env={"CHANGE": "sequential"}).stdout == "[0.15, 0.03, 0.09]\n"


@pytest.mark.usefixtures("quick_imports")
def test_a_recorded_retry_after_costs_no_wait_unless_the_replay_is_paced(project, origin):
    def limited_twice(call):
        if [path for _, path, _ in origin.calls].count(call.path) <= 2:
            return call.reply({}, 429, {"Retry-After": "1"})
        return {}

    origin.routes["*"] = limited_twice
    command = [*project.agent(PRELUDE + RETRIES), origin.url]
    assert len(json.loads(project.record(command).stdout)) == 4
    result = project.replay(command)
    assert json.loads(result.stdout) == [] and "drift" not in result.stderr
    paced = project.replay(command, "--pace", env={"CHANGE": "no SDK"}, status=1)
    assert len(json.loads(paced.stdout)) == 2


def test_labels_are_relative_to_the_block_of_an_in_process_run(project, origin):
    source = """
    import retape

    def fan_out(delay):
        post("/join", in_threads(lambda n: time.sleep(0.01 * delay(n)) or post("/ask", "idea")))

    if CHANGE == "recording":
        with retape.record("run"):
            fan_out(lambda n: n)
    for _ in range(int(sys.argv[2])):
        in_threads(str)
        with retape.replay("run"):
            fan_out(lambda n: 4 - n)
    """
    command = [*project.agent(PRELUDE + source), serve(origin), REPLAYS]
    project.run(*command, env={"CHANGE": "recording"})
    assert len(origin.calls) == 6


def test_streams_complete_in_the_recorded_order_for_an_agent_with_no_shim(project, origin):
    def events(call):
        yield b"data: start\n\n"
        time.sleep(float(call.query["s"]))
        yield b"data: end\n\n"

    origin.routes["*"] = lambda call: call.stream(events(call))
    script = 'for s in 0.3 0.1 0.2; do (curl -so /dev/null "$0/?s=$s"; echo $s) & done; wait'
    command = ["sh", "-c", script, origin.url]
    recorded = project.record(command).stdout
    assert project.replay(command).stdout == recorded
