"""Bedrock's and Google's APIs, called through boto3 and google-genai on a scripted server.

Code Assist has no Python SDK. Its shapes are those of Gemini CLI's `code_assist/converter.ts`.
"""

import base64
import json

import pytest

from retape.cassettes.dialects.base import ChatMessage, Reasoning, ToolCall, ToolResult
from retape.cassettes.http import bodies, event_stream
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.http.pieces import Parser
from retape.cassettes.settings import Settings
from retape.cassettes.traces.dialogue import conversations
from retape.cassettes.traces.trace import trace
from tests.support import builders

WORDS, ARGS, RESULT = "Voilà: 🌧", {"city": 'Zürich "HB"'}, {"rain": True}
JSON, SSE, AWS = "application/json", "text/event-stream", event_stream.MEDIA_TYPE
either_way = pytest.mark.parametrize("streamed", [False, True])


def halves(text):
    return text[:4], text[4:]


def frame(payload, **headers):
    named = [(f":{k}-type".encode(), event_stream.STRING, v.encode()) for k, v in headers.items()]
    return event_stream.encode(event_stream.Event(tuple(named), json.dumps(payload).encode()))


def converse_frames(events):
    pairs = (pair for event in events for pair in event.items())
    return b"".join(frame(value | {"p": "abc"}, message="event", event=k) for k, value in pairs)


def chunk_frames(events):
    blobs = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return b"".join(frame({"bytes": b, "p": "abc"}, message="event", event="chunk") for b in blobs)


