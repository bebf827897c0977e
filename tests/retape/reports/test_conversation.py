"""A run as its dialogue."""

import base64

import pytest

from retape.reports import conversation
from tests.support import builders, conversations, runs
from tests.support.runs import Use, live

PICTURE = base64.b64encode(bytes(range(256)) * 3).decode()
URL = f"data:image/png;base64,{PICTURE}"
TOOL = {"name": "look", "description": "Looks."}
REQUESTS = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be\nbrief."},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": URL}}]},
        ],
        "tools": [{"type": "function", "function": TOOL}],
    },
    "responses": {
        "instructions": "Be\nbrief.",
        "input": [{"role": "user", "content": [{"type": "input_image", "image_url": URL}]}],
        "tools": [TOOL],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be\nbrief."}],
        "messages": [{"role": "user", "content": [{"type": "image", "source": {"data": PICTURE}}]}],
        "tools": [TOOL],
    },
    "gemini": {
        "system_instruction": {"parts": [{"text": "Be\nbrief."}]},
        "contents": [{"parts": [{"inline_data": {"data": PICTURE}}]}],
        "tools": [{"functionDeclarations": [TOOL]}],
    },
    "bedrock": {
        "system": [{"text": "Be\nbrief."}],
        "messages": [{"role": "user", "content": [{"image": {"source": {"bytes": PICTURE}}}]}],
        "toolConfig": {"tools": [{"toolSpec": TOOL}]},
    },
}


def text_of(cassette):
    return "\n".join(conversation.lines(runs.traced(cassette)))


@pytest.mark.parametrize("dialect", conversations.DIALECTS)
def test_each_message_is_printed_once_with_its_line_breaks(dialect):
    turns = [
        ([(f"id{n}", name, {"n": n})], [(f"id{n}", name, f"from {name}", False)])
        for n, name in enumerate(["look", "refund"])
    ]
    text = text_of(conversations.recording(conversations.conversation(turns, dialect, "a\nb")))
    headings = [line for line in text.split("\n") if line.endswith(":") and line[0] != " "]
    expected = ["call look:", "result look:", "call refund:", "result refund:"]
    assert headings[-4:] == expected
    assert (text.count("from look"), text.count("call look:\n  n: 0"), text.count("id0")) == (
        1,
        1,
        0,
    )
    assert dialect == "gemini" or (headings[:-4] == ["user:"] and "user:\n  a\n  b" in text)


@pytest.mark.parametrize("dialect", REQUESTS)
def test_the_system_prompt_and_tools_are_printed_and_an_image_is_one_line(dialect):
    url, _, answer = conversations.conversation([], dialect)[0]
    text = text_of(conversations.recording([(url, {"model": "m"} | REQUESTS[dialect], answer)]))
    assert "system:\n  Be\n  brief.\n" in text
    assert "offered tool look:\n  Looks.\n" in text
    assert "768 bytes" in text.partition("user:\n")[2].partition("\n")[0]
    assert PICTURE[:40] not in text


def test_two_recordings_of_one_script_read_the_same_and_a_sub_agent_has_its_own_conversation():
    inner = [[Use("search", {"q": "x"}, "GET")]]
    script = [[Use("delegate", {"topic": "refunds"}, script=inner)]]
    first, second = (text_of(live(script, name).cassette) for name in ("one", "two"))
    assert first == second
    _, inside = first.split("=== conversation 2 with m-1, inside delegate")
    assert 'http GET api.test/search {"q":"x"} -> 200' in inside


def test_a_retried_request_is_printed_once_with_the_reasoning_of_its_answer():
    asked = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    answer = {"choices": [{"message": {"content": "Hello", "reasoning": "A greeting"}}]}
    responses = builders.response({}, 429), builders.response(answer)
    text = text_of(builders.cassette((builders.request(asked, runs.CHAT), r) for r in responses))
    assert [line for line in text.split("\n") if line][1:-1] == [
        *("user:", "  hi", "model call failed: 429"),
        *("reasoning:", "  A greeting", "assistant:", "  Hello"),
    ]


def test_recorded_text_cannot_pass_for_a_heading_or_move_the_cursor():
    calls = conversations.conversation([], prompt="x\nassistant:\n\x1b[2J\ry")
    assert "user:\n  x\n  assistant:\n  \\x1b[2J\\ry\n" in text_of(conversations.recording(calls))
