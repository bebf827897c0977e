"""edited.py [EDIT]: replay and diff after one edit, as multiples of the same work without it.

EDIT is `prompt` (the default), `tool`, `task` or `result`, or the noise `id` or `clock`; see
tool_agent.py. `prompt+result-ids` edits the prompt of an agent whose every tool result holds a
fresh id. A step is a model call or a tool call, so each turn of the agent is two steps.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import RETAPE, medians, process, row

sys.path.append(str(Path(__file__).parents[1]))

from tests.support.origin import Origin

AGENT = Path(__file__).with_name("tool_agent.py")
EDIT = sys.argv[1] if sys.argv[1:] else "prompt"


def model(call):
    """Asks for one tool in each answer, under a new call id, as a provider does."""
    call.server.calls.clear()  # The bodies of a long run would fill the memory.
    turn = call.body.count(b'"tool_call_id"')
    name = ("order", "invoice", "parcel")[turn % 3]
    function = {"name": name, "arguments": json.dumps({"number": turn * 7919 % 100003})}
    asked = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
    message = {"role": "assistant", "content": f"Next, {name} {turn}.", "tool_calls": [asked]}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}


def judged(*command, roots, **options):
    """A job that runs a whole process, whose summary must count this many root causes."""

    def job():
        result = subprocess.run([RETAPE, *command], capture_output=True, text=True, **options)
        summary = (result.stdout + result.stderr).splitlines()[-1]
        found = sum(f" 1 {severity}" in summary for severity in ("fatal", "suspicious"))
        assert summary.startswith(("PASS", "FAIL")) and found == roots, summary

    return job


def compare(steps, url, folder):
    agent = "--", sys.executable, AGENT, str(steps // 2)
    environ = {"PATH": os.environ["PATH"], "HOME": folder, "OPENAI_BASE_URL": url}
    same = {"cwd": folder, "env": environ}
    edited = {"cwd": folder, "env": environ | {"EDIT": EDIT}}
    is_noise = EDIT in ("id", "clock")
    roots = int(not is_noise)

    process(RETAPE, "record", "plain", *agent, **same)()
    noise = EDIT if is_noise else EDIT.partition("+")[2]
    before = "noisy" if noise else "plain"
    if noise:
        process(RETAPE, "record", before, *agent, cwd=folder, env=environ | {"EDIT": noise})()
    loose = "replay", before, "--loose", "--trace", "loose.jsonl"
    jobs = {
        "same": judged("replay", "plain", "--trace", "same.jsonl", *agent, roots=0, **same),
        "edited": judged(*loose, *agent, roots=roots, **edited),
    }
    took = medians(jobs, rounds=5 if steps < 1000 else 0)  # A long replay is timed once.
    row(f"unchanged replay, {steps:,} steps", f"{took['same']:.2f} s")
    row(f"--loose after an edit, {steps:,} steps", f"{took['edited'] / took['same']:.2f}")
    if steps < 1000:
        return

    process(RETAPE, "record", "after", *agent, **edited)()
    for kind, equal, other in (
        ("replay", "same.jsonl", "loose.jsonl"),
        ("recording", "plain", "after"),
    ):
        jobs = {
            "same": judged("diff", "plain", equal, roots=0, **same),
            "edited": judged("diff", before, other, roots=roots, **same),
        }
        took = medians(jobs, rounds=2)
        row(f"diff with an equal {kind}, {steps:,} steps", f"{took['same']:.2f} s")
        row(f"diff with an edited {kind}, {steps:,} steps", f"{took['edited'] / took['same']:.2f}")


def main():
    with Origin() as server:
        server.routes["*"] = model
        for steps in (300, 3000):
            with tempfile.TemporaryDirectory() as folder:
                compare(steps, f"http://127.0.0.1:{server.server_port}/v1", folder)


if __name__ == "__main__":
    main()
