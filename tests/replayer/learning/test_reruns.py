"""Each case gives the request of a recording and of its reruns, then tries the learned rules."""

import json
import uuid

import pytest

from retape.cassettes.settings import Rule, Settings
from retape.replayer.learning import reruns
from tests.support.builders import cassette, playing, request, response
from tests.support.runs import CHAT

IDS = [str(uuid.uuid5(uuid.NAMESPACE_URL, str(number))) for number in range(9)]
SAID = {"choices": [{"message": {"role": "assistant", "content": "ok"}}]}


def chat(*texts, **fields):
    return {"model": "m-1", "messages": [{"role": "user", "content": t} for t in texts], **fields}


def play(recorded, body, rules=(), **options):
    old = cassette([(request(recorded, CHAT), response(SAID))])
    player = playing(old, Settings(rules=tuple(rules)), **options)
    player.answer("POST", CHAT, (), json.dumps(body).encode())
    return player


def learn(recorded, *bodies, rules=(), **evidence):
    return reruns.learn(*(play(recorded, body, rules, loose=True) for body in bodies), **evidence)


def matches(recorded, body, lesson):
    return play(recorded, body, lesson.rules).played[0].source == "cassette"


def tool(**schema):
    return chat("Go.", tools=[{"function": {"name": "f", "parameters": {"properties": schema}}}])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Started process {} with 4 jobs", [7, 12, 103, 9]),
        ("The helper's pid is {}, with 4 jobs", [7, 12, 103, 9]),
        ('{{"worker_pid": {}, "jobs": 4}}', [7, 12, 103, 9]),
        ("Indexed 4 files in {}", ["980ms", "1.2s", "875ms", "2s"]),
        ("Indexing 4 files took {} ticks", [3, 5, 5, 8]),
        ("Your 4 notes are in draft {}", IDS[:4]),
    ],
)
def test_a_varying_value_is_learned_and_a_change_beside_it_still_fails(text, values):
    recorded, *runs, later = (chat(text.format(value)) for value in values)
    lesson = learn(recorded, *runs)
    assert len(lesson.rules) == 1 and not lesson.unexplained
    assert matches(recorded, later, lesson)
    assert not matches(recorded, chat(text.replace("4", "5").format(values[-1])), lesson)


def test_a_number_without_a_label_is_a_process_id_only_if_each_rerun_gave_it_to_a_process():
    recorded, *runs = (chat(f"Sorter {number} is up") for number in (50, 204, 231))
    assert learn(recorded, *runs, process_ids=[range(200, 220), range(220, 240)]).rules
    chosen = learn(recorded, *runs, process_ids=[range(200, 220), range(240, 260)])
    assert chosen.unexplained and not chosen.rules


@pytest.mark.parametrize(
    "text", ["timeout: {}s", "Wait {} seconds", "duration: {}", "max latency: {}ms", "pid {}"]
)
def test_a_number_that_the_reruns_agree_on_is_a_change_unless_it_is_labelled_as_measured(text):
    assert not learn(*(chat(text.format(number)) for number in (30, 60, 60))).rules


def test_a_value_is_learned_in_a_text_that_also_gained_words():
    recorded = chat(f"Saved as {IDS[0]}. Bye.")
    lesson = learn(recorded, *(chat(f"Well then. Saved as {id}. Bye.") for id in IDS[1:3]))
    assert matches(recorded, chat(f"Saved as {IDS[3]}. Bye."), lesson)
    assert not matches(recorded, chat(f"Well then. Saved as {IDS[3]}. Bye."), lesson)


@pytest.mark.parametrize(
    "body",
    [
        lambda made, kept: chat(f"New draft with id: {made}. Customer with id: {kept}."),
        lambda made, kept: chat(f"{made}, {kept}"),
        lambda made, kept: chat(f"Item 1 is at {made}\nItem 2 is at {kept}"),
        lambda made, kept: chat(f"Use {made}", f"Use {kept}"),
        lambda made, kept: chat("Go.", refs=[made, kept]),
    ],
)
def test_a_rule_for_one_id_excuses_no_other_id(body):
    recorded = body(IDS[0], IDS[8])
    lesson = learn(recorded, body(IDS[1], IDS[8]), body(IDS[2], IDS[8]))
    assert matches(recorded, body(IDS[3], IDS[8]), lesson)
    assert not matches(recorded, body(IDS[3], IDS[7]), lesson)


def test_a_rule_is_written_once_and_names_the_host_instead_of_the_model():
    runs = [chat(f"Saved as {IDS[n]}", f"Saved as {IDS[n + 3]}") for n in range(3)]
    [rule] = learn(*runs).rules
    assert (rule.tool, rule.host) == (None, "llm.test")
    assert learn(*runs, rules=[rule]) == reruns.LearnedRules([], [])


def test_a_duration_that_a_built_in_rule_covers_gets_no_rule():
    runs = (chat(f"..  [100%]\n2 passed in 0.{number}s\n") for number in (12, 31, 45))
    assert learn(*runs) == reruns.LearnedRules([], [])


def test_the_order_of_an_enum_is_learned_even_if_the_reruns_agree():
    recorded, rerun, later, other = (
        tool(unit={"enum": list(order)}) for order in ("abc", "cab", "bca", "abd")
    )
    lesson = learn(recorded, rerun, rerun)
    path = "$.tools[*].function.parameters.properties.unit.enum"
    assert lesson.rules == [Rule(path, host="llm.test", unordered=True)]
    assert matches(recorded, later, lesson) and not matches(recorded, other, lesson)


def test_the_order_of_another_list_is_learned_only_once_it_varies():
    recorded, one, other = (chat("Go.", stop=list(order)) for order in ("abc", "cab", "bca"))
    assert learn(recorded, one, one) == reruns.LearnedRules([], [], undecided=True)
    assert [rule.path for rule in learn(recorded, one, one, other).rules] == ["$.stop"]


def test_the_order_of_a_conversation_is_never_learned():
    lesson = learn(chat("a", "b"), chat("b", "a"), chat("a", "b"))
    assert lesson.unexplained and not lesson.rules


def test_a_steady_change_after_excused_values_of_any_length_is_not_learned():
    cases = [("0.30", 30), ("130.30", 60), ("1.25", 60)]
    runs = (chat(f"2 passed in {took}s\nNow wait {wait}s") for took, wait in cases)
    lesson = learn(*runs)
    assert not lesson.rules and not lesson.unexplained
