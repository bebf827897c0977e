"""The vendors' SDKs say what an answer holds. They read it from a transport with no socket."""

import base64
import json
import re
from functools import cache
from typing import NamedTuple

import pytest

from retape.cassettes.dialects import DIALECTS
from retape.cassettes.http import bodies
from retape.cassettes.model import Chunk, Response

pytestmark = pytest.mark.slow

BY_NAME = {dialect.NAME: dialect for dialect in DIALECTS}
NOWHERE = "http://127.0.0.1:9"
SSE = "text/event-stream"
ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


class Reading(NamedTuple):
    text: str
    calls: list
    """Each is an id, a name and arguments."""
    tokens: tuple | None
    """Input, output, cached, reasoning, total."""


def serving(library, body, streamed):
    headers = {"content-type": SSE if streamed else "application/json"}

    def respond(_):
        pieces = (body[at : at + 61] for at in range(0, len(body), 61))
        return library.Response(200, headers=headers, content=pieces)

    return library.Client(transport=library.MockTransport(respond), trust_env=False)


def openai_client(body, streamed):
    import httpx2
    import openai

    return openai.OpenAI(api_key="k", base_url=NOWHERE, http_client=serving(httpx2, body, streamed))


def by_chat(body, streamed):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    done = openai_client(body, streamed).chat.completions.create(**ASK, stream=streamed)
    if streamed:
        state = ChatCompletionStreamState()
        for chunk in done:
            state.handle_chunk(chunk)
        done = state.current_completion_snapshot
    message, used = done.choices[0].message, done.usage
    calls = [
        (call.id, call.function.name, json.loads(call.function.arguments or "{}"))
        for call in message.tool_calls or ()
    ]
    tokens = used and (
        used.prompt_tokens,
        used.completion_tokens,
        getattr(used.prompt_tokens_details, "cached_tokens", 0) or 0,
        getattr(used.completion_tokens_details, "reasoning_tokens", 0) or 0,
        used.total_tokens,
    )
    return Reading(message.content or "", calls, tokens)


def by_responses(body, streamed):
    api = openai_client(body, streamed).responses
    if streamed:
        with api.stream(model="m", input="hi") as stream:
            done = stream.get_final_response()
    else:
        done = api.create(model="m", input="hi")
    calls = []
    for item in done.output:
        if item.type in ("function_call", "mcp_call"):
            identity = item.id if item.type == "mcp_call" else item.call_id
            calls.append((identity, item.name, json.loads(item.arguments)))
        elif item.type == "custom_tool_call":
            calls.append((item.call_id, item.name, item.input))
        elif item.type == "tool_search_call":
            calls.append((item.call_id or item.id, "tool_search", item.arguments))
        elif item.type == "web_search_call":
            calls.append((item.id, "web_search", {"action": item.action.to_dict()}))
        elif item.type == "mcp_list_tools":
            calls.append((item.id, item.type, {"server_label": item.server_label}))
        else:
            assert item.type in ("message", "reasoning")
    used = done.usage
    details = used.input_tokens_details.cached_tokens, used.output_tokens_details.reasoning_tokens
    tokens = used.input_tokens, used.output_tokens, *details, used.total_tokens
    return Reading(done.output_text, calls, tokens)


def aws_events(body):
    """The type and the payload of each event."""
    from botocore.eventstream import EventStreamBuffer

    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return [(event.headers[":event-type"], json.loads(event.payload)) for event in buffer]


def by_anthropic(body, streamed):
    import anthropic
    import httpx2

    if body.startswith(b"\0"):  # Bedrock wraps each of Anthropic's events in one of its own.
        body = sse(json.loads(base64.b64decode(chunk["bytes"])) for _, chunk in aws_events(body))
    http = serving(httpx2, body, streamed)
    api = anthropic.Anthropic(api_key="k", base_url=NOWHERE, http_client=http).beta.messages
    if streamed:
        with api.stream(**ASK, max_tokens=9) as stream:
            done = stream.get_final_message()
    else:
        done = api.create(**ASK, max_tokens=9)
    uses = ("tool_use", "server_tool_use", "mcp_tool_use")
    calls = [(block.id, block.name, block.input) for block in done.content if block.type in uses]
    used = done.usage
    cached = used.cache_read_input_tokens or 0
    read = used.input_tokens + cached + (used.cache_creation_input_tokens or 0)
    thinking = getattr(used.output_tokens_details, "thinking_tokens", 0)
    tokens = read, used.output_tokens, cached, thinking, read + used.output_tokens
    return Reading("".join(b.text for b in done.content if b.type == "text"), calls, tokens)


