"""Builds trace lines, and stores them as local runs."""

import contextlib
import json
from pathlib import Path

from retape.cassettes import jsons
from retape.cassettes.traces import trace_file
from retape.history import store


def step(run_id, number, tool="search", args=None, **more):
    sha = jsons.sha(more.get("output"))
    fields = {"tool": tool, "args": args, "output_sha": sha, "tokens": 0}
    return {"run_id": run_id, "step": number, "ts": "2025-03-01T09:00:00Z", **fields, **more}


def keep(folder, *runs):
    """Stores runs as if they had been made in `folder`, oldest first."""
    with contextlib.chdir(folder):
        for lines in runs:
            steps = [trace_file.decode(json.dumps(line).encode()) for line in lines]
            store.save(trace_file.assemble(steps[0].run_id, steps), "record", Path("c.jsonl"))
