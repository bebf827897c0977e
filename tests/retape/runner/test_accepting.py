import pytest

from retape.replayer.json_changes import changes
from retape.runner.accepting import beyond_text

USE = {"type": "tool_use", "id": "a", "name": "say", "input": {"text": "hi"}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "said"}
TOOL = {"name": "say", "description": "Says it."}


def body(user="Greet.", use=USE, result=RESULT, more=(), **fields):
    messages = [
        {"role": "user", "content": user},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result]},
        *more,
    ]
    return {"model": "m", "system": "Be kind.", "tools": [TOOL], "messages": messages} | fields


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (body(system="Be nice."), ""),
        (body(user="Greet me."), ""),
        (body(tools=[TOOL | {"description": "Says this."}]), ""),
        (body(model="n"), "the model changed"),
        (body(temperature=1), "a parameter changed"),
        (body(tools=[TOOL, {"name": "shout"}]), "the tools changed"),
        (body(tools=[TOOL | {"name": "speak"}]), "the tools changed"),
        (body(use=USE | {"input": {"text": "ho"}}), "a tool's arguments changed"),
        (body(result=RESULT | {"content": "failed"}), "a tool's result changed"),
        (body(more=[{"role": "user", "content": "Again."}]), "a message was added or removed"),
    ],
)
def test_only_text_that_the_model_reads_may_be_accepted(new, reason):
    assert [beyond_text(change, body(), new) for change in changes(body(), new)] == [reason]
