"""The built-in rules on what real tools print, for an agent that no rule names."""

import json

from tests.support import models

AGENT = """
    import json, os, subprocess, tempfile, time, urllib.request

    def shell(command):
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
        took = (time.perf_counter() - start) * 1000
        return json.dumps({"stdout": done.stdout, "stderr": done.stderr, "duration_ms": took})

    messages = [{"role": "user", "content": "Check the cart."}]
    metadata = {"session_id": os.urandom(16).hex()}
    while True:
        body = json.dumps({"model": "m", "messages": messages, "metadata": metadata}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        call = urllib.request.Request(url, body, {"content-type": "application/json"})
        messages.append(json.load(urllib.request.urlopen(call))["choices"][0]["message"])
        if not messages[-1].get("tool_calls"):
            break
        for call in messages[-1]["tool_calls"]:
            output = shell(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
"""
TEST = """
    import os, time, unittest

    class Cart(unittest.TestCase):
        def test_total(self):
            time.sleep(os.urandom(1)[0] / 5000)
            print(object(), f"(pid {os.getpid()})")
            self.assertEqual(os.environ["TOTAL"], "6")
"""
COMMIT = "git -c user.name=Dev -c user.email=dev@shop.test commit --allow-empty -m Fix"
COMMANDS = [
    "$PYTHON -m unittest discover -s $TESTS",
    'touch -d "$WHEN" cart.py && ls -la',
    f'git init -q -b main && GIT_AUTHOR_DATE="$WHEN" {COMMIT} && git log && git log --oneline',
]


def test_real_tools_replay_and_diff_clean_until_a_result_changes(project, origin):
    calls = [[("shell", {"command": command})] for command in COMMANDS]
    origin.routes.update(models.routes(models.turns(*calls, "Done.")))
    project.write("test_cart.py", TEST)
    agent = project.agent(AGENT)
    env = {**models.urls(origin), "PYTHON": agent[0], "TESTS": str(project.path), "TOTAL": "6"}
    first, second = ({**env, "WHEN": f"{day}T12:00:00"} for day in ("2020-03-02", "2021-11-25"))
    project.record(agent, env=first)
    recorded = project.cassette().read_text()
    assert all(text in recorded for text in ("Ran 1 test", "2020 cart.py", "(root-commit)"))

    def new_patterns(report):
        return {finding["pattern"] for finding in report["findings"] if finding["state"] == "new"}

    assert new_patterns(project.replay(agent, env=second).report) == {"noise"}
    project.record(agent, name="again", env=second)
    assert new_patterns(json.loads(project.retape("diff", "run", "again", "--json").stdout)) == {
        "noise"
    }
    assert (
        "FAIL: test_total" in project.replay(agent, env={**second, "TOTAL": "4"}, status=1).stderr
    )
