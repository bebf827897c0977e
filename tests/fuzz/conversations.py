"""For each model API, a sound conversation of two turns."""

from functools import cache
from typing import NamedTuple

from tests.fuzz import seeds


class Conversation(NamedTuple):
    path: str
    request: dict
    """That of the second turn. The first has only the start of its history."""
    answer: dict | list
    """A list holds the events of a stream."""
    framing: str = "sse"


ARGS = {"id": 17}
SYSTEM, ASKED = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}
FUNCTION = {"name": "find", "arguments": '{"id": 17}'}
CALLS = {"tool_calls": [{"id": "c", "type": "function", "function": FUNCTION}]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": '{"left": true}'}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]
CHAT = {
    "model": "gpt-4o",
    "messages": [SYSTEM, ASKED, {"role": "assistant", **CALLS}, RESULT],
    "tools": TOOLS,
}
USED = {"usage": {"prompt_tokens": 9, "completion_tokens": 5}}


def _chat(message):
    return {"choices": [{"index": 0, "message": {"role": "assistant", **message}}], **USED}


def _in_text(instructions, answer, result):
    added = [{"role": "assistant", "content": answer}, {"role": "user", "content": result}]
    asked = {"model": "m", "messages": [{"role": "system", "content": instructions}, ASKED, *added]}
    return Conversation("/v1/chat/completions", asked, _chat({"content": answer}))


def _openai(streams):
    path, embeddings = "/v1/chat/completions", {"model": "text-embedding-3-small", "input": ["a"]}
    yield Conversation(path, CHAT, _chat(CALLS))
    yield Conversation(path, CHAT, streams[path])
    yield Conversation(
        "/v1/completions", {"model": "m", "prompt": "Go."}, [{"choices": [{"text": "a"}], **USED}]
    )
    yield Conversation("/v1/embeddings", embeddings, {"data": [{"embedding": [0.5, 1]}], **USED})
    call = {"type": "function_call", "call_id": "c", **FUNCTION}
    output = {"type": "function_call_output", "call_id": "c", "output": "left"}
    asked = {"type": "response.create", "model": "gpt-4o", "input": [ASKED, ASKED, call, output]}
    for framing in ("sse", "websocket"):
        yield Conversation("/v1/responses", asked, streams["/v1/responses"], framing)


def _tools_in_text():
    action = 'Thought: Hm.\nAction: find\nAction Input: {"id": 17}'
    yield _in_text("Write Action: and Action Input:.", action, "Observation: left")
    rules = "You get an Observation: each time. Use final_answer."
    yield _in_text(rules, '{"name": "find", "arguments": {"id": 17}}', "Observation:\nleft")
    failed = "Error:\nno\nNow let's retry: take care not to repeat previous errors!"
    yield _in_text(f"{rules} Use print().", "<code>print(find(17))</code>", failed)
    listed = '{"tool_calls": [{"name": "find", "args": {"id": 17}}]}'
    yield _in_text("Tool calls must be a JSON object with `tool_calls`.", listed, "Go on.")


def _anthropic_and_bedrock(streams):
    def history(use, result):
        return [
            ASKED,
            ASKED,
            {"role": "assistant", "content": [use]},
            ASKED | {"content": [result]},
        ]

    use = {"type": "tool_use", "id": "c", "name": "find", "input": ARGS}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "left"}
    asked = {"model": "claude-sonnet-4-5", "system": "Hm.", "messages": history(use, result)}
    yield Conversation("/v1/messages", asked, streams["/v1/messages"])
    path, asked = "/model/anthropic.claude-v2", asked | {"anthropic_version": "bedrock-2023-05-31"}
    yield Conversation(
        f"{path}/invoke-with-response-stream", asked, streams["/v1/messages"], "aws-chunks"
    )
    use = {"toolUse": {"toolUseId": "c", "name": "find", "input": ARGS}}
    result = {"toolResult": {"toolUseId": "c", "content": [{"json": {"left": True}}]}}
    start = {"toolUse": {"toolUseId": "c", "name": "find"}}
    deltas = {"reasoningContent": {"text": "Hm."}}, {"toolUse": {"input": '{"id": 17}'}}
    events = [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockStart": {"contentBlockIndex": 1, "start": start}},
        *({"contentBlockDelta": {"contentBlockIndex": n, "delta": deltas[n]}} for n in (0, 1)),
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": {"inputTokens": 5, "cacheWriteInputTokens": 4, "outputTokens": 5}}},
    ]
    yield Conversation(f"{path}/converse-stream", {"messages": history(use, result)}, events, "aws")


