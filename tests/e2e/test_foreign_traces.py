import json

import pytest


def line(run_id, step, tool="search", sha="a1b2c3d4", **more):
    fields = {"run_id": run_id, "step": step, "tool": tool, "args": {"q": "x"}, "output_sha": sha}
    return json.dumps(fields | {"tokens": 5, "ts": "2026-03-02T12:00:00Z"} | more)


TWO_RUNS = [line("r1", 1), line("r1", 2), line("r2", 1, sha="ffff0000")]


@pytest.mark.parametrize(("start", "between"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_minimal_traces_show_a_repeat_and_a_drift(project, start, between):
    (project.path / "t.jsonl").write_bytes((start + between.join(TWO_RUNS)).encode())
    for command, status in (("diff", 0), ("check", 1)):
        text = project.retape(command, "t.jsonl", status=status).stdout
        assert "step 1 and step 2 repeat" in text
        assert "search drifted: 2 distinct outputs" in text
    assert len(project.steps("t.jsonl")) == 3


def test_two_tools_with_equal_arguments_are_not_the_same_call(project):
    project.write("t.jsonl", "\n".join([line("r", 1, "a"), line("r", 2, "b")]))
    assert json.loads(project.retape("check", "t.jsonl", "--json").stdout)["findings"] == []


def test_other_habits_of_writing_a_trace_read_the_same(project):
    project.write("a.jsonl", line("r1", 1, sha="a1b2c3d4" * 8))
    project.write("b.jsonl", line(7, "1", sha="A1B2", ts=1772452800, tokens=None, kind="Tool", x=1))
    assert (
        json.loads(project.retape("diff", "a.jsonl", "b.jsonl", "--json").stdout)["findings"] == []
    )


def test_the_settings_give_a_foreign_tool_its_effect(project):
    project.write("t.jsonl", "\n".join(TWO_RUNS[:2]))
    project.write("retape.toml", '[tools.search]\neffect = "write"')
    assert project.retape("check", "t.jsonl", status=1).stdout.startswith("fatal  repeat")


@pytest.mark.parametrize("bad", ['{"run_id": "r"}', "{", line("r1", 1, "another")])
def test_a_bad_line_is_named(project, bad):
    project.write("t.jsonl", f"{TWO_RUNS[0]}\n\n{bad}\n")
    message = project.retape("show", "t.jsonl", status=2).stderr
    assert "t.jsonl, line 3" in message and message.count("\n") == 1


@pytest.mark.installed
def test_loose_shows_every_difference_in_one_rerun(project, origin):
    origin.routes["*"] = lambda call: call.query

    def agent(n):
        return ["curl", "-sSf", "--fail-early", f"{origin.url}/a?n={n}", f"{origin.url}/b?m={n}"]

    recorded = project.preloaded.record(agent(1))
    loose = project.replay(agent(2), "--loose", status=1)
    assert loose.stdout == recorded.stdout
    assert [
        (f["pattern"], f["changes"][0]["path"], f["caused_by"]) for f in loose.report["findings"]
    ] == [
        ("changed", "$.n", None),
        ("changed", "$.m", None),
    ]


@pytest.mark.installed
def test_a_secret_in_another_programs_trace_reaches_no_report(project):
    keys = [f"sk-{letter * 24}1" for letter in "ab"]
    lines = [line(key[3], 1, args={"note": key, "password": f"hunter-{key[3]}"}) for key in keys]
    project.write("t.jsonl", "\n".join(lines))
    flags = [f"--report=r.{suffix}" for suffix in ("json", "html", "md", "xml")]
    shown = project.retape("diff", "t.jsonl", *flags).stdout
    assert "$.password" in shown
    for secret in (*keys, "hunter-"):
        assert secret not in shown and project.files_holding(secret) == ["t.jsonl"]
