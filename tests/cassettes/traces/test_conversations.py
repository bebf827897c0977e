from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.settings import Match, Settings
from retape.cassettes.traces.trace import trace
from tests.support.builders import cassette, request, response

USER = {"role": "user", "content": "Go."}


def asks(*calls):
    made = [{"id": i, "function": {"name": "f", "arguments": f'{{"n": {n}}}'}} for i, n in calls]
    return {"role": "assistant", "tool_calls": made}


def gives(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def results(*turns):
    url, done = "https://api.test/v1/chat/completions", {"role": "assistant", "content": "Done."}
    pairs = [
        (
            request({"model": "m", "messages": messages}, url),
            response({"choices": [{"index": 0, "message": answer or done}]}),
        )
        for messages, answer in turns
    ]
    steps = trace(cassette(pairs), Canonicalizer(Match()), Settings()).steps
    return {step.args["n"]: step.output for step in steps if step.kind == "tool"}


def test_one_prompt_answered_two_ways_gives_each_tool_its_own_result():
    one, two = asks(("c", 71)), asks(("c", 82))
    assert results(
        ([USER], one),
        ([USER], two),
        ([USER, one, gives("c", "first")], None),
        ([USER, two, gives("c", "second")], None),
    ) == {71: "first", 82: "second"}


def test_a_result_may_come_a_turn_late():
    both, wait = asks(("a", 1), ("b", 2)), {"role": "assistant", "content": "Waiting."}
    early = [USER, both, gives("a", "first")]
    assert results(([USER], both), (early, wait), ([*early, wait, gives("b", "late")], None)) == {
        1: "first",
        2: "late",
    }
