import json

import pytest

from retape.cassettes import jsons


@pytest.mark.installed
def test_the_command_sums_up_the_calls_and_the_mismatches(project):
    lines = [
        {"run_id": "r", "step": n, "tool": tool, "args": {"q": 1}, "tokens": 0, "ts": ""}
        | {"output_sha": jsons.sha(tool)[:8]}
        for n, tool in enumerate("abc", 1)
    ]
    project.write("t.jsonl", "\n".join(map(json.dumps, lines)))
    project.write("fakes/tools.py", "def call(tool, args): return tool.replace('c', 'x')")
    result = project.retape("check", "t.jsonl", "--mock", "fakes.tools:call", status=1)
    assert "3 unique calls, 1 mock mismatch" in result.stdout
