import pytest

from retape.cassettes.model import Crash, Outcome, Output
from retape.cassettes.settings import Rule
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff import excused
from retape.replayer.findings import ending
from retape.replayer.report import Finding, Text


def compared(old, new, rules=(), steps=(), earlier=()):
    runs = Run("a", list(steps), old), Run("b", list(steps), new)
    found = ending.findings(*runs, rules, excused.classifier(*runs), earlier)
    return [finding for finding in found if finding.pattern != "noise"]


def printed(*texts, cut=False):
    return [Outcome(0, output=Output(text, cut)) for text in texts]


@pytest.mark.parametrize(
    ("rule", "is_excused"),
    [
        (Rule(pattern=r'"n": (\d+)', tool="stdout"), True),
        (Rule(pattern=r'"n": (\d+)'), True),
        (Rule("$.n", tool="stdout"), True),
        (Rule("$.m", tool="stdout"), False),
        (Rule(pattern=r'"n": (\d+)', tool="search"), False),
        (Rule(pattern=r'"n": (\d+)', host="example.com"), False),
    ],
)
def test_only_a_rule_in_scope_excuses_the_output(rule, is_excused):
    assert bool(compared(*printed('{"n": 1}', '{"n": 2}'), [rule])) is not is_excused


def test_line_order_counts_unless_calls_overlapped_or_a_rule_says_otherwise():
    swapped, unordered = printed("a\nb", "b\na"), [Rule("$", tool="stdout", unordered=True)]
    steps = [Step("a", n, "t", {}, "", ts="2026-01-01T00:00:00Z", latency_ms=50) for n in (1, 2)]
    assert [f.severity for f in compared(*swapped)] == ["fatal"]
    assert [f.severity for f in compared(*swapped, steps=steps)] == ["suspicious"]
    assert compared(*swapped, unordered) == []
    assert [f.severity for f in compared(*printed("a\nb", "b\nc"), unordered, steps)] == ["fatal"]


def test_changed_output_goes_under_an_earlier_root_cause():
    root = Finding("changed", "fatal", "t", [], Text(""))
    assert [f.caused_by for f in compared(*printed("a", "b"), earlier=[root])] == [root]


def test_cut_outputs_are_compared_as_far_as_both_go():
    assert compared(*printed("a\nb", "a\nb\nc", cut=True)) == []
    assert compared(*printed("a\nb", "a\nx\nc", cut=True))


def test_a_run_without_evidence_is_not_compared():
    full = Outcome(1, output=Output("a"), crash=Crash("KeyError"))
    assert compared(full, Outcome(1)) == compared(Outcome(1), full) == []
    of_tool = Outcome(1, crash=Crash("KeyError", in_child=True))
    assert compared(of_tool, Outcome(1, crash=Crash(""))) == []
