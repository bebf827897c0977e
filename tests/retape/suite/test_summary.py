import json

import attrs
import pytest
from click import unstyle

from retape.cassettes.diagnostics import Notice
from retape.cassettes.model import Header, Outcome
from retape.cassettes.settings import Settings, SeverityRule
from retape.replayer.findings.judgement import judge
from retape.replayer.report import report
from retape.runner.revising import Revision
from retape.suite import report_files, summary
from retape.suite.result import Result, of_replay
from tests.support.builders import NOON, playing
from tests.support.conversations import conversation, recording

TURN = [("c1", "get_order", {"id": 1})], [("c1", "get_order", "shipped", False)]


def result(name, recorded, sent, loose=True, rules=(), revision=None):
    player = playing(recording(recorded), Settings(), loose=loose)
    status = 0
    for url, body, _ in sent:
        if player.answer("POST", url, (), json.dumps(body).encode()).response.status != 200:
            status = 1
            break
    judged = judge(player, Header("new", NOON), Outcome(status))
    found = report(judged.findings, [player.baseline, judged.run], "fatal", rules)
    return of_replay(name, f"cassettes/{name}.jsonl", found, revision=revision)


def edited(name, old, new, dialect="chat", before=(), after=(), **options):
    recorded, sent = (conversation([TURN], dialect, prompt) for prompt in (old, new))
    return result(name, [*recorded, *before], [*sent, *after], **options)


def refund(amount):
    return [("https://shop.test/refunds", {"amount": amount}, {"ok": True})]


def text(results, *arguments):
    return unstyle("\n".join(summary.lines(results, *arguments)))


def test_one_edit_is_quoted_once_at_any_path_and_among_any_words():
    results = []
    for number in range(20):
        words = f"Rule {number} of many. " * number
        old, new = (
            f"{words}Be {first} w{number} {second} to x{number}."
            for first, second in (("short", "kind"), ("brief", "warm"))
        )
        dialect = ("chat", "responses", "anthropic")[number % 3]
        results.append(edited(f"case-{number}", old, new, dialect, loose=number % 2 == 0))
    shown = text(results)
    assert shown.count("brief") == shown.count("warm") == 1
    assert shown.startswith("failed  20 scenarios: the text of a model request changed\n")
    assert all(result.name in shown for result in results)
    assert len(shown.splitlines()) < 10
    assert "retape test --accept" in shown
    assert "pytest --retape=accept" in text(results, summary.PYTEST)


def test_a_second_edit_names_only_the_scenarios_that_it_reaches():
    old = "Be short. Then read all of the rules of the shop with care, and sign as Support."
    once = old.replace("short", "brief")
    shown = text([edited("a", old, once), edited("b", old, once.replace("Support", "Sales"))])
    first, second = shown.split("failed  ")[1:]
    assert ("brief" in first, "Sales" in first, "    a, b\n" in first) == (True, False, True)
    assert ("Sales" in second, "    b\n" in second) == (True, True)


def test_a_changed_call_is_not_hidden_under_an_edit():
    results = [
        edited(name, "Be short.", "Be brief.", before=refund(5), after=refund(amount))
        for name, amount in (("same", 5), ("more", 500), ("most", 900))
    ]
    shown = text(results)
    assert "    same\n    with other changes too, shown below: more, most\n" in shown
    assert "2 scenarios: changed POST shop.test/refunds\n    in more: $.amount: 5 -> 500" in shown
    assert "--accept" not in text(results[1:])
    assert "record again" not in shown
    assert "changed write" in shown
    assert "changed write" not in text(results[:1])


@pytest.mark.parametrize("mode", ["update", "accept"])
def test_a_refused_scenario_is_listed_once_with_the_reason_and_what_changed(mode):
    refused = Revision(mode, refusal="it would send a write").to_json()
    prompts = "Be short and kind.", "Be brief and warm."
    results = [
        edited(name, *prompts, before=refund(5), after=refund(9), revision=refused)
        for name in ("first", "second")
    ]
    shown = text([*results, edited("third", "Be short.", "Be kind.")])
    assert (shown.count("second"), shown.count("third"), shown.count("failed  ")) == (1, 1, 1)
    assert "refused  2 scenarios: it would send a write\n    in first: $.amount: 5 -> 9\n" in shown
    assert shown.count("brief and warm") == 1


