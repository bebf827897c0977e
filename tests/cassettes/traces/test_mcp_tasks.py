import pytest

from retape.cassettes.kinds import kind_of
from retape.cassettes.settings import Settings
from retape.cassettes.traces import mcp_tasks, rereading
from retape.replayer.findings import checks, patterns
from tests.cassettes.kinds.test_kinds import result, rpc
from tests.support.builders import cassette
from tests.support.runs import compared, stored, traced

DONE = {"content": [{"type": "text", "text": '{"rows": 3}'}]}
CALL, POLL = rpc("tools/call", name="export", arguments={}), rpc("tasks/get", taskId="t1")
WAITING = [(POLL, result(taskId="t1", status="working"))] * 5
HANDLE = (CALL, result(resultType="task", taskId="t1", status="working"))
INLINED = [HANDLE, *WAITING, (POLL, result(taskId="t1", status="completed", result=DONE))]
FETCHED = [
    (CALL, result(task={"taskId": "t1", "status": "working"})),
    *WAITING,
    (POLL, result(taskId="t1", status="completed")),
    (rpc("tasks/result", taskId="t1"), result(**DONE)),
]


@pytest.mark.parametrize("pairs", [INLINED, FETCHED])
def test_a_task_is_one_step_with_its_result_and_polling_is_no_repeat(pairs):
    recorded = cassette(pairs)
    run = traced(recorded)
    assert [(s.tool, s.output, s.status) for s in run.steps] == [("export", {"rows": 3}, "ok")]
    assert not list(checks.check_run(run, patterns.calls(run, ()), Settings(), None))
    first = recorded.exchanges[0]
    assert "task" in kind_of(first).renewal_obstacle(first)


def test_a_failed_task_is_a_failed_step():
    failure = {"status": "failed", "error": {"code": -32603}}
    [step] = traced(cassette([HANDLE, (POLL, result(taskId="t1", **failure))])).steps
    assert (step.output, step.failed) == (failure, True)


def test_a_poll_that_missed_stays_a_step():
    run = traced(cassette([HANDLE, WAITING[0]]), sources=["cassette", "miss"])
    assert [step.source for step in run.steps] == ["cassette", "miss"]


def test_a_stored_run_that_has_polls_as_steps_equals_its_cassette(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(mcp_tasks, "resolve", lambda _: set())
        old = stored(traced(cassette(FETCHED)))
    assert len(old.steps) == len(FETCHED)
    assert compared(*rereading.comparable(old, traced(cassette(FETCHED)))) == []
