import json

import pytest

from retape.cassettes import dialects
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.settings import Match, Settings
from retape.cassettes.traces.trace import trace
from tests.support.builders import cassette, request, response

REACT = {"role": "system", "content": "Write Action: a tool, then Action Input: its JSON."}
SMOLAGENTS = {"role": "system", "content": "You get an Observation: each time. Use final_answer."}
CODE_AGENT = {"role": "system", "content": SMOLAGENTS["content"] + " Show values with print()."}
ACTION = 'Thought: I need it.\nAction: find\nAction Input: {"n": 1}'
RETRY = "\nNow let's retry: take care not to repeat previous errors! If you have retried.\n"


def user(text):
    return {"role": "user", "content": text}


def model(text):
    return {"role": "assistant", "content": text}


def asks(**names_by_id):
    calls = [{"id": i, "function": {"name": n, "arguments": "{}"}} for i, n in names_by_id.items()]
    return {"role": "assistant", "tool_calls": calls}


def tools(*turns):
    pairs = [
        (
            request({"model": "m", "messages": messages}, "https://api.test/v1/chat/completions"),
            response({"choices": [{"index": 0, "message": answer}]}),
        )
        for messages, answer in turns
    ]
    steps = trace(cassette(pairs), Canonicalizer(Match()), Settings()).steps
    return [(s.tool, s.args, s.output, s.status) for s in steps if s.kind == "tool"]


def one_turn(system, answer, *added):
    start = [system, user("Go.")]
    return tools((start, answer), ([*start, *added], model("Done.")))


@pytest.mark.parametrize("result", ['{"a":  1}', "two\nlines ", "Observation: again", ""])
@pytest.mark.parametrize(
    "spell",
    [
        lambda result: [model(ACTION), user(f"Observation: {result}")],
        lambda result: [model(f"{ACTION}\nObservation: {result}"), user("Analyze the result.")],
        lambda result: [
            model(
                f"{ACTION}\nObservation: {result}\n\n\n"
                "You ONLY have access to the following tools, and\nObservation: the result"
            )
        ],
    ],
)
def test_a_react_action_is_a_tool_step_with_the_exact_text_of_its_observation(spell, result):
    assert one_turn(REACT, model(ACTION), *spell(result)) == [("find", {"n": 1}, result, "ok")]


def test_an_answer_that_only_looks_like_a_call_is_no_tool_step():
    plain = {"role": "system", "content": "Explain agents."}
    for text in ACTION, "<code>print(1)</code>", '{"name": "find", "arguments": {}}':
        assert one_turn(plain, model(text), model(text), user("Observation: 1")) == []


def test_an_observation_that_the_model_made_up_is_not_among_the_arguments():
    answer = model(ACTION + '\nObservation: {"made": "up"}')
    assert one_turn(REACT, answer, user("Observation: 2")) == [("find", {"n": 1}, "2", "ok")]


def test_parallel_results_of_smolagents_are_divided_in_the_order_of_their_ids():
    found = one_turn(SMOLAGENTS, asks(b="f", a="g"), user("Observation:\nfirst\nsecond"))
    assert found == [("f", {}, "second", "ok"), ("g", {}, "first", "ok")]


def test_parallel_results_that_cannot_be_divided_are_given_to_no_tool():
    found = one_turn(SMOLAGENTS, asks(a="f", b="g"), user("Observation:\n1\n2\n3"))
    assert found == [("f", {}, None, None), ("g", {}, None, None)]


def test_an_error_joined_to_the_last_message_goes_to_the_tool_that_it_names():
    error = "Error executing tool 'g' with arguments {}: KeyError: 1"
    start = [SMOLAGENTS, user("Go.")]
    second = [*start, model("Calling tools:"), user("Observation:\n1")]
    third = [*second[:-1], user(f"Observation:\n1\nError:\n{error}{RETRY}")]
    assert tools((start, asks(a="e")), (second, asks(b="f", c="g")), (third, model("Done."))) == [
        ("e", {}, "1", "ok"),
        ("f", {}, None, None),
        ("g", {}, error, "error"),
    ]


