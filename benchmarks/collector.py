"""How fast the collector takes lines, and whether reads slow down as it fills, on SQLite."""

import http.client
import json
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

from timing import RETAPE, medians, row

SMALL, LARGE, BATCH, STEPS_A_RUN = 10_000, 1_000_000, 1000, 50
START = datetime(2025, 1, 1, tzinfo=UTC)


def line(number):
    run, step = divmod(number, STEPS_A_RUN)
    return json.dumps(
        {
            "run_id": f"run-{run}",
            "step": step + 1,
            "tool": "rare" if number == 0 else f"tool_{step % 7}",
            "args": {"query": f"the state of order {step}", "limit": 20},
            "output_sha": f"{step + (run % 2 and step == 30):064x}",
            "tokens": 120,
            "ts": (START + timedelta(seconds=number)).isoformat(),
        }
    )


def start(stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command = [RETAPE, "collector", "--port", "0"]
    process = stack.enter_context(
        subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    )
    stack.callback(process.terminate)
    address = re.search(r"http://(\S+)", process.stderr.readline())[1]

    def ask(path, body=None):
        connection = http.client.HTTPConnection(address)
        connection.request("POST" if body else "GET", path, body)
        answer = connection.getresponse()
        data = answer.read()
        connection.close()
        assert answer.status == 200, data
        return data

    ask("/healthz")
    return ask


def fill(ask, lines):
    """Lines a second, counting only the time that the collector took."""
    seconds = 0
    for first in range(0, lines, BATCH):
        body = "\n".join(map(line, range(first, first + BATCH))).encode()
        began = time.perf_counter()
        receipt = ask("/v1/traces", body)
        seconds += time.perf_counter() - began
        assert json.loads(receipt)["stored"] == BATCH
    return lines / seconds


def main():
    with ExitStack() as stack:
        collectors = {size: start(stack) for size in (SMALL, LARGE)}
        for size, ask in collectors.items():
            rate = fill(ask, size)
            row(f"lines a second, {size:,} in batches of {BATCH:,}", f"{rate:,.0f}")
        for path in ("/v1/runs", "/v1/runs?tool=tool_3", "/v1/runs?tool=rare", "/v1/diff", "/"):
            jobs = {size: lambda ask=ask, path=path: ask(path) for size, ask in collectors.items()}
            seconds = medians(jobs, rounds=101)
            ratio = seconds[LARGE] / seconds[SMALL]
            small, large = (f"{seconds[size] * 1000:.1f} ms" for size in (SMALL, LARGE))
            row(f"GET {path}, {small} then {large}", f"{ratio:.2f}x")


if __name__ == "__main__":
    main()
