"""`record --output`, and the exception that ends a failed agent."""

import os
import signal

import pytest

from tests.support.programs import needs_node

KEY = "sk-test-9fQ2xLm7Zp4Rv8Tn1Bw6"


@pytest.fixture
def origin(origin):
    origin.routes["*"] = lambda call: {"ok": True}
    return origin


def agent(project, origin, rest):
    start = "import os, sys, time, uuid, random, urllib.request\n"
    return project.agent(f"{start}urllib.request.urlopen({origin.url!r}).read()\n{rest}\n")


def fatal(result):
    return [f for f in result.report["findings"] if f["severity"] == "fatal"]


@pytest.mark.installed
def test_output_is_shown_kept_redacted_and_compared_through_noise(project, origin):
    source = (
        "key = os.environ['SHOP_API_KEY']\n"
        "for part in key[:9], key[9:]: print(part, end='', flush=True)\n"
        "print('\\n', uuid.uuid1(), time.time(), os.getcwd())\n"
        "print('answer:', os.environ['ANSWER'])"
    )
    command, env = agent(project, origin, source), {"SHOP_API_KEY": KEY, "ANSWER": "42"}
    assert KEY in project.record(command, "--output", env=env).stdout
    files = [path for path in project.path.rglob("*.json*") if path.is_file()]
    assert files and not any(KEY[9:] in path.read_text() for path in files)
    same = project.replay(command, "--save", "copy", env={"ANSWER": "\x1b[1m42\x1b[0m"})
    assert "\x1b[1m42" in same.stdout
    project = project.preloaded
    project.retape("diff", "run", "last")
    assert "  answer: 42" in project.retape("show", "copy").stdout

    changed = project.replay(command, env={"ANSWER": "None"}, status=1)
    [finding] = fatal(changed)
    assert finding["pattern"] == "output" and "answer: None" in finding["changes"][0]["new"]
    assert "answer: None" in project.retape("diff", "run", "last", status=1).stdout

    project.retape("refresh", "run", "--", *command, env=env | {"ANSWER": "43"})
    project.replay(command, env={"ANSWER": "43"})


def test_learn_writes_a_rule_for_the_output_that_leaves_the_answer_checked(project, origin):
    source = "print('job', os.urandom(8).hex(), 'answer', os.environ.get('ANSWER', 42))"
    command = agent(project, origin, source)
    project.record(command, "--output")
    assert "tool = 'stdout'" in project.retape("learn", "run", "--", *command).stderr
    project.replay(command, env={"ANSWER": "43"}, status=1)


def test_a_child_that_keeps_the_pipe_neither_holds_retape_nor_loses_its_output(project):
    script = "exec 3<&0; (read line <&3; echo $line) & echo first"
    with project.fork("record", "run", "--output", "--", "sh", "-c", script) as process:
        assert process.wait(60) == 0
        assert process.communicate("late\n", 60)[0] == "first\nlate\n"
    assert '"output":{"text":"first"}' in (project.path / "cassettes/run.jsonl").read_text()


def test_a_closed_pipe_reaches_the_agent(project):
    with project.fork("record", "run", "--output", "--", "yes") as process:
        assert os.read(process.stdout.fileno(), 2) == b"y\n"
        process.stdout.close()
        assert process.wait(60) == -signal.SIGPIPE


def test_only_the_same_exception_is_reproduced(project, origin):
    command = agent(project, origin, "exec(os.environ['END'])")
    same = {"END": "raise KeyError(f'{object()} {uuid.uuid1()}')"}
    project.record(command, env=same, status=1)
    assert "reproduced the recorded failure (KeyError" in project.replay(command, env=same).stderr
    for other in ("1 / 0", "raise KeyError('user')", "sys.exit(1)"):
        result = project.replay(command, env={"END": other}, status=1)
        assert [finding["pattern"] for finding in fatal(result)] == ["outcome"]
        assert "reproduced" not in result.stderr


@needs_node
def test_another_exception_in_node_behind_a_launcher_is_not_reproduced(project):
    project.write("agent.js", "Promise.reject(new TypeError(process.env.WHY))")
    command = ["sh", "-c", "node agent.js; exit $?"]
    project.record(command, env={"WHY": "no user"}, status=1)
    assert "failure (TypeError" in project.replay(command, env={"WHY": "no user"}).stderr
    [finding] = fatal(project.replay(command, env={"WHY": "no order"}, status=1))
    assert finding["changes"] == [{"path": "exception", "old": "no user", "new": "no order"}]


def test_a_gate_over_an_unread_model_api_fails_check_and_is_said_once_in_a_replay(project, origin):
    body = '{"model": "m", "prompt": "hi"}'
    command = ["curl", "-s", "-H", "content-type: application/json", "-d", body, origin.url]
    unread = "step 1 looks like a model call"
    assert project.record(command).stderr.count(unread) == 1
    assert project.retape("show", "run").stdout.count(unread) == 1
    assert project.replay(command).stderr.count(unread) == 1
    project.write("retape.toml", '[invariants]\nmax_tokens = 9\nforbidden = ["rm"]\n')
    said = "max_tokens, forbidden cannot be checked"
    assert said in project.retape("check", "run", status=1).stdout
    result = project.replay(command, "--live", "tools")
    assert result.stderr.count(said) == result.stderr.count(unread) == 1
    assert result.report["summary"]["requests"]["live"] == 0