def test_smolagents_reads_a_call_written_as_json():
    answer = model('Action:\n{"name": "find", "arguments": {"n": 1}}')
    found = one_turn(SMOLAGENTS, answer, answer, user("Observation:\n7"))
    assert found == [("find", {"n": 1}, "7", "ok")]


@pytest.mark.parametrize("text", ["So.\n<code>\nf(1)\n", "```py\nf(1)\n```", "f(1)"])
def test_every_answer_to_a_code_agent_is_a_call_of_its_interpreter(text):
    first, _ = one_turn(CODE_AGENT, model(text), model(text), user("Observation:\n7"))
    assert first == ("python_interpreter", {"code": "f(1)"}, "7", "ok")


def test_only_a_message_with_an_observation_counts_as_a_result():
    messages = [REACT, user("Go."), model(ACTION), user("Observation: 1"), user("Error:\nmine")]
    body = {"messages": messages}
    found = [n for n in range(5) if dialects.in_result(body, ("messages", n, "content"))]
    assert found == [3]
    assert not dialects.in_result(body, ("messages", 3, "role"))


DSPY = {"role": "system", "content": "Tool calls must be a JSON object with `tool_calls`."}


def lists(*calls):
    listed = [{"name": name, "args": {"n": n}} for name, n in calls]
    return model(f"<tool_calls>\n{json.dumps({'tool_calls': listed})}\n</tool_calls> [done]")


def restates(turn, *calls):
    """The calls with made-up ids, and then their results."""
    ids = [f"call_{turn}_{index}" for index in range(len(calls))]
    functions = [{"name": name, "arguments": json.dumps({"n": n})} for name, n, _ in calls]
    asked = [{"id": i, "function": f} for i, f in zip(ids, functions, strict=True)]
    yield {"role": "assistant", "tool_calls": asked}
    for call_id, (*_, result) in zip(ids, calls, strict=True):
        yield {"role": "tool", "tool_call_id": call_id, "content": result}


def test_listed_calls_get_the_results_that_the_next_request_restates():
    second = [DSPY, user("Go."), *restates(0, ("f", 1, "one"), ("g", 2, "two"))]
    third = [*second, user("Turn 2."), *restates(1, ("g", 2, "again"))]
    assert tools(
        ([DSPY, user("Go. Tools: f, g.")], lists(("f", 1), ("g", 2))),
        ([*second, user("Turn 2. Tools: f, g.")], lists(("g", 2))),
        ([*third, user("Turn 3. Tools: f, g.")], lists(("submit", 3))),
    ) == [
        ("f", {"n": 1}, "one", "ok"),
        ("g", {"n": 2}, "two", "ok"),
        ("g", {"n": 2}, "again", "ok"),
        ("submit", {"n": 3}, None, None),
    ]


def test_two_conversations_that_list_the_same_call_keep_their_own_results():
    a, b = ([DSPY, user(name), model("Hello.")] for name in "ab")
    found = tools(
        ([*a, user("Go. Tools: f.")], lists(("f", 1))),
        ([*b, user("Go on. Tools: f.")], lists(("f", 1))),
        ([*a, user("Go."), *restates(0, ("f", 1, "for a")), user("Next.")], model("Done.")),
        ([*b, user("Go on."), *restates(0, ("f", 1, "for b")), user("Last.")], model("Done.")),
    )
    assert [output for _, _, output, _ in found] == ["for a", "for b"]


@pytest.mark.parametrize("label", ['{"tool_calls": ', "<tool_calls>\n", "[[ ## tool_calls ## ]]\n"])
@pytest.mark.parametrize("field", ["args", "arguments"])
def test_each_spelling_of_the_list_is_read_only_under_dspys_instructions(label, field):
    answer = model(label + json.dumps([{"name": "f", field: {"n": 1}}]))
    assert one_turn(DSPY, answer, user("Next.")) == [("f", {"n": 1}, None, None)]
    assert one_turn(user("What does `tool_calls` look like?"), answer, user("Next.")) == []


@pytest.mark.parametrize("text", ['"tool_calls": [{"name": "f"', '"tool_calls": [1, {}]', "[" * 9])
def test_a_list_that_is_cut_off_or_names_no_tool_is_no_tool_step(text):
    assert one_turn(DSPY, model(text), user("Again.")) == []