def by_gemini(body, streamed):
    import httpx
    from google import genai

    if body.lstrip().startswith(b"["):  # The SDK asks for events, so it reads no arrays.
        body, streamed = sse(json.loads(body)), True
    # Nor does it read enums as numbers.
    body = re.sub(rb'"(finishReason|trafficType|modality)": \d+', rb'"\1": null', body)
    options = {"base_url": NOWHERE, "httpx_client": serving(httpx, body, streamed)}
    client = genai.Client(api_key="k", vertexai=False, http_options=options)
    if streamed:
        chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
    else:
        chunks = [client.models.generate_content(model="m", contents="hi")]
    calls = [(c.id or "", c.name, c.args) for chunk in chunks for c in chunk.function_calls or ()]
    used = [chunk.usage_metadata for chunk in chunks if chunk.usage_metadata][-1]
    thoughts = used.thoughts_token_count or 0
    tokens = (
        used.prompt_token_count + (used.tool_use_prompt_token_count or 0),
        (used.candidates_token_count or 0) + thoughts,
        used.cached_content_token_count or 0,
        thoughts,
        used.total_token_count,
    )
    return Reading("".join(chunk.text or "" for chunk in chunks), calls, tokens)


@cache
def converse_shape():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("Converse").output_shape


def by_bedrock_stream(body):
    """boto3 gives the events, and leaves it to its caller to join them."""
    words, calls, tokens = "", [], None
    for _, event in aws_events(body):
        match event:
            case {"delta": {"text": piece}}:
                words += piece
            case {"start": {"toolUse": use}}:
                calls.append([use["toolUseId"], use["name"], ""])
            case {"delta": {"toolUse": use}}:
                calls[-1][2] += use["input"]
            case {"usage": {"outputTokens": written, "totalTokens": total} as used}:
                tokens = total - written, written, used.get("cacheReadInputTokens", 0), 0, total
    return Reading(words, [(*call, json.loads(args or "{}")) for *call, args in calls], tokens)


def by_bedrock(body, streamed):
    from botocore.parsers import RestJSONParser

    if streamed:
        return by_bedrock_stream(body)
    raw = {"status_code": 200, "headers": {}, "body": body}
    done = RestJSONParser().parse(raw, converse_shape())
    blocks, used = done["output"]["message"]["content"], done["usage"]
    uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    written, total = used["outputTokens"], used["totalTokens"]
    return Reading(
        "".join(block.get("text", "") for block in blocks),
        [(use["toolUseId"], use["name"], use["input"]) for use in uses],
        (total - written, written, used.get("cacheReadInputTokens", 0), 0, total),
    )


SDKS = {
    "openai-chat": by_chat,
    "openai-responses": by_responses,
    "anthropic": by_anthropic,
    "gemini": by_gemini,
    "bedrock-converse": by_bedrock,
}


def sse(events):
    return "".join(
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {json.dumps(event, ensure_ascii=False)}\n\n"
        for event in events
    ).encode()


def answer(name, body, kind=SSE):
    response = Response(200, headers=(("content-type", kind),), chunks=(Chunk(body),))
    return BY_NAME[name].answer(bodies.content(response))


WORDS = "Voilà: 🌧 {rain}\nall day"
ARGS = {"city": 'Zürich "HB"', "days": [1, 2], "metric": True}


def chat_stream(words, args):
    def chunk(delta, **rest):
        choice = {"index": 0, "delta": delta} | rest
        return {"id": "r", "object": "chat.completion.chunk", "choices": [choice]}

    yield chunk({"role": "assistant"})
    yield from (chunk({"content": piece}) for piece in words)
    for index in (0, 1):
        function = {"name": "weather", "arguments": ""}
        call = {"index": index, "id": f"c{index}", "type": "function", "function": function}
        yield chunk({"tool_calls": [call]})
    for piece in args:
        for index in (0, 1):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, finish_reason="tool_calls")
    used = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}
    used["prompt_tokens_details"] = {"cached_tokens": 4}
    used["completion_tokens_details"] = {"reasoning_tokens": 2}
    yield chunk({}) | {"choices": [], "usage": used}