def _google(streams):
    parts = [{"text": "Go."}, {"text": "Now."}, {"functionCall": {"name": "find", "args": ARGS}}]
    parts.append({"functionResponse": {"name": "find", "response": {"left": True}}})
    roles = ("user", "user", "model", "user")
    asked = {"contents": [{"role": r, "parts": [p]} for r, p in zip(roles, parts, strict=True)]}
    events = streams["/models/g:streamGenerateContent"]
    yield Conversation("/models/gemini-2.5-flash:streamGenerateContent", asked, events, "json")
    wrapped = [{"response": event} for event in events]
    yield Conversation("/v1internal:generateContent", {"model": "g", "request": asked}, wrapped)
    call = {"type": "function_call", "id": "c", "name": "find", "arguments": ARGS}
    said = {"type": "user_input", "content": [{"type": "text", "text": "Go."}]}
    result = {"type": "function_result", "call_id": "c", "result": "left"}
    asked = {"model": "g", "input": [said, said, call, result]}
    done = {"id": "i", "status": "completed", "usage": {"total_input_tokens": 9}}
    yield Conversation("/interactions", asked, done | {"steps": [said, call]})
    delta = {"type": "arguments_delta", "arguments": '{"id": 17}'}
    events = [
        {"event_type": "step.start", "index": 0, "step": call},
        {"event_type": "step.delta", "index": 0, "delta": delta},
        {"event_type": "interaction.completed", "interaction": done},
    ]
    yield Conversation("/interactions", asked, events)


def _ollama_and_cohere():
    done = {"done": True, "prompt_eval_count": 9, "eval_count": 5}
    events = [{"done": False, "message": {"thinking": "Hm.", **CALLS}}, done]
    yield Conversation("/api/chat", CHAT, events, "ndjson")
    events = [{"done": False, "response": "a"}, done]
    yield Conversation("/api/generate", {"model": "m", "prompt": "Go."}, events, "ndjson")
    billed = {"billed_units": {"input_tokens": 9.0, "output_tokens": 5.0}}
    start = {"message": {"tool_plan": "Hm.", "tool_calls": CALLS["tool_calls"][0]}}
    events = [
        {"type": "tool-call-start", "index": 0, "delta": start},
        {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": billed}},
    ]
    yield Conversation("/v2/chat", CHAT, events)
    call = {"name": "find", "parameters": ARGS}
    history = [{"role": "USER", "message": "Go."}] * 2 + [{"role": "CHATBOT", "tool_calls": [call]}]
    results = [{"call": call, "outputs": [{"left": True}]}]
    asked = {"model": "command-r", "message": "", "chat_history": history, "tool_results": results}
    done = {"text": "a", "finish_reason": "COMPLETE", "tool_calls": [call], "meta": billed}
    yield Conversation(
        "/v1/chat", asked, [{"event_type": "stream-end", "response": done}], "ndjson"
    )
    ranked = {"results": [{"index": 0, "relevance_score": 0.5}], "meta": billed}
    yield Conversation("/v2/rerank", {"model": "m", "query": "a", "documents": ["b"]}, ranked)


@cache
def conversations():
    streams = dict(seeds.streams())
    return [
        *_openai(streams),
        *_tools_in_text(),
        *_anthropic_and_bedrock(streams),
        *_google(streams),
        *_ollama_and_cohere(),
    ]
