"""What runs, show, diff and replay say about plain HTTP calls."""

import json
import re

import pytest

from tests.support.origin import Origin
from tests.support.project import Project

FIELDS = {"run_id", "step", "tool", "args", "output_sha", "tokens", "ts", "kind", "args_sha"}
FIELDS |= {"output", "schema", "effect", "parents", "latency_ms", "status", "source"}
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def url():
    with Origin() as origin:
        origin.routes["*"] = lambda call: {"query": call.query}
        yield origin.url


@pytest.fixture(scope="module")
def agent(url):
    """Makes an agent that fetches some paths, and swallows every error."""

    def command(*paths, status=0):
        return ["sh", "-c", f'curl -s "$@"; exit {status}', "sh", *(f"{url}/{p}" for p in paths)]

    return command


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, home, certificate, agent):
    project = Project(tmp_path_factory.mktemp("recorded"), home, certificate).preloaded
    project.record(agent("issues?page=2", "users"), "--trace", "out/trace.jsonl")
    return project


def patterns(report):
    return [(finding["pattern"], finding["severity"]) for finding in report["findings"]]


def test_show_finds_a_run_by_name_file_or_id(recorded):
    steps = recorded.steps("run")
    assert [step["step"] for step in steps] == [1, 2]
    assert steps[0].keys() >= FIELDS
    assert steps[0]["output"] == {"query": {"page": "2"}}
    for name in ("cassettes/run.jsonl", "out/trace.jsonl", steps[0]["run_id"]):
        assert recorded.steps(name) == steps
    tree = recorded.retape("show", "run").stdout
    assert tree.index(steps[0]["run_id"]) < tree.index("/issues") < tree.index("/users")


def test_the_latest_run_is_last_and_heads_the_list(recorded, agent):
    result = recorded.replay(agent("issues?page=2", "users"), "--trace", "again.jsonl")
    assert (result.report["verdict"], patterns(result.report)) == ("pass", [])
    steps = recorded.steps("last")
    assert steps == recorded.steps("again.jsonl")
    assert {step["source"] for step in steps} == {"cassette"}
    rows = recorded.retape("runs").stdout.splitlines()
    assert steps[0]["run_id"] in rows[1] and "replay" in rows[1] and "record" in rows[-1]
    (listed,) = json.loads(recorded.retape("runs", "-n1", "--json").stdout)
    assert (listed["run_id"], listed["steps"]) == (steps[0]["run_id"], 2)


@pytest.mark.parametrize(
    ("paths", "agent_status", "pattern", "severity", "status"),
    [
        (["issues?page=1", "users"], 0, "changed", "fatal", 1),
        (["issues?page=2", "users", "teams"], 0, "added", "fatal", 1),
        (["issues?page=2"], 0, "missing", "fatal", 1),
        (["users", "issues?page=2"], 0, "reordered", "expected", 0),
        (["issues?page=2", "users"], 5, "outcome", "fatal", 1),
    ],
)
def test_replay_and_diff_agree_on_each_difference(
    recorded, agent, paths, agent_status, pattern, severity, status
):
    result = recorded.replay(agent(*paths, status=agent_status), status=status)
    assert patterns(result.report) == [(pattern, severity)]
    assert pattern in result.stderr
    later = recorded.retape("diff", "run", "last", "--json", status=status)
    assert json.loads(later.stdout) == result.report


def test_a_swallowed_miss_fails_and_names_the_path_and_both_values(recorded, agent):
    result = recorded.replay(agent("issues?page=1", "users"), status=1)
    (change,) = result.report["findings"][0]["changes"]
    assert change["path"].endswith("page") and (int(change["old"]), int(change["new"])) == (2, 1)
    assert change["path"] in result.stderr and change["path"] in result.stdout
    assert result.report["summary"]["runs"][1]["exit_code"] == 0


def test_the_same_exit_status_passes_and_says_so_and_a_fix_is_expected(project, agent):
    project.record(agent("users", status=3), status=3)
    assert "status 3, as the recording did" in project.replay(agent("users", status=3)).stderr
    assert patterns(project.replay(agent("users")).report) == [("outcome", "expected")]


@pytest.mark.installed
def test_diff_compares_the_two_latest_and_a_live_change_is_only_suspicious(project, agent):
    project.preloaded.record(agent("issues?page=2"), name="a")
    assert "only one run" in project.retape("diff", status=2).stderr
    project.preloaded.record(agent("issues?page=3"), name="b")
    assert "changed" in project.retape("diff", "--report", "out/r.json").stdout
    report = json.loads((project.path / "out/r.json").read_text())
    assert patterns(report) == [("changed", "suspicious")]
    named = project.retape("diff", "a", "b", "--json", "--fail-on", "suspicious", status=1)
    assert json.loads(named.stdout)["findings"] == report["findings"]


def test_control_characters_in_recorded_text_never_reach_the_terminal(project):
    text = "\x1b]0;title\x07\x9b2J\x7f\r\u202e"
    for name in "ab":
        step = {"run_id": name + text, "step": 1, "tool": text, "args": {text: name + text}}
        step |= {"output_sha": "ab", "tokens": 0, "ts": "2026-01-01T00:00:00Z", "status": text}
        project.write(f"{name}.jsonl", json.dumps(step))
    for command in (["show", "a.jsonl"], ["diff", "a.jsonl", "b.jsonl"]):
        for flags in ([], ["--json"]):
            printed = project.retape(*command, *flags, text=False).stdout.decode()
            assert "title" in printed and not CONTROL.search(printed)
    assert project.steps("a.jsonl")[0]["tool"] == text
