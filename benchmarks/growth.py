"""What each replay adds to .retape, `retape ui` over many runs, and `serve` with many open runs."""

import base64
import http.client
import itertools
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from timing import RETAPE, medians, once, process, row

from retape.cassettes.traces.steps import Run, Step
from retape.history import store

sys.path.append(str(Path(__file__).parents[1]))

from tests.support.origin import Origin

TURNS, RUNS, STEPS_A_RUN = 40, 5000, 50
OPEN_RUNS, OPEN_FILES = 2000, 1024
CHAT = "/v1/chat/completions"

AGENT = """
import json, sys, urllib.request
for path, body in json.load(open("requests.json")):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(sys.argv[1] + path, json.dumps(body).encode(), headers)
    urllib.request.urlopen(request).read()
"""


def image(number):
    """200 kB, which is under the size at which a trace holds only a summary."""
    data = random.Random(number).randbytes(150_000)
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def user(content):
    return {"role": "user", "content": content}


def chat(messages, **message):
    choice = {"message": {"role": "assistant", "content": "Done.", **message}}
    return CHAT, {"model": "m", "messages": messages}, {"choices": [choice]}


def images_in_requests(n):
    return [chat([user([{"type": "image_url", "image_url": {"url": image(n)}}])])]


def images_in_tool_results(n):
    function = {"name": "screenshot", "arguments": "{}"}
    asked = {"content": None, "tool_calls": [{"id": f"c{n}", "function": function}]}
    result = {"role": "tool", "tool_call_id": f"c{n}", "content": image(n)}
    first = [user(f"Look at page {n}.")]
    return [chat(first, **asked), chat([*first, {"role": "assistant", **asked}, result])]


def images_in_responses(n):
    return [("/v1/images/generations", {"prompt": f"Cat {n}."}, {"data": [{"url": image(n)}]})]


def embeddings(n):
    numbers = random.Random(n)
    vector = [round(numbers.random(), 8) for _ in range(1536)]
    answer = {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": vector}]}
    return [
        ("/v1/embeddings", {"model": "m", "input": f"Text {n}."}, answer),
        ("/index/search", {"vector": vector}, {"found": [n]}),
    ]


def a_long_system_prompt(n):
    prompt = {"role": "system", "content": "Answer briefly, and cite the order. " * 3000}
    return [chat([prompt, user(f"Where is order {n}?")])]


@contextmanager
def origin(answers):
    """Gives the URL of a server that sends these answers in turn."""
    with Origin() as server:
        server.routes["*"] = lambda call: next(answers)
        yield f"http://127.0.0.1:{server.server_port}"


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob(".retape/**/*") if file.is_file())


def added_by_replays(workload, folder):
    """The bytes that the first replay adds, and those that the second adds."""
    calls = [call for n in range(TURNS) for call in workload(n)]
    (folder / "requests.json").write_text(json.dumps([call[:2] for call in calls]))
    (folder / "agent.py").write_text(AGENT)
    with origin(answers := (call[2] for call in calls)) as url:
        agent = "run", "--", sys.executable, "agent.py", url
        process(RETAPE, "record", *agent, cwd=folder)()
    assert next(answers, None) is None
    sizes = [stored_bytes(folder)]
    for _ in range(2):
        process(RETAPE, "replay", *agent, cwd=folder)()
        sizes.append(stored_bytes(folder))
    return sizes[1] - sizes[0], sizes[2] - sizes[1]


def tool_filter(folder):
    """Only the oldest run used the tool, so the filter has to consider every run."""
    for number in range(RUNS):
        run_id = f"run-{number}"
        steps = [
            Step(run_id, n, f"tool_{n % 7}" if number else "rare", {"order": n}, f"{n:064x}")
            for n in range(1, STEPS_A_RUN + 1)
        ]
        store.save(Run(run_id, steps), "record", Path("run.jsonl"), project=folder)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([RETAPE, "ui"], cwd=folder, text=True, **pipes) as ui:
        address = ui.stdout.readline().split("/")[2]

        def page(path, run_id):
            connection = http.client.HTTPConnection(address)
            connection.request("GET", path)
            assert f"/runs/{run_id}" in connection.getresponse().read().decode()
            connection.close()

        jobs = {
            "filter": lambda: page("/?tool=rare", "run-0"),
            "list": lambda: page("/", f"run-{RUNS - 1}"),
        }
        try:
            first, later = once(jobs["filter"]), medians(jobs)
        finally:
            ui.terminate()
    row(f"tool filter over {RUNS:,} runs, as the first page", f"{first * 1000:.0f} ms")
    row("  as a later page", f"{later['filter'] * 1000:.0f} ms")
    row("  against the list with no filter", f"{later['filter'] / later['list']:.2f}")


def open_runs(folder):
    """No run is idle for long enough to end, so all are open when the service is stopped."""

    def limit_open_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    command = RETAPE, "serve", "shop", "--record", "--idle", "3600"
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, cwd=folder, preexec_fn=limit_open_files, **options) as serve,
        origin(itertools.repeat({})) as url,
    ):
        try:
            address = re.search(r"http://([\d.:]+)", serve.stderr.readline())[1]
            threading.Thread(target=serve.stderr.read, daemon=True).start()
            for number in range(OPEN_RUNS):
                connection = http.client.HTTPConnection(address)
                connection.request("POST", f"/{url}/orders", "{}", {"X-Retape-Run": f"j{number}"})
                connection.getresponse().read()
                connection.close()
        finally:
            serve.terminate()
        ending = once(serve.wait)
    saved = len(list(folder.glob("cassettes/shop/*.jsonl")))
    row(f"{OPEN_RUNS:,} open runs with {OPEN_FILES:,} descriptors: runs saved", f"{saved:,}")
    row("  exit status", serve.returncode)
    row("  time to save them all", f"{ending:.1f} s")


def main():
    in_images = images_in_requests, images_in_tool_results, images_in_responses
    for workload in (*in_images, embeddings, a_long_system_prompt):
        with tempfile.TemporaryDirectory() as folder:
            first, second = added_by_replays(workload, Path(folder))
        name = workload.__name__.replace("_", " ")
        row(f"{name}: the first replay adds", f"{first / 1000:,.0f} kB")
        row("  the second adds", f"{second / 1000:,.0f} kB")
    for benchmark in (tool_filter, open_runs):
        with tempfile.TemporaryDirectory() as folder:
            benchmark(Path(folder))


if __name__ == "__main__":
    main()
