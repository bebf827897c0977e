"""What a replay that ended early says."""

import pytest

from retape.replayer.findings import leftovers
from tests.support.conversations import DIALECTS, conversation, replay


def polling(*statuses, prompt="help"):
    turns = [([(f"c{n}", "status", {})], [(f"c{n}", "", s, False)]) for n, s in enumerate(statuses)]
    return conversation(turns, prompt=prompt)


def test_a_pattern_that_the_run_never_reached_is_not_fixed():
    recorded = polling("waiting", "done")
    missed = replay(recorded, polling("waiting", "done", prompt="hurry"))
    for run in (missed, replay(recorded, recorded[:2], exit_code=1)):
        assert not run.report.passed
        assert [f.pattern for f in run.report.findings if f.state == "fixed"] == []


def test_a_crash_in_a_tool_names_the_tool_and_the_flag_that_fits():
    recorded = polling("done")
    for exit_code in (1, None):
        result = replay(recorded, recorded[:1], exit_code=exit_code).report
        root = result.findings[0]
        assert "The result of status" in root.message and "--tools recorded" in root.fix
    leftovers.explain(result, ["jobs.db"], "", [], ", ".join)
    assert "--scratch" in root.fix


def test_a_failure_after_the_last_result_blames_no_tool():
    recorded = polling("done")
    [finding] = replay(recorded, recorded, exit_code=1).report.findings
    assert finding.pattern == "outcome" and "--tools" not in finding.fix


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("noise_in_prompt", [False, True])
def test_a_tools_new_result_is_the_cause_though_earlier_turns_hold_noise(dialect, noise_in_prompt):
    def run(pid, content):
        results = {"start": f"PID: {pid}", "list": "cart.py", "read": content}
        turns = [([(name, name, {})], [(name, name, r, False)]) for name, r in results.items()]
        turns.insert(2, ([("top", "top", {})], [("top", "top", f"PID: {pid}", False)]))
        return conversation(turns, dialect, f"Your PID: {pid}" if noise_in_prompt else "help")

    for loose in (False, True):
        roots = replay(run(4121, "a + b"), run(5232, "a - b"), loose=loose).roots
        assert [root for root in roots if root[1] == "fatal"] == [("drift", "fatal", "read")]


@pytest.mark.parametrize("loose", [False, True])
def test_an_unchanged_replay_has_its_recordings_trace_though_no_ids_tie_the_turns(loose):
    def calls(prompt, result):
        return conversation([([("", "look", {})], [("", "look", result, False)])], "gemini", prompt)

    # The second request resumes another conversation, which holds the call that the first awaits.
    asks, answers = calls("order 1", "open")
    sent = [asks, calls("order 2", "closed")[1], answers]
    run = replay(sent, sent, loose=loose)
    recorded, replayed = ([(s.args, s.output, s.parents) for s in r.steps] for r in run.runs)
    assert run.report.passed and replayed == recorded


def in_text(results):
    """A ReAct conversation that calls `status` once for each result."""
    answer = {"role": "assistant", "content": "Action: status\nAction Input: {}"}
    history = [{"role": "system", "content": "Write Action: and Action Input: lines."}]
    sent = []
    for result in [*results, None]:
        message = answer if result else {"role": "assistant", "content": "Done."}
        body = {"model": "m", "messages": history}
        sent.append(
            (f"https://model.test{DIALECTS['chat'][0]}", body, {"choices": [{"message": message}]})
        )
        history = [*history, answer, {"role": "user", "content": f"Observation: {result}"}]
    return sent


def without_ids(results):
    turns = [([("", "status", {})], [("", "status", result, False)]) for result in results]
    return conversation(turns, "gemini")


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize("spelled", [without_ids, in_text])
def test_a_call_with_no_id_does_not_take_an_earlier_result_that_holds_noise(spelled, loose):
    recorded, sent = spelled(["PID: 4121", "busy", "done"]), spelled(["PID: 5232", "busy", "lost"])
    run = replay(recorded, sent, loose=loose)
    [root] = [f for f in run.report.findings if f.severity == "fatal" and not f.caused_by]
    assert (root.pattern, root.tool) == ("drift", "status") and "lost" in str(root.changes[0])


def test_a_loose_replay_without_call_ids_does_not_turn_a_poll_into_a_repeat():
    def run(pid, last):
        results = [("status", f"PID: {pid}"), ("wait", "ok"), ("status", last)]
        turns = [([("", name, {})], [("", name, result, False)]) for name, result in results]
        return conversation(turns, "gemini")

    found = replay(run(4121, "done"), run(5232, "lost"), loose=True).report.findings
    assert [(f.pattern, f.state) for f in found if f.pattern in ("poll", "repeat")] == [
        ("poll", "known")
    ]


@pytest.mark.parametrize("drops_a_turn", [False, True])
@pytest.mark.parametrize("spelled", [without_ids, in_text])
def test_a_call_with_no_id_does_not_take_an_earlier_result_that_was_trimmed(spelled, drops_a_turn):
    *sent, _ = spelled(["first", "a long log", "busy", "idle", "done"])
    url, body, answer = spelled(["first", "(trimmed)", "busy", "idle", "done"])[-1]
    field = next(key for key in body if key != "model")
    history = body[field][:1] + body[field][1 + 2 * drops_a_turn :]
    sent.append((url, body | {field: history}, answer))
    run = replay(sent, sent)
    assert run.report.passed
    assert "done" in str([step for step in run.runs[0].steps if step.kind == "tool"][-1].output)