def responses_stream(words, args):
    def event(kind, index, **rest):
        return {"type": f"response.{kind}", "output_index": index, "content_index": 0} | rest

    part = {"type": "output_text", "text": "", "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "content": []}
    call = {"type": "function_call", "id": "f", "call_id": "c", "name": "weather", "arguments": ""}
    yield {"type": "response.created", "response": {"id": "r", "output": []}}
    yield event("output_item.added", 0, item=message)
    yield event("content_part.added", 0, part=part)
    yield from (event("output_text.delta", 0, delta=piece) for piece in words)
    yield event("output_item.added", 1, item=call)
    yield from (event("function_call_arguments.delta", 1, delta=piece) for piece in args)
    output = [
        message | {"content": [part | {"text": "".join(words)}]},
        call | {"arguments": "".join(args)},
        {"type": "custom_tool_call", "id": "g", "call_id": "d", "name": "sql", "input": "select 1"},
        {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": "rain"}},
        {"type": "mcp_call", "id": "p", "name": "ask", "arguments": "{}", "output": "yes"},
    ]
    used = {"input_tokens": 9, "output_tokens": 5, "total_tokens": 14}
    used["input_tokens_details"] = {"cached_tokens": 4}
    used["output_tokens_details"] = {"reasoning_tokens": 2}
    yield {"type": "response.completed", "response": {"id": "r", "output": output, "usage": used}}


def anthropic_stream(words, args):
    def block(index, start, deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    used = {"input_tokens": 2, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 3}
    message = {"id": "r", "role": "assistant", "content": [], "usage": used | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    said = [{"type": "text_delta", "text": piece} for piece in words]
    yield from block(0, {"type": "text", "text": ""}, said)
    for index, kind in enumerate(("tool_use", "server_tool_use", "mcp_tool_use"), 1):
        start = {"type": kind, "id": f"c{index}", "name": "weather", "input": {}}
        yield from block(
            index, start, [{"type": "input_json_delta", "partial_json": p} for p in args]
        )
    used = {"output_tokens": 5, "input_tokens": None}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": used}
    yield {"type": "message_stop"}


def gemini_stream(words, args):
    def chunk(part, **used):
        candidate = {"content": {"role": "model", "parts": [part]}}
        return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9} | used}

    yield chunk({"text": "Hmm.", "thought": True})
    yield from (chunk({"text": piece}) for piece in words)
    call = {"functionCall": {"name": "weather", "args": json.loads("".join(args))}}
    yield chunk(call, candidatesTokenCount=3, thoughtsTokenCount=2, totalTokenCount=14)


STREAMS = {
    "openai-chat": chat_stream,
    "openai-responses": responses_stream,
    "anthropic": anthropic_stream,
    "gemini": gemini_stream,
}


def stream(name, size):
    texts = WORDS, json.dumps(ARGS)
    return [*STREAMS[name](*([t[at : at + size] for at in range(0, len(t), size)] for t in texts))]


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_reads_as_the_sdk_reads_it_wherever_it_is_split(name):
    for size in (1, 2, 7, 100):
        body = sse(stream(name, size))
        ours, theirs = answer(name, body), SDKS[name](body, True)
        used = ours.usage
        assert (theirs.text, theirs.calls[0][2]) == (WORDS, ARGS)
        assert theirs == (
            ours.text,
            [(call.id, call.name, call.args) for call in ours.tool_calls],
            (used.input, used.output, used.cached, used.reasoning, used.total),
        )


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_cut_short_gives_what_arrived(name):
    body = sse(stream(name, 7))
    answers = [answer(name, body[:end]) for end in range(0, len(body), 7)]
    assert all(WORDS.startswith(partial.text) for partial in answers)
    assert {"", WORDS[:7], WORDS[:14], WORDS} <= {partial.text for partial in answers}
    if name != "gemini":
        seen = [partial.tool_calls[0].args for partial in answers if partial.tool_calls]
        assert json.dumps(ARGS)[:14] in seen
        assert seen[-1] == ARGS


def test_a_gemini_array_cut_short_gives_its_whole_items():
    body = json.dumps(stream("gemini", 14)).encode()
    texts = {answer("gemini", body[:end], "application/json").text for end in range(1, len(body))}
    assert texts == {"", WORDS[:14], WORDS}
