"""What a replay's findings show and advise, for each kind of cause."""

import json

import pytest
from attrs import evolve

from retape.cassettes.model import Header, Outcome
from retape.cassettes.settings import Rule, Settings
from retape.replayer.findings.judgement import judge
from retape.replayer.report import report
from retape.reports import terminal
from tests.support.builders import NOON, cassette, playing, request, response
from tests.support.runs import CHAT, Use, compared, live, replay

SAID = {"choices": [{"message": {"role": "assistant", "content": "ok"}}]}
RUN = Use("run_tests", {}, label="run")


def chat(text, model="m"):
    return {"model": model, "messages": [{"role": "user", "content": text}]}


def replayed(old, new):
    """The report, and the last answer, when an agent that sent `old` now sends `new`."""
    player = playing(cassette((request(body, CHAT), response(SAID)) for body in old))
    answers = [player.answer("POST", CHAT, (), json.dumps(body).encode()) for body in new]
    judged = judge(player, Header("new", NOON), Outcome(0))
    found = report(judged.findings, [player.baseline, judged.run], "fatal")
    return found, answers[-1].response.body.decode()


def roots(found):
    return [root for root in found.groups() if root.severity != "expected" and root.state == "new"]


def local_change(old, new, *rules):
    settings = Settings(rules=rules)
    recorded = live([[evolve(RUN, gives=old)]])
    rerun = replay(recorded, [[evolve(RUN, gives=new)]], settings=settings)
    return compared(recorded.run, rerun.run, settings)[0]


def test_every_output_shows_the_distant_fragments_and_counts_the_rest():
    old, new = (
        "".join(f"{word}{n} " + "and so on " * 900 for n in range(12)) for word in ("old", "new")
    )
    found, answer = replayed([chat(old)], [chat(new)])
    [change] = found.to_json()["findings"][0]["changes"]
    assert change["more_fragments"] == 2 and change["new"].count("new") == 10
    for text in ("\n".join(terminal.lines(found)), answer):
        assert all(f"old{n}" in text and f"new{n}" in text for n in range(10))
        assert "and 2 more in this text" in text


def test_a_replay_calls_its_baseline_the_recording():
    found, _ = replayed([chat("add")], [chat("subtract")])
    assert found.findings[0].message == (
        "Step 1 sent other values than in the recording, so the cassette has no answer for it."
    )


def test_one_changed_word_is_one_root_cause_in_several_prompts_and_their_retries():
    def calls(word):
        return [chat(f"Write a title for: {word} it", "small"), chat(f"Your task: {word} it now")]

    found, _ = replayed(calls("fix"), [*calls("mend"), *calls("mend"), chat("Report the error")])
    assert [root.pattern for root in roots(found)] == ["changed"]


@pytest.mark.parametrize("turns_done", [0, 1])
@pytest.mark.parametrize(("status", "causes"), [(1, ["added"]), (0, ["missing", "added"])])
def test_a_new_call_that_ends_the_agent_is_the_cause_of_the_calls_it_never_reached(
    turns_done, status, causes
):
    bodies = [chat("plan"), chat("act")]
    player = playing(cassette((request(body, CHAT), response(SAID)) for body in bodies))
    for body in bodies[:turns_done]:
        player.answer("POST", CHAT, (), json.dumps(body).encode())
    player.answer("GET", "https://files.test/tokenizer", (), b"")
    judged = judge(player, Header("new", NOON), Outcome(status))
    found = report(judged.findings, [player.baseline, judged.run], "fatal")
    assert list(dict.fromkeys(root.pattern for root in roots(found))) == causes


def test_two_different_edits_are_two_root_causes():
    old = [chat("Write a short title", "small"), chat("Your task: fix it now")]
    found, _ = replayed(old, [chat("Write a long title", "small"), chat("Your task: mend it now")])
    assert len(roots(found)) == 2


def test_a_local_tool_is_not_told_to_check_freshness():
    finding = local_change({"log": "a"}, {"log": "b"})
    assert "ran inside the agent" in finding.message
    assert "code has changed" in finding.fix and "restore the files" in finding.fix


def test_a_field_of_a_tools_output_that_a_rule_excuses_is_not_shown():
    rule = Rule(path="$.messages[*].content", pattern=r'"worker": (\d+)')
    finding = local_change({"worker": 7, "rows": 1}, {"worker": 8, "rows": 2}, rule)
    assert [str(change) for change in finding.changes] == ["$.rows: 1 -> 2"]


def test_calls_that_are_only_missing_are_one_root_cause_that_suggests_a_cache():
    [root] = roots(replayed([chat("a"), chat("b"), chat("c")], [chat("c")])[0])
    assert "2 calls are missing" in root.message and "cache" in root.fix


def test_no_cache_is_suggested_beside_another_change_or_for_a_missing_write():
    found, _ = replayed([chat("a"), chat("b b b c")], [chat("b b b d")])
    write = Use("set_item", {"item_id": 417, "note": "closed"}, "PUT")
    findings = found.findings + compared(*(live(s, dialect=None).run for s in ([[write]], [])))
    assert sum(finding.pattern == "missing" for finding in findings) == 2
    assert not any("cache" in finding.fix for finding in findings)


def test_a_tools_output_shows_the_real_change_and_not_the_duration_beside_it():
    [change] = local_change({"log": "1 failed in 0.12s"}, {"log": "1 passed in 0.31s"}).changes
    assert change.old != change.new == change.old.replace("failed", "passed")
