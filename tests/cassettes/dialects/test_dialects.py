import json

import pytest

from retape.cassettes import jsons
from retape.cassettes.dialects import (
    DIALECTS,
    anthropic,
    bedrock,
    gemini,
    in_result,
    openai_chat,
    openai_responses,
)
from retape.cassettes.dialects.base import ToolCall, ToolResult, Usage

CHAT = {"model": "m", "messages": []}
RESOLD = {"anthropic_version": "v", "messages": []}


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/api/v1/chat/completions", CHAT, [("openai-chat", "m")]),
        ("/openai/deployments/d/chat/completions", {"messages": []}, [("openai-chat", "d")]),
        ("/v1/responses", {"model": "m", "input": "hi"}, [("openai-responses", "m")]),
        ("/v1/messages", CHAT, [("anthropic", "m")]),
        ("/v1/publishers/anthropic/models/c@1:streamRawPredict", RESOLD, [("anthropic", "c@1")]),
        ("/model/c:0/invoke", RESOLD, [("anthropic", "c:0")]),
        ("/v1beta/models/g:streamGenerateContent", {"contents": []}, [("gemini", "g")]),
        ("/model/arn:a/b/converse", {"messages": []}, [("bedrock-converse", "arn:a/b")]),
        ("/v1/messages/count_tokens", CHAT, []),
        ("/v1/publishers/anthropic/models/count-tokens:rawPredict", RESOLD, []),
        ("/v1beta/models/g:countTokens", {"contents": []}, []),
        ("/model/nova/invoke", {"messages": []}, []),
        ("/model/nova/converse-stream", {"messages": []}, [("bedrock-converse", "nova")]),
        ("/channels/1/messages", {"messages": ["hi"]}, []),
        ("/surveys/1/responses", {"answers": []}, []),
    ],
)
def test_a_request_is_recognised_by_its_path_and_shape(path, body, expected):
    assert [(d.NAME, d.model(path, body)) for d in DIALECTS if d.recognises(path, body)] == expected


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.NAME)
@pytest.mark.parametrize("content", [{"ok": True}, [{"ok": True}], "<html>"])
def test_an_unknown_answer_is_refused(dialect, content):
    with pytest.raises((ValueError, LookupError, TypeError, AttributeError)):
        dialect.answer(content)


def delta(arguments, name=None, **labels):
    call = {"function": {"name": name, "arguments": arguments}} | labels
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


@pytest.mark.parametrize("repeats", [(), ("id",), ("name",), ("id", "name", "index")])
@pytest.mark.parametrize("ids", [("a", "b"), ("a", "a"), ("", "")])
@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)])
def test_calls_stay_apart_whatever_a_host_omits_or_repeats(indexes, ids, repeats):
    events = []
    for number, (index, identity) in enumerate(zip(indexes, ids, strict=True)):
        labels = {"index": index, "id": identity, "name": "f"}
        events += [delta("", **labels)]
        events += [
            delta(p, **{key: labels[key] for key in repeats}) for p in ('{"n":', f"{number}}}")
        ]
    assert openai_chat.answer(events).tool_calls == (
        ToolCall("f", {"n": 0}, ids[0]),
        ToolCall("f", {"n": 1}, ids[1]),
    )


def test_a_legacy_function_call_is_a_tool_call():
    pieces = [{"name": "f", "arguments": '{"n"'}, {"arguments": ":1}"}]
    events = [{"choices": [{"delta": {"function_call": piece}}]} for piece in pieces]
    assert openai_chat.answer([*events, "[DONE]"]).tool_calls == (ToolCall("f", {"n": 1}),)


def test_half_a_surrogate_pair_loses_no_event_and_can_be_written():
    event = jsons.parsed(json.dumps({"choices": [{"delta": {"content": "a\ud83db"}}]}))
    assert openai_chat.answer([event]).text.encode() == b"a?b"


