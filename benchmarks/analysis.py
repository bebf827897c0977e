"""How diff scales, and how check compares with a plain script."""

import json
import random
import sys
import tempfile
from pathlib import Path

from timing import RETAPE, medians, process, row

from retape import startup
from retape.cassettes import jsons
from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.replayer.findings.comparison import diff

PLAIN_SCRIPT = """
import collections, hashlib, json, sys
groups = collections.defaultdict(list)
for line in open(sys.argv[1]):
    step = json.loads(line)
    key = hashlib.sha256(json.dumps(step["args"], sort_keys=True).encode()).hexdigest()
    groups[step["tool"], key].append(step["output_sha"])
print(len(groups))
"""


def line(run_id, number, tool, args, result, **more):
    fields = {"run_id": run_id, "step": number, "tool": tool, "args": args}
    rest = {"output_sha": jsons.sha(result), "tokens": 10, "ts": "2026-03-02T12:00:00Z"}
    return json.dumps(fields | rest | more) + "\n"


def two_runs(path, size):
    """In the second, 2% of steps each are changed, dropped, added and answered differently."""
    rng, lines = random.Random(1), []
    old = [(f"tool{n % 20}", {"id": n, "q": f"topic {n % 97}"}, {"n": n}) for n in range(size)]
    new = []
    for tool, args, output in old:
        new += rng.choices(
            [
                [(tool, args, output)],
                [(tool, args | {"q": "other"}, output)],
                [],
                [(tool, args, output), ("extra", args, output)],
                [(tool, args, {"n": -1})],
            ],
            [92, 2, 2, 2, 2],
        )[0]
    for run_id, calls in (("old", old), ("new", new)):
        for n, call in enumerate(calls, 1):
            lines.append(line(run_id, n, *call, output=call[2], parents=[n - 1] * (n % 5 != 1)))
    path.write_text("".join(lines))
    return lambda: diff(*trace_file.read(path), Settings())


def minimal_lines(path, count):
    """Runs of 100 steps over 20 tools; a call recurs in about five runs, and 1% of answers vary."""
    rng = random.Random(2)
    with path.open("w") as file:
        for n in range(count):
            call = rng.randrange(count // 5)
            args = {"id": call, "query": f"topic {call % 977}", "limit": 20}
            output = [call, rng.random() < 0.01]
            file.write(line(f"run{n // 100}", n % 100 + 1, f"tool{call % 20}", args, output))


startup.collect_garbage_rarely()  # As the command does.
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    sizes = {size: two_runs(folder / f"{size}.jsonl", size) for size in (1000, 10000)}
    took = medians(sizes, rounds=9)
    row("read and diff: 10,000 steps / 1,000", f"{took[10000] / took[1000]:.1f}")

    minimal_lines(folder / "big.jsonl", 300_000)
    took = medians(
        {
            "plain": process(sys.executable, "-c", PLAIN_SCRIPT, "big.jsonl", cwd=folder),
            "check": process(RETAPE, "check", "big.jsonl", cwd=folder, statuses=(1,)),
        },
        rounds=3,
    )
    ratio = took["check"] / took["plain"]
    row("check on 300,000 lines / a plain script", f"{ratio:.2f}")
