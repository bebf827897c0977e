import pytest

from retape.cassettes import jsons
from retape.cassettes.settings import Invariants, Rule, Settings, SeverityRule, Thresholds
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings.checks import check
from retape.replayer.findings.comparison import diff
from retape.replayer.report import report


def call(tool, args=None, output="same", **more):
    return dict(tool=tool, args=args or {}, output=output, output_sha=jsons.sha(output), **more)


def run(*calls, name="a"):
    return Run(name, [Step(name, number, **fields) for number, fields in enumerate(calls, 1)])


def found(*runs, **settings):
    findings = report(check(list(runs), Settings(**settings)), [], "suspicious").findings
    return [(f.pattern, f.severity, [step.step for step in f.steps]) for f in findings]


def turn(width, at):
    tools = [call(f"t{at}-{n}", parents=(at,)) for n in range(width)]
    return [call("m", {"turn": at}, kind="model"), *tools]


def test_a_repeat_is_suspicious_and_fatal_for_a_write():
    assert found(run(call("a"), call("b"), call("a"))) == [("repeat", "suspicious", [1, 3])]
    assert found(run(*[call("a", effect="write")] * 2)) == [("repeat", "fatal", [1, 2])]


def test_a_retry_and_a_poll_are_expected():
    assert found(run(call("a", status=503), call("a", status=200))) == [
        ("retry", "expected", [1, 2])
    ]
    polled = run(call("a", output="pending"), call("a", output="pending"), call("a", output="done"))
    assert found(polled) == [("poll", "expected", [1, 2, 3])]


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        ({"cursor": "c1"}, {"meta": {"next_cursor": "c2"}}),
        ({"page": 1}, {"page": 1, "nextPage": 2}),
        ({"pageToken": "p1"}, {"nextPageToken": "p2"}),
        ({"id": 7, "version": 3}, {"version": 4}),
    ],
)
def test_an_argument_sent_again_after_it_was_replaced_is_stale(sent, answer):
    calls = call("list", sent, answer), call("list", sent, answer)
    assert found(run(*calls))[0] == ("stale", "suspicious", [2, 1])


def test_paging_on_and_starting_another_listing_are_not_stale():
    pages = [
        call("list", {"q": query, "page": page}, {"next_page": page + 1})
        for query in "ab"
        for page in range(1, 9)
    ]
    assert found(run(*pages)) == []


def test_ten_different_arguments_are_exploring_unless_the_settings_say_more():
    searches = [call("search", {"q": n}) for n in range(10)]
    assert found(run(*searches[:9])) == []
    assert found(run(*searches)) == [("exploring", "suspicious", list(range(1, 11)))]
    assert found(run(*searches), thresholds=Thresholds(exploring=11)) == []


def test_a_wide_turn_is_fanout_only_where_it_is_unusual():
    assert found(run(*turn(1, 1), *turn(8, 3))) == [("fanout", "suspicious", [3])]
    assert found(run(*turn(8, 1), *turn(8, 10))) == []


@pytest.mark.parametrize(
    ("kept", "broken", "pattern"),
    [
        ({"max_tokens": 30}, {"max_tokens": 29}, "budget"),
        ({"max_steps": 4}, {"max_steps": 3}, "budget"),
        ({"max_calls": {"g*": 2}}, {"max_calls": {"g*": 1}}, "budget"),
        ({"max_repeats": 1}, {"max_repeats": 0}, "budget"),
        ({"max_fanout": 3}, {"max_fanout": 2}, "budget"),
        ({"forbidden": ("drop",)}, {"forbidden": ("pu*",)}, "invariant"),
        ({"required": ("put",)}, {"required": ("login",)}, "invariant"),
        ({"may_write": ("put",)}, {"may_write": ()}, "invariant"),
        ({"order": ("get before put",)}, {"order": ("put before get",)}, "invariant"),
    ],
)
def test_a_broken_invariant_is_fatal(kept, broken, pattern):
    steps = run(
        call("m", kind="model", tokens=30),
        *[call("get", parents=(1,))] * 2,
        call("put", parents=(1,), effect="write"),
    )
    assert [f[0] for f in found(steps, invariants=Invariants(**kept))] == ["repeat"]
    assert found(steps, invariants=Invariants(**broken))[0][:2] == (pattern, "fatal")


def test_across_runs_a_read_drifts_unless_a_write_to_it_explains_it():
    def reads(value):
        return call("get", {"id": 1}, value), call("get", {"id": 2}, value)

    write = call("put", {"id": 1}, effect="write")
    assert found(run(*reads("x")), run(write, *reads("y"), name="b")) == [
        ("drift", "suspicious", [3, 2]),
        ("echo", "expected", [2, 1, 1]),
    ]


def test_a_diff_gates_only_on_what_is_new():
    old = run(call("a"), call("a"), call("b"), call("b"))
    new = run(call("a"), call("a"), call("b"), call("c"), call("c"), name="b")
    repeats = {f.tool: f.state for f in diff(old, new, Settings()) if f.pattern == "repeat"}
    assert repeats == {"a": "known", "b": "fixed", "c": "new"}
    assert report(diff(old, old, Settings()), [], "suspicious").passed


def test_the_settings_change_a_severity_by_pattern_and_tool():
    findings = check([run(*[call("a"), call("b")] * 2)], Settings())
    rules = [SeverityRule("expected", "repeat"), SeverityRule("fatal", "repeat", "b")]
    ranked = report(findings, [], "fatal", rules).findings
    assert [(f.tool, f.severity) for f in ranked] == [("b", "fatal"), ("a", "expected")]


@pytest.mark.parametrize(
    ("text", "rules"),
    [("===== 3 passed in 0.{}s =====", ()), ("batch {}", (Rule(pattern=r"batch (\d+)"),))],
)
def test_the_rules_apply_to_a_tools_output(text, rules):
    first, second, other = (
        call("test", output=output, call_id="c", status="ok")
        for output in (text.format(12), text.format(57), "1 failed")
    )
    assert found(run(first), run(second, name="b"), rules=rules) == []
    assert found(run(first), run(other, name="b"), rules=rules) == [("drift", "suspicious", [1, 1])]
    assert found(run(first, second), rules=rules) == [("repeat", "suspicious", [1, 2])]
    assert found(run(first, other), rules=rules) == [("poll", "expected", [1, 2])]