def sse(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def traced(calls, body, kind):
    """The run in which each of `calls`, a path and a request's body, got the same answer."""
    parser, settings = Parser(), Settings()
    answer = builders.response(body, headers={"content-type": kind})
    pairs = [
        (builders.request(sent, f"https://api.test{path}", parser=parser), answer)
        for *_, path, sent in calls
    ]
    return trace(builders.cassette(pairs), Canonicalizer(settings.match), settings)


def serve(origin, body, kind):
    """Returns a function that traces the calls so far."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    origin.routes["*"] = lambda call: call.reply(body, headers={"Content-Type": kind})
    return lambda: traced(origin.calls, body, kind)


def check_two_turns(run, api, call_id="c1"):
    first, tool, second, _ = run.steps
    assert (first.kind, first.api, first.tool, first.tokens) == ("model", api, "m", 14)
    assert (first.usage["input"], first.usage["output"], first.usage["cached"]) == (9, 5, 4)
    assert (first.output["text"], first.output["other"]) == (WORDS, [{"reasoning": "Let me see."}])
    assert (tool.tool, tool.args, tool.output, tool.status) == ("weather", ARGS, RESULT, "ok")
    assert second.parents == (1, 2)
    [conversation] = conversations(run)
    said = [(e.role, *e.parts) for e in conversation.entries if isinstance(e, ChatMessage)]
    assert said[:4] == [
        ("system", "Be brief."),
        ("user", "Rain?"),
        ("assistant", Reasoning("Let me see."), WORDS, ToolCall("weather", ARGS, call_id)),
        ("user", ToolResult(RESULT, call_id, "weather")),
    ]


@pytest.fixture(scope="module")
def aws():
    import boto3

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield boto3.Session("key", "secret", region_name="us-east-1")


@pytest.fixture
def bedrock(aws, plain_origin):
    from botocore.config import Config

    client = aws.client("bedrock-runtime", endpoint_url=plain_origin.url, config=Config(proxies={}))
    yield client
    client.close()


USE = {"toolUseId": "c1", "name": "weather"}
BLOCKS = [
    {"reasoningContent": {"reasoningText": {"text": "Let me see."}}},
    {"text": WORDS},
    {"toolUse": USE | {"input": ARGS}},
]
ASKED = {"role": "user", "content": [{"text": "Rain?"}]}
ANSWERED = [
    ASKED,
    {"role": "assistant", "content": BLOCKS},
    {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": "c1", "content": [{"json": RESULT}]}}],
    },
]


def converse_answer(streamed, cached="cacheReadInputTokens"):
    used = {"usage": {"inputTokens": 5, cached: 4, "outputTokens": 5}}
    if not streamed:
        message = {"role": "assistant", "content": BLOCKS}
        return {"output": {"message": message}, "stopReason": "tool_use"} | used

    def deltas(index, pieces):
        return [{"contentBlockDelta": {"contentBlockIndex": index, "delta": p}} for p in pieces]

    return [
        {"messageStart": {"role": "assistant"}},
        *deltas(0, [{"reasoningContent": {"text": piece}} for piece in halves("Let me see.")]),
        *deltas(0, [{"reasoningContent": {"signature": "s"}}]),
        *deltas(1, [{"text": piece} for piece in halves(WORDS)]),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": USE}}},
        *deltas(2, [{"toolUse": {"input": piece}} for piece in halves(json.dumps(ARGS))]),
        {"contentBlockStop": {"contentBlockIndex": 2}},
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": used},
    ]


@either_way
def test_converse_gives_model_steps(bedrock, plain_origin, streamed):
    answer = converse_answer(streamed)
    run = serve(plain_origin, *((converse_frames(answer), AWS) if streamed else (answer, JSON)))
    for messages in ([ASKED], ANSWERED):
        request = {"modelId": "m", "system": [{"text": "Be brief."}], "messages": messages}
        if streamed:
            assert list(bedrock.converse_stream(**request)["stream"]) == answer
        else:
            assert bedrock.converse(**request)["output"] == answer["output"]
    check_two_turns(run(), "bedrock-converse")
    assert run().steps[0].output["finish"] == "tool_use"


def invoked(bedrock, origin, answer, requests):
    streamed = isinstance(answer, list)
    run = serve(origin, *((chunk_frames(answer), AWS) if streamed else (answer, JSON)))
    for body in map(json.dumps, requests):
        if streamed:
            events = bedrock.invoke_model_with_response_stream(modelId="m", body=body)["body"]
            assert [json.loads(event["chunk"]["bytes"]) for event in events] == answer
        else:
            assert json.load(bedrock.invoke_model(modelId="m", body=body)["body"]) == answer
    return run()


@either_way
def test_invoking_nova_gives_model_steps(bedrock, plain_origin, streamed):
    answer = converse_answer(streamed, "cacheReadInputTokenCount")
    requests = [{"system": [{"text": "Be brief."}], "messages": m} for m in ([ASKED], ANSWERED)]
    check_two_turns(invoked(bedrock, plain_origin, answer, requests), "bedrock-converse")


@either_way
def test_invoking_an_anthropic_model_gives_model_steps(bedrock, plain_origin, streamed):
    blocks = [
        {"type": "thinking", "thinking": "Let me see."},
        {"type": "text", "text": WORDS},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGS},
    ]
    used = {"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 5}
    answer = {"content": blocks, "usage": used}
    if streamed:
        starts = enumerate([*blocks[:2], blocks[2] | {"input": {}}])
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(json.dumps(ARGS))]
        answer = [
            {"type": "message_start", "message": {"usage": used | {"output_tokens": 1}}},
            *({"type": "content_block_start", "index": n, "content_block": b} for n, b in starts),
            *({"type": "content_block_delta", "index": 2, "delta": delta} for delta in deltas),
            {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 5}},
        ]
    result = {"type": "tool_result", "tool_use_id": "c1", "content": json.dumps(RESULT)}
    messages = [
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": [result]},
    ]
    request = {"anthropic_version": "bedrock-2023-05-31", "system": "Be brief."}
    requests = [request | {"messages": messages[:end]} for end in (1, 3)]
    check_two_turns(invoked(bedrock, plain_origin, answer, requests), "anthropic")


@pytest.mark.parametrize("api", ["converse", "anthropic"])
@pytest.mark.parametrize("begun", [False, True])
def test_an_exception_inside_a_stream_fails_the_step(bedrock, plain_origin, api, begun):
    from botocore.exceptions import EventStreamError

    failure = frame({"message": "Slow down."}, message="exception", exception="throttlingException")
    if api == "converse":
        start = converse_frames(converse_answer(True)[:6])
        run = serve(plain_origin, start * begun + failure, AWS)
        events = bedrock.converse_stream(modelId="m", messages=[ASKED])["stream"]
    else:
        message = {"content": [{"type": "text", "text": WORDS}]}
        start = chunk_frames([{"type": "message_start", "message": message}])
        run = serve(plain_origin, start * begun + failure, AWS)
        body = json.dumps({"anthropic_version": "v", "messages": []})
        events = bedrock.invoke_model_with_response_stream(modelId="m", body=body)["body"]
    with pytest.raises(EventStreamError) as raised:
        list(events)
    [step], error = run().steps, raised.value.response["Error"]
    assert (step.kind, step.status, step.output["text"]) == ("model", "error", WORDS * begun)
    assert step.output["error"] == {"type": error["Code"], "message": error["Message"]}


def test_an_event_stream_that_is_cut_short_keeps_its_whole_events_and_the_rest():
    whole = converse_frames([{"messageStart": {"role": "assistant"}}])
    response = builders.response(whole + b"\xff\0", headers={"content-type": AWS})
    event, rest = bodies.content(response)
    assert (event, rest["bytes"]) == ({"messageStart": {"role": "assistant"}}, 2)


def test_an_event_stream_is_read_without_its_content_type():
    events = [{"messageStart": {"role": "assistant"}}]
    assert bodies.content(builders.response(converse_frames(events))) == events


STEPS = [
    {"type": "thought", "summary": [{"type": "text", "text": "Let me see."}]},
    {"type": "model_output", "content": [{"type": "text", "text": WORDS}]},
    {"type": "function_call", "id": "c1", "name": "weather", "arguments": ARGS},
]
INTERACTION = {
    "id": "i1",
    "status": "requires_action",
    "usage": {
        "total_input_tokens": 9,
        "total_cached_tokens": 4,
        "total_output_tokens": 3,
        "total_thought_tokens": 2,
        "total_tokens": 14,
    },
}


def step_events(index, start, deltas):
    yield {"event_type": "step.start", "index": index, "step": start}
    yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
    yield {"event_type": "step.stop", "index": index}


def interaction_events():
    thought = [{"type": "thought_summary", "content": STEPS[0]["summary"][0]}]
    words = [{"type": "text", "text": piece} for piece in halves(WORDS)]
    args = [{"type": "arguments_delta", "arguments": piece} for piece in halves(json.dumps(ARGS))]
    return [
        {"event_type": "interaction.created", "interaction": {"id": "i1", "status": "in_progress"}},
        *step_events(0, {"type": "thought"}, [*thought, {"type": "thought_signature"}]),
        *step_events(1, {"type": "model_output"}, words),
        *step_events(2, STEPS[2] | {"arguments": {}}, args),
        {"event_type": "interaction.completed", "interaction": INTERACTION},
    ]


@either_way
@pytest.mark.parametrize("stored", [False, True])
def test_interactions_give_model_steps(plain_origin, streamed, stored):
    from google import genai

    events = interaction_events()
    answer = (sse(events), SSE) if streamed else (INTERACTION | {"steps": STEPS}, JSON)
    run = serve(plain_origin, *answer)
    asked = {"type": "user_input", "content": [{"type": "text", "text": "Rain?"}]}
    result = {"type": "function_result", "call_id": "c1", "result": json.dumps(RESULT)}
    requests = [{"input": [asked]}, {"input": [asked, *STEPS, result]}]
    if stored:
        requests = [{"input": "Rain?"}, {"input": [result], "previous_interaction_id": "i1"}]
    options = {"base_url": plain_origin.url, "client_args": {"trust_env": False}}
    with genai.Client(api_key="k", vertexai=False, http_options=options) as client:
        for request in requests:
            done = client.interactions.create(
                model="m", system_instruction="Be brief.", stream=streamed, **request
            )
            if streamed:
                read = [e.model_dump(mode="json", exclude_none=True) for e in done]
                assert read == events
            else:
                assert (done.steps[2].arguments, done.usage.total_tokens) == (ARGS, 14)
    check_two_turns(run(), "gemini-interactions")


def interaction_steps(body, kind):
    return traced([("/v1beta/interactions", {"model": "m", "input": "Rain?"})], body, kind).steps


def test_an_interaction_holds_googles_own_tools_and_its_error():
    call, result = {"type": "code_execution_call"}, {"type": "code_execution_result"}
    events = [
        *step_events(0, call | {"id": "c"}, [call | {"arguments": {"code": "1+1"}}]),
        *step_events(1, result | {"call_id": "c"}, [result | {"result": "two"}]),
        {"event_type": "error", "error": {"code": "gateway_timeout"}},
    ]
    model, tool = interaction_steps(sse(events), SSE)
    assert (model.status, model.output["error"]) == ("error", {"code": "gateway_timeout"})
    assert (tool.tool, tool.args, tool.output) == ("code_execution", {"code": "1+1"}, "two")


@pytest.mark.parametrize(
    "body", [{"status": "in_progress"}, {"status": "completed", "outputs": []}]
)
def test_an_interaction_without_steps_is_not_taken_for_an_empty_answer(body):
    assert [step.kind for step in interaction_steps(body, JSON)] == ["http"]


@either_way
def test_code_assist_gives_model_steps(streamed):
    parts = [
        {"text": "Let me see.", "thought": True},
        {"text": WORDS},
        {"functionCall": {"name": "weather", "args": ARGS}},
    ]
    used = {"promptTokenCount": 9, "cachedContentTokenCount": 4, "candidatesTokenCount": 5}

    def wrapped(*parts):
        candidate = {"content": {"role": "model", "parts": parts}}
        return {"response": {"candidates": [candidate], "usageMetadata": used}}

    contents = [
        {"role": "user", "parts": [{"text": "Rain?"}]},
        {"role": "model", "parts": parts},
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": RESULT}}]},
    ]
    path = "/v1internal:" + ("streamGenerateContent?alt=sse" if streamed else "generateContent")
    system = {"systemInstruction": {"parts": [{"text": "Be brief."}]}}
    calls = [
        (path, {"model": "m", "project": "p", "request": system | {"contents": contents[:end]}})
        for end in (1, 3)
    ]
    answer = (sse(map(wrapped, parts)), SSE) if streamed else (wrapped(*parts), JSON)
    run = traced(calls, *answer)
    check_two_turns(run, "gemini-code-assist", call_id="")
    assert run.steps[2].args == {"contents": contents[1:]}
