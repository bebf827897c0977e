"""Scripted model routes for an Origin: OpenAI Chat, OpenAI Responses and Anthropic Messages.

A script is a function from the tool results in the request (strings, oldest first) to the next
answer: a text, or a list of (tool name, arguments) to call in parallel.

    origin.routes |= routes(turns([("weather", {"city": "Oslo"})], "It is cold."))

Ids are random on each call, as a provider's are, so only a replay can give the same ones twice.
"""

import json
import secrets
import time

INPUT_TOKENS = 120
OUTPUT_TOKENS = 30
TOTAL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS


def routes(script):
    return {
        "/v1/chat/completions": lambda call: _chat(call, script),
        "/v1/responses": lambda call: _responses(call, script),
        "/v1/messages": lambda call: _messages(call, script),
    }


def turns(*answers):
    """A script that gives each answer once the calls before it have their results.

    An answer may itself be a function of the results.
    """

    def script(results):
        asked = 0
        for answer in answers:
            answer = answer(results) if callable(answer) else answer
            if isinstance(answer, str) or asked >= len(results):
                return answer
            asked += len(answer)
        raise AssertionError("the script has no more turns")

    return script


def urls(origin):
    """The variables that point the SDKs at `origin`."""
    return {"OPENAI_BASE_URL": f"{origin.url}/v1", "ANTHROPIC_BASE_URL": origin.url}


def _id(prefix):
    return prefix + secrets.token_hex(12)


def _fragments(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _data(value):
    return f"data: {json.dumps(value, ensure_ascii=False)}\n\n".encode()


def _event(kind, fields):
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


def _chat(call, script):
    request = call.json
    answer = script([_text(m["content"]) for m in request["messages"] if m["role"] == "tool"])
    if isinstance(answer, str):
        message, reason = {"role": "assistant", "content": answer}, "stop"
    else:
        calls = [
            {
                "id": _id("call_"),
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in answer
        ]
        message, reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
    head = {"id": _id("chatcmpl-"), "created": int(time.time()), "model": request["model"]}
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": TOTAL_TOKENS,
    }
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}

    head["object"] = "chat.completion.chunk"
    deltas = [*((delta, None) for delta in _chat_deltas(message)), ({}, reason)]
    chunks = [
        {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        for delta, finish in deltas
    ]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append({**head, "choices": [], "usage": usage})
    return call.stream([*map(_data, chunks), b"data: [DONE]\n\n"])


def _chat_deltas(message):
    yield {"role": "assistant"}
    for fragment in _fragments(message["content"] or ""):
        yield {"content": fragment}
    for index, call in enumerate(message.get("tool_calls", [])):
        opening = {**call["function"], "arguments": ""}
        yield {"tool_calls": [{"index": index, **call, "function": opening}]}
        for fragment in _fragments(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}


def _responses(call, script):
    request = call.json
    items = [] if isinstance(request["input"], str) else request["input"]
    answer = script([_text(i["output"]) for i in items if i.get("type") == "function_call_output"])
    if isinstance(answer, str):
        part = {"type": "output_text", "text": answer, "annotations": []}
        output = [{"type": "message", "id": _id("msg_"), "role": "assistant", "content": [part]}]
    else:
        output = [
            {
                "type": "function_call",
                "id": _id("fc_"),
                "call_id": _id("call_"),
                "name": name,
                "arguments": json.dumps(arguments),
            }
            for name, arguments in answer
        ]
    response = {
        "id": _id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request["model"],
        "status": "completed",
        "output": [{**item, "status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": TOTAL_TOKENS,
        },
    }
    if not request.get("stream"):
        return response
    return call.stream(
        _event(f"response.{kind}", {"sequence_number": number, **fields})
        for number, (kind, fields) in enumerate(_response_events(response))
    )


def _response_events(response):
    begun = {"status": "in_progress"}
    yield "created", {"response": {**response, **begun, "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": item | begun | empty}
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            [part] = item["content"]
            place["content_index"] = 0
            yield "content_part.added", {**place, "part": {**part, "text": ""}}
            for fragment in _fragments(part["text"]):
                yield "output_text.delta", {**place, "delta": fragment, "logprobs": []}
            yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
            yield "content_part.done", {**place, "part": part}
        else:
            for fragment in _fragments(item["arguments"]):
                yield "function_call_arguments.delta", {**place, "delta": fragment}
            yield "function_call_arguments.done", {**place, "arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _messages(call, script):
    request = call.json
    lists = [m["content"] for m in request["messages"] if isinstance(m["content"], list)]
    blocks = [block for content in lists for block in content]
    answer = script([_text(b["content"]) for b in blocks if b["type"] == "tool_result"])
    if isinstance(answer, str):
        content, reason = [{"type": "text", "text": answer}], "end_turn"
    else:
        reason = "tool_use"
        content = [
            {"type": "tool_use", "id": _id("toolu_"), "name": name, "input": arguments}
            for name, arguments in answer
        ]
    message = {
        "id": _id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": reason,
        "stop_sequence": None,
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }
    if not request.get("stream"):
        return message
    return call.stream(_event(kind, fields) for kind, fields in _message_events(message))


def _message_events(message):
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    opening = {**message, "content": [], "stop_reason": None, "usage": usage}
    yield "message_start", {"message": opening}
    yield "ping", {}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, kind, field, text = {"text": ""}, "text_delta", "text", block["text"]
        else:
            empty, kind, field = {"input": {}}, "input_json_delta", "partial_json"
            text = json.dumps(block["input"])
        yield "content_block_start", {"index": index, "content_block": block | empty}
        for fragment in _fragments(text):
            yield "content_block_delta", {"index": index, "delta": {"type": kind, field: fragment}}
        yield "content_block_stop", {"index": index}
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield "message_delta", {"delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}
