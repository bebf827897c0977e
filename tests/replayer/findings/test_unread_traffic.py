from retape.cassettes.settings import Invariants
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings.unread_traffic import occurrences


def causes(rules, tool, **fields):
    run = Run("r", [Step("r", 1, tool, {"model": "m", "prompt": "hi"}, "", **fields)])
    return [occurrence.identity for occurrence in occurrences(run, rules)]


def test_an_unread_call_fails_only_the_invariants_that_need_it():
    assert causes(Invariants(may_write=()), "POST h/ask", kind="http") == ["unread"]
    assert causes(Invariants(max_steps=5), "POST h/ask", kind="http") == []


def test_an_answer_without_usage_fails_only_a_limit_on_tokens():
    assert causes(Invariants(max_tokens=5), "m", kind="model") == ["no usage"]
    assert causes(Invariants(max_tokens=5), "m", kind="model", status=429) == []
    assert causes(Invariants(max_fanout=5), "m", kind="model") == []