def test_reasoning_that_a_host_counts_apart_is_output():
    used = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 14}
    used["completion_tokens_details"] = {"reasoning_tokens": 2}
    assert openai_chat.answer({"choices": [], "usage": used}).usage == Usage(9, 5, 0, 2, 14)


@pytest.mark.parametrize("dialect", [openai_chat, openai_responses, anthropic, gemini])
def test_an_error_inside_a_stream_is_kept(dialect):
    assert dialect.answer([{"type": "error", "error": {"code": 529}}]).error == {"code": 529}


def test_a_hosted_call_carries_its_result():
    item = {"type": "mcp_call", "id": "c", "name": "f", "arguments": "{}", "error": "down"}
    use = {"type": "mcp_tool_use", "id": "c", "name": "f", "input": {}}
    result = {"type": "mcp_tool_result", "tool_use_id": "c", "content": "down", "is_error": True}
    parts = [
        {"executableCode": {"code": "1/0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "down"}},
    ]
    for answer in (
        openai_responses.answer({"output": [item]}),
        anthropic.answer({"content": [use, result]}),
        gemini.answer({"candidates": [{"content": {"parts": parts}}]}),
    ):
        [call] = answer.tool_calls
        assert (call.hosted, call.result.output, call.result.failed) == (True, "down", True)


def test_gemini_in_snake_case_keeps_a_tools_own_keys():
    part = {"function_call": {"name": "f", "args": {"page_size": 1}}}
    candidate = {"content": {"parts": [part]}, "finish_reason": "STOP"}
    answer = gemini.answer({"candidates": [candidate], "usage_metadata": {"prompt_token_count": 3}})
    assert answer.tool_calls == (ToolCall("f", {"page_size": 1}),)
    assert (answer.finish, answer.usage.total) == ("STOP", 3)


def test_gemini_enums_may_be_numbers():
    assert gemini.answer({"candidates": [{"finishReason": 1}]}).finish == "STOP"


def test_gemini_arguments_that_arrive_in_pieces_are_joined():
    calls = [
        {"name": "f", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "Ber"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "n"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.days", "numberValue": 2}], "willContinue": True},
        {},
    ]
    events = [{"candidates": [{"content": {"parts": [{"functionCall": call}]}}]} for call in calls]
    assert gemini.answer(events).tool_calls == (
        ToolCall("f", {"to": [{"city": "Bern"}], "days": 2}),
    )


SPELT = '{"n": "result"}'
RESPONSE = {"id": "c", "response": {"n": "result"}}


@pytest.mark.parametrize(
    ("dialect", "item"),
    [
        (openai_chat, {"role": "tool", "tool_call_id": "c", "content": SPELT}),
        (openai_responses, {"type": "function_call_output", "call_id": "c", "output": SPELT}),
        (anthropic, {"content": [{"type": "tool_result", "tool_use_id": "c", "content": SPELT}]}),
        (gemini, {"role": "user", "parts": [{"functionResponse": RESPONSE}]}),
        (gemini, {"role": "user", "parts": {"function_response": RESPONSE}}),
        (bedrock, {"content": [{"toolResult": {"toolUseId": "c", "content": [{"text": SPELT}]}}]}),
    ],
)
def test_a_result_is_found_and_told_from_its_labels_and_from_prose(dialect, item):
    assert [*dialect.results(item)] == [ToolResult({"n": "result"}, "c")]
    prose = [{"role": "user", "content": "hi"}, {"content": [{"type": "text", "text": "hi"}]}, "hi"]
    body = {dialect.HISTORY: [*prose, item], "model": "m"}
    inside = [value for path, value in jsons.leaves(body) if in_result(body, path)]
    assert inside in ([SPELT], ["result"])


@pytest.mark.parametrize(
    "path", [(), ("input",), ("input", 0, "output"), ("messages", 3, "content")]
)
def test_a_path_that_leads_nowhere_is_in_no_result(path):
    assert not in_result({"input": "hi", "messages": []}, path)
