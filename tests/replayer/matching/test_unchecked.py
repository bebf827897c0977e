"""An unchecked tool's result may differ in any way, and nothing else may."""

from contextlib import chdir
from pathlib import Path

import pytest

from retape.cassettes.settings import Settings, Tool
from retape.cassettes.traces.trace import trace
from retape.history import store
from retape.replayer.findings.comparison import diff
from retape.replayer.learning import reruns
from retape.replayer.matching import unchecked
from tests.support.builders import playing
from tests.support.conversations import DIALECTS, conversation, recording, replay

LOOKUP = Settings(tools={"lookup": Tool(replay="unchecked")})
DRIFT = ("drift", "expected", "lookup")
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def turns(found="open", failed=False, price="5", order=17, ids="ab"):
    calls = [("a", "lookup", {"order": order}), ("b", "price", {})]
    results = [(ids[0], "lookup", found, failed), (ids[1], "price", price, False)]
    return [(calls, results), ([("c", "close", {})], [("c", "close", "done", False)])]


@each_dialect
@pytest.mark.parametrize(
    "result",
    [
        {"found": "shipped"},
        {"found": '{"rows": [1, 2]}'},
        {"found": [{"type": "text", "text": "a"}, {"type": "image", "data": "AA"}]},
        {"found": None},
        {"found": "no database", "failed": True},
    ],
)
def test_another_result_passes_and_is_reported_once(dialect, result):
    recorded, sent = conversation(turns(), dialect), conversation(turns(**result), dialect)
    for run in (replay(recorded, sent, LOOKUP), replay(recorded, sent, tools="unchecked")):
        assert run.report.passed and run.roots == [DRIFT] and len(run.report.findings) == 1
    assert not replay(recorded, sent).report.passed


@each_dialect
def test_the_same_result_is_no_finding(dialect):
    same = conversation(turns(), dialect)
    assert replay(same, same, tools="unchecked").roots == []


@each_dialect
def test_another_tools_result_fails_in_that_tools_name(dialect):
    sent = conversation(turns("shipped", price="6"), dialect)
    run = replay(conversation(turns(), dialect), sent, LOOKUP)
    assert run.roots == [("drift", "fatal", "price"), DRIFT]
    fix = run.report.findings[0].fix
    assert "--tools recorded" in fix and "--tools unchecked" in fix


@each_dialect
def test_a_changed_prompt_argument_or_id_and_a_dropped_result_fail(dialect):
    recorded, dropped, swapped = conversation(turns(), dialect), turns("x"), turns("x")
    del dropped[0][1][0]
    swapped[0][1].reverse()
    faults = [
        [recorded[0], *conversation(turns("x"), dialect, prompt="hurry")[1:]],
        conversation(turns("x", order=71), dialect),
        conversation(dropped, dialect),
        conversation(swapped, dialect),
        *([conversation(turns("x", ids="ba"), dialect)] if dialect != "gemini" else ()),
    ]
    for sent in faults:
        run = replay(recorded, sent, tools="unchecked")
        assert not run.report.passed and run.player.played[-1].source == "miss"


def test_a_later_miss_shows_only_its_own_change():
    sent = [*conversation(turns("x"))[:2], conversation(turns("x"), prompt="hurry")[2]]
    run = replay(conversation(turns()), sent, LOOKUP)
    assert [str(c) for c in run.report.findings[0].changes] == [
        '$.messages[0].content: "help" -> "hurry"'
    ]
    assert run.roots == [("changed", "fatal", "m"), DRIFT]


def test_a_reused_call_id_excuses_only_the_unchecked_tool():
    def talk(found, price):
        pairs = ("lookup", found), ("price", price)
        return conversation([([("0", n, {})], [("0", n, value, False)]) for n, value in pairs])

    assert replay(talk("open", "5"), talk("x", "5"), LOOKUP).report.passed
    assert not replay(talk("open", "5"), talk("open", "6"), LOOKUP).report.passed