def test_one_new_call_is_one_entry_whatever_its_id_and_the_nearest_recorded_call():
    results = []
    for number, recorded in enumerate([refund(5), [("https://shop.test/a", {"b": 1}, {})]]):
        added = (f"https://mail.test/users/{number}/send", {"text": "hello"}, {})
        results.append(result(f"case-{number}", recorded, [*recorded, added]))
    assert text(results).count("added POST mail.test") == 1


def test_another_model_is_no_edit_to_accept():
    recorded = conversation([TURN])
    sent = [(url, body | {"model": "larger"}, answer) for url, body, answer in recorded]
    shown = text([result("a", recorded, sent)])
    assert ("larger" in shown, "--update" in shown, "--accept" in shown) == (True, True, False)


def test_a_warning_appears_once_with_a_count_although_all_pass():
    clean = report([], [], "fatal")
    texts = ["a write ran: send", "a write ran: send (2 times)", "a write ran: send (3 times)"]
    results = [of_replay(t, "c", clean, [Notice("warning", t)]) for t in texts]
    assert text(results).splitlines() == [
        "warning  in 3 scenarios: a write ran: send",
        "PASS   3 scenarios · 3 passed",
    ]


def test_a_suspicious_finding_is_a_warning_in_a_passing_suite():
    passed = edited("a", "Be short.", "Be brief.", rules=[SeverityRule("suspicious")])
    assert passed.ok
    assert "in a: a suspicious finding that is not set to fail: changed" in text([passed])


def test_changed_tools_are_shown_however_many_answers_changed():
    answer = {"answer": {"before": "Done.", "after": "All done.", "changes": []}}
    tools = {"tools": {"before": ["refund"], "after": ["escalate"], "calls": []}}
    results = [Result(f"case-{n}", "c", "updated", behaviour=answer) for n in range(20)]
    results[-1] = attrs.evolve(results[-1], behaviour=answer | tools)
    shown = text(results)
    assert shown.startswith("behaviour  case-19 calls tools differently\n")
    assert "refund -> escalate" in shown
    assert "14 more scenarios: the same tool calls, and another answer" in shown


def test_no_result_is_no_pass():
    assert text([]) == "FAIL   0 scenarios"


def test_recorded_text_stays_text_in_every_report(tmp_path):
    hostile = "\x1b[2J<script>```\x00"
    results = [edited("a", "Be short.", hostile), Result("b", "c", "error", hostile)]
    written = {}
    for suffix in (".md", ".html", ".xml", ".json"):
        report_files.write(report_files.Suite(results), tmp_path / f"r{suffix}")
        written[suffix] = (tmp_path / f"r{suffix}").read_text()
        assert "script" in written[suffix]
        assert not {"\x1b", "\x00"} & set(written[suffix])
    assert "<script>" not in written[".html"] + written[".xml"]
    assert "\n````text\n" in written[".md"]


def test_an_edit_that_looks_like_noise_points_to_learn_and_a_reworded_prompt_does_not():
    old, new = (f"This is batch {batch}." for batch in ("0e741f310af29020", "6717a9b46c5262ff"))
    assert "retape learn" in text([edited("a", old, new)])
    assert "fix:" not in text([edited("a", "Be short.", "Be brief.")])


def test_only_a_rewritten_cassette_counts_as_tokens_saved():
    def result(status, written, tokens):
        revision = {"mode": "accept", "refusal": "", "written": written, "tokens_saved": tokens}
        return Result(status, f"{status}.jsonl", status, revision=revision)

    lines = summary.lines([result("accepted", True, 823), result("passed", False, 573)])
    assert "spent 0 tokens, saved 823" in "\n".join(lines)
