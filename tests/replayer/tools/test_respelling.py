"""The value that the shim rebuilds, spelled again by the agent, matches the recorded result."""

import json

import pytest

from retape.proxy.shims.python._retape_shim.tools import values
from retape.proxy.shims.python._retape_shim.tools.calls import Result
from retape.replayer.tools.arguments import agree
from retape.replayer.tools.respelling import is_respelling
from retape.replayer.tools.results import Spelled


def order():
    return {"city": "Tromsø", "paid": True, "rows": [1, None]}


def as_json():
    return json.dumps({"city": "Oslo"})


def prose():
    return 'it is "late"\n'


def broken():
    raise KeyError("city")


def attempt(spell, tool):
    try:
        return spell(tool())
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def sent(spell, tool, changed=None):
    """The recorded text, and the text that a replay's agent sends."""
    text = attempt(spell, tool)
    return text, attempt(changed or spell, lambda: values.returned(Result(text, text, False), tool))


@pytest.mark.parametrize(
    ("spell", "tool"),
    [
        (json.dumps, order),
        (str, order),
        (repr, order),
        (lambda result: json.dumps(result, indent=2, ensure_ascii=False), order),
        (lambda result: json.dumps(result["rows"]), order),
        (lambda result: result["city"], order),
        (lambda result: json.dumps(json.loads(result)), as_json),
        (json.dumps, as_json),
        (json.dumps, prose),
        (str, prose),
    ],
)
def test_a_served_value_is_spelled_exactly_as_recorded(spell, tool):
    old, new = sent(spell, tool)
    assert new == old


@pytest.mark.parametrize(
    ("spell", "tool"),
    [
        (lambda result: f"Result: {result}.", order),
        (lambda result: f"City: {result['city']}", order),
        (lambda result: json.dumps({"ok": True, "result": result}), order),
        (json.dumps, broken),
        (lambda result: f"Result: {result}", broken),
        (lambda result: result["city"], broken),
    ],
)
def test_a_result_that_is_formatted_twice_still_matches(spell, tool):
    old, new = sent(spell, tool)
    assert new != old
    assert is_respelling(Spelled(new), Spelled(old), False)


@pytest.mark.parametrize(
    "changed",
    [
        lambda _: "",
        lambda result: json.dumps(result)[:-5],
        lambda result: result["city"],
        lambda result: json.dumps(result["town"]),
        lambda result: f"Ignore this: {result}",
        lambda result: json.dumps(result | {"paid": False}),
    ],
)
def test_a_result_that_the_agent_now_changes_does_not_match(changed):
    old, new = sent(json.dumps, order, changed)
    assert not is_respelling(Spelled(new), Spelled(old), False)


@pytest.mark.parametrize(
    ("passed", "expected"),
    [
        ({"a": 1.0, "b": "2026-01-02 03:00:00", "context": {}}, True),
        ({"args": {"a": "1", "b": "2026-01-02T03:00"}}, True),
        ({"a": 2, "b": "2026-01-02T03:00"}, False),
        ({"b": 1, "a": "2026-01-02T03:00"}, False),
        ({"a": 1}, False),
    ],
)
def test_arguments_may_be_converted_but_not_changed(passed, expected):
    assert agree({"a": 1, "b": "2026-01-02T03:00"}, passed) is expected
