"""Behaviour before and after, and the tool calls that a report never folds away."""

import json
import random

import pytest
from click import unstyle

from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from retape.pages.rendering import report_page
from retape.replayer.diff.behaviour import behaviour
from retape.replayer.findings.comparison import diff
from retape.replayer.report import report
from retape.reports import behaviour as shown
from retape.reports import junit, markdown, terminal
from retape.reports.scrubbing import scrub
from retape.suite.causes import causes
from tests.support import conversations, runs
from tests.support.runs import Use, live

LOOKUP, REFUND, MAIL = ("lookup", {"order": 17}), ("refund", {"eur": 5}), ("mail", {"to": "ann"})


def calls(prompt, *tools):
    turns = [([(f"c{n}", *t)], [(f"c{n}", t[0], "ok", False)]) for n, t in enumerate(tools)]
    return conversations.conversation(turns, prompt=prompt)


def run_of(prompt, *tools):
    return runs.traced(conversations.recording(calls(prompt, *tools)))


def compared(old, new):
    return report(diff(old, new, runs.SETTINGS), [old, new], "fatal")


@pytest.mark.parametrize("seed", range(8))
def test_other_call_ids_and_another_order_of_parallel_calls_are_the_same_behaviour(seed):
    script = runs.random_script(random.Random(seed), "chat")
    assert behaviour(live(script).run, live(script, "new", shuffle=True).run) == {}


def test_an_edited_prompt_alone_is_the_same_behaviour():
    assert behaviour(run_of("help", LOOKUP), run_of("help me", LOOKUP)) == {}


def test_behaviour_has_the_calls_and_the_answer_that_differ():
    old = live([[Use(*LOOKUP)], [Use(*REFUND)]]).run
    new = live([[Use(*LOOKUP)], [Use("refund", {"eur": 50})], [Use(*MAIL)]], "new").run
    found = json.loads(json.dumps(behaviour(old, new)))
    answers = [run.steps[-1].output["text"] for run in (old, new)]
    assert list(shown.lines(found)) == [
        "tools: lookup, refund -> lookup, refund, mail",
        '- refund {"eur":5}',
        '+ refund {"eur":50}',
        '+ mail {"to":"ann"}',
        "answer:",
        f'- "{answers[0]}"',
        f'+ "{answers[1]}"',
    ]


def test_tools_of_different_turns_that_change_places_are_other_behaviour():
    found = behaviour(run_of("help", LOOKUP, REFUND), run_of("help", REFUND, LOOKUP))
    assert next(shown.lines(found)) == "tools: lookup, refund -> refund, lookup"


def test_a_difference_late_in_long_arguments_is_quoted():
    old, new = (run_of("help", ("mail", {"text": "word " * 900 + end})) for end in ("yes", "no"))
    assert 'word no"' in list(shown.lines(behaviour(old, new)))[-1]


@pytest.mark.parametrize(
    ("tools", "pattern", "name"),
    [
        ([LOOKUP, ("refund", {"eur": 50})], "changed", "refund"),
        ([LOOKUP, REFUND, MAIL], "added", "mail"),
        ([LOOKUP], "missing", "refund"),
    ],
)
def test_every_report_shows_a_tool_call_that_differs_under_a_changed_prompt(tools, pattern, name):
    result = compared(run_of("help", LOOKUP, REFUND), run_of("help me", *tools))
    marked = [f for f in result.to_json()["findings"] if f.get("tool_call")]
    assert [(f["pattern"], f["tool"], f["caused_by"]) for f in marked] == [(pattern, name, 0)]
    texts = (
        unstyle("\n".join(terminal.lines(result))),
        markdown.render(result),
        junit.render(result),
    )
    for text in texts:
        assert any(pattern in line and line.endswith(name) for line in text.split("\n"))
    unfolded = report_page(result, ()).partition("<article")[2].partition("<details")[0]
    assert f'<b>{pattern}</b>\n<span class="mono">{name}</span>' in unfolded


def test_calls_that_a_miss_kept_the_agent_from_making_stay_folded():
    recorded, sent = calls("help", LOOKUP, REFUND), calls("help me", LOOKUP, REFUND)
    result = conversations.replay(recorded, sent, exit_code=1).report
    assert "refund" in [f.tool for f in result.findings if f.pattern == "missing"]
    assert not any(f.call for f in result.findings)
    assert "refund" not in "".join(terminal.lines(result))


def test_the_arguments_of_an_added_call_from_a_trace_file_are_redacted():
    login = ("login", {"password": "hunter2-hunter2-9931"})
    result = compared(runs.stored(run_of("help", LOOKUP)), runs.stored(run_of("hi", LOOKUP, login)))
    scrub(result, Redactor(Redact(), {}))
    text = "".join(terminal.lines(result))
    assert '{"password":' in text
    assert "hunter2" not in text


@pytest.mark.parametrize("loose", [False, True])
def test_a_replay_marks_the_call_that_changed_and_none_that_it_never_reached(loose):
    def script(**sends):
        return [[Use("search", {"q": "a"}, "GET", sends=sends)], [Use("rank", {"top": 5}, "POST")]]

    old = live(script(), dialect=None)
    new = runs.replay(old, script(q="b"), loose)
    marked = [f for f in compared(old.run, new.run).findings if f.call]
    assert [(f.pattern, f.tool) for f in marked] == [("changed", "GET api.test/search")]


def test_a_suite_names_a_changed_tool_call_under_a_change_that_is_no_edit():
    old = run_of("help", LOOKUP, REFUND)
    new = run_of([{"type": "text", "text": "help"}], LOOKUP, ("refund", {"eur": 50}))
    result = report(diff(old, new, runs.SETTINGS), [old, new], "suspicious")
    assert [cause.title for cause in causes(result)] == ["changed model request", "changed refund"]