def test_a_result_that_is_an_example_in_the_prompt_is_checked():
    sent = conversation(turns("x"))[1:]
    assert not replay(conversation(turns())[1:], sent, tools="unchecked").report.passed


def test_a_tools_own_http_call_is_checked():
    def talk(order):
        first, *rest = conversation(turns(f"order {order}"))
        return [first, ("https://shop.test/orders", {"order": order}, {}), *rest]

    run = replay(talk(17), talk(71), tools="unchecked")
    assert run.roots[0] == ("changed", "fatal", "lookup")


def test_each_result_of_a_long_conversation_is_examined_a_fixed_number_of_times(monkeypatch):
    def talk(word):
        ids = [f"c{n}" for n in range(60)]
        return conversation([([(i, "lookup", {"q": i})], [(i, "", word + i, False)]) for i in ids])

    examined, find = [], unchecked.result_at
    monkeypatch.setattr(unchecked, "result_at", lambda *a: examined.append(1) or find(*a))
    run = replay(talk("old"), talk("new"), tools="unchecked")
    [finding] = [f for f in run.report.findings if f.pattern == "drift"]
    assert run.report.passed and "in 60 calls" in finding.message
    assert len(examined) <= 4 * 60


@each_dialect
def test_a_diff_of_two_recordings_follows_the_settings(dialect):
    def found(settings, **changed):
        made = [recording(conversation(t, dialect)) for t in (turns(), turns(**changed))]
        runs = [trace(each, playing(each).canon, settings) for each in made]
        return [(f.pattern, f.severity, f.tool) for f in diff(*runs, settings)]

    assert found(LOOKUP, found="no database", failed=True) == [DRIFT]
    assert found(LOOKUP, found="x", price="6") == [("drift", "suspicious", "price"), DRIFT]
    assert found(Settings(), found="x") == [("drift", "suspicious", "lookup")]


def test_a_diff_of_a_stored_replay_agrees_with_the_replay(tmp_path):
    baseline, run = replay(conversation(turns()), conversation(turns("x")), tools="unchecked").runs
    with chdir(tmp_path):
        store.save(run, "replay", Path("c"))
        stored = store.load(run.id)
    for pair in ((baseline, stored), (stored, baseline)):
        assert [(f.pattern, f.severity, f.tool) for f in diff(*pair, Settings())] == [DRIFT]


def test_no_rule_is_learned_for_an_unchecked_result():
    def learned(tools):
        first, *rest = (
            conversation(turns(f"ticket {n}f8fad5b-d9cb-469f-a165-70867728950{n}")) for n in "123"
        )
        found = reruns.learn(*(replay(first, s, loose=True, tools=tools).player for s in rest))
        return found.rules + found.unexplained

    assert learned("run") and not learned("unchecked")


@pytest.mark.parametrize("in_models_message", [True, False])
def test_a_result_in_a_messages_text_is_excused_without_the_text_around_it(in_models_message):
    def talk(found, order=17):
        asked = f'Action: lookup\nAction Input: {{"order": {order}}}'
        start = [{"role": "system", "content": "Write Action: and Action Input: lines."}]
        added = [("assistant", asked), ("user", f"Observation: {found}")]
        if in_models_message:
            added = [("assistant", f"{asked}\nObservation: {found}")]
        history = [*start, *({"role": role, "content": text} for role, text in added)]
        return [
            (
                "https://model.test/v1/chat/completions",
                {"model": "m", "messages": messages},
                {"choices": [{"message": {"content": answer}}]},
            )
            for messages, answer in ((start, asked), (history, "done"))
        ]

    assert replay(talk("open"), talk("no\ndatabase"), LOOKUP).roots == [DRIFT]
    assert not replay(talk("open"), talk("x", order=71), LOOKUP).report.passed
    other = Settings(tools={"price": Tool(replay="unchecked")})
    assert not replay(talk("open"), talk("x"), other).report.passed
