"""Each SDK calls a scripted server, and the trace of that traffic holds what the SDK read."""

import json
from types import SimpleNamespace

import pytest

from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Chunk, Request, Response
from retape.cassettes.settings import Settings
from retape.cassettes.traces.dialogue import conversations
from retape.cassettes.traces.trace import trace
from retape.replayer.matching.answers import error_response
from retape.replayer.server.what_if import is_model
from tests.support.builders import cassette, request

pytestmark = pytest.mark.slow

JSON, LINES, SSE = "application/json", "application/x-ndjson", "text/event-stream"
ASK = [{"role": "user", "content": "Rain?"}]
ARGS = [{"city": "Zürich"}, {"city": "Oslo"}]
VECTORS = [[0.125, 0.25, 0.5], [0.75, 0.375, 0.625]]
each_form = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def server(plain_origin):
    """`say` adds an answer, which is a stream if it is a list. `run` traces the traffic."""
    script, exchanges = [], []

    def say(value, kind=JSON):
        form = "data: {}\n\n" if kind == SSE else "{}\n"
        events = value if isinstance(value, list) else [value]
        script.append(("".join(form.format(json.dumps(e)) for e in events).encode(), kind))

    def route(call):
        body, kind = script.pop(0)
        answer = Response(200, headers=(("content-type", kind),), chunks=(Chunk(body),))
        exchanges.append((request(call.json, plain_origin.url + call.path), answer))
        call.reply(body, headers={"Content-Type": kind})

    def run():
        settings = Settings()
        canonicalizer = Canonicalizer(settings.match)
        assert all(is_model(canonicalizer.call(sent)) for sent, _ in exchanges)
        return trace(cassette(exchanges), canonicalizer, settings)

    plain_origin.routes["*"] = route
    return SimpleNamespace(url=plain_origin.url, say=say, run=run)


def ollama(url):
    import ollama

    return ollama.Client(url, trust_env=False)


def cohere(url, version="ClientV2"):
    import cohere

    return getattr(cohere, version)(api_key="k", base_url=url)


def openai(url):
    import openai

    return openai.OpenAI(api_key="k", base_url=f"{url}/v1")


def anthropic(url):
    import anthropic

    return anthropic.Anthropic(api_key="k", base_url=url)


def gemini(url):
    from google import genai

    return genai.Client(api_key="k", vertexai=False, http_options={"base_url": url})


def bedrock(url):
    import boto3

    keys = {"aws_access_key_id": "k", "aws_secret_access_key": "k"}
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)


def said(run):
    """The parts of the run's one conversation, each as a text or as the name of its type."""
    [conversation] = conversations(run)
    parts = [part for entry in conversation.entries for part in getattr(entry, "parts", ())]
    return [part if isinstance(part, str) else type(part).__name__ for part in parts]


def assert_two_tools_ran(run, api, tokens):
    assert [(s.kind, s.tool, s.api, s.tokens) for s in run.steps] == [
        ("model", "m", api, tokens),
        ("tool", "weather", None, 0),
        ("tool", "weather", None, 0),
        ("model", "m", api, tokens),
    ]
    assert [(s.args, s.output) for s in run.steps[1:3]] == [(a, {"wet": a["city"]}) for a in ARGS]
    assert run.steps[3].output["text"] == "It rains."
    calls, results = ["ToolCall"] * 2, ["ToolResult"] * 2
    assert said(run) == ["Rain?", "Reasoning", *calls, *results, "It rains."]


OLLAMA_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 5}


@each_form
def test_ollama_chat_gives_tokens_tool_calls_and_results(server, streamed):
    def chat(messages, fragments, whole):
        chunks = [{"message": {"role": "assistant"} | f, "done": False} for f in fragments]
        end = {"message": {"role": "assistant"} | ({} if streamed else whole)} | OLLAMA_END
        server.say(*(([*chunks, end], LINES) if streamed else (end,)))
        got = ollama(server.url).chat("m", messages, stream=streamed)
        return list(got) if streamed else [got]

    calls = [{"function": {"name": "weather", "arguments": args}} for args in ARGS]
    fragments = [{"thinking": "Look."}, *({"tool_calls": [call]} for call in calls)]
    first = chat(ASK, fragments, {"thinking": "Look.", "tool_calls": calls})
    asked = [call for chunk in first for call in chunk.message.tool_calls or ()]
    results = [
        {"role": "tool", "tool_name": "weather", "content": json.dumps({"wet": city})}
        for city in (call.function.arguments["city"] for call in asked)
    ]
    history = [*ASK, {"role": "assistant", "tool_calls": asked}, *results]
    last = chat(history, [{"content": "It "}, {"content": "rains."}], {"content": "It rains."})[-1]
    assert_two_tools_ran(server.run(), "ollama-chat", last.prompt_eval_count + last.eval_count)


@each_form
def test_ollama_generate_gives_text_and_tokens(server, streamed):
    pieces = [{"response": "It ", "done": False}, {"response": "rains."} | OLLAMA_END]
    server.say(*((pieces, LINES) if streamed else ({"response": "It rains."} | OLLAMA_END,)))
    got = ollama(server.url).generate("m", "Rain?", system="Be brief.", stream=streamed)
    text = "".join(chunk.response for chunk in (got if streamed else [got]))
    run = server.run()
    assert [(s.api, s.tokens) for s in run.steps] == [("ollama-generate", 14)]
    assert said(run) == ["Be brief.", "Rain?", text]


COHERE_USAGE = {
    "billed_units": {"input_tokens": 9.0, "output_tokens": 5.0},
    "tokens": {"input_tokens": 900, "output_tokens": 50},
}


def cohere_events(message):
    def event(kind, index=0, **fields):
        return {"type": kind, "index": index, "delta": {"message": fields}}

    yield event("message-start", role="assistant", content=[], tool_calls=[]) | {"id": "r"}
    yield from (event("tool-plan-delta", tool_plan=c) for c in message.get("tool_plan", ""))
    for block in message.get("content", ()):
        yield event("content-start", content=block | {"text": ""})
        yield from (event("content-delta", content={"text": c}) for c in block["text"])
    for index, call in enumerate(message.get("tool_calls", ())):
        start = call | {"function": call["function"] | {"arguments": ""}}
        yield event("tool-call-start", index, tool_calls=start)
        for piece in call["function"]["arguments"]:
            yield event("tool-call-delta", index, tool_calls={"function": {"arguments": piece}})
        yield {"type": "tool-call-end", "index": index}
    yield {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": COHERE_USAGE}}


@each_form
def test_cohere_chat_gives_billed_tokens_tool_calls_and_results(server, streamed):
    def chat(messages, message):
        if streamed:
            server.say(list(cohere_events(message)), SSE)
            events = list(cohere(server.url).chat_stream(model="m", messages=messages))
            starts = [e.delta.message.tool_calls for e in events if e.type == "tool-call-start"]
            return starts, events[-1].delta.usage.billed_units
        end = {"id": "r", "finish_reason": "COMPLETE", "usage": COHERE_USAGE}
        server.say(end | {"message": {"role": "assistant"} | message})
        got = cohere(server.url).chat(model="m", messages=messages)
        return got.message.tool_calls, got.usage.billed_units

    functions = [{"name": "weather", "arguments": json.dumps(args)} for args in ARGS]
    calls = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    plan = {"tool_plan": "Look.", "tool_calls": calls}
    asked, _ = chat(ASK, plan)
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": json.dumps({"wet": args["city"]})}
        for call, args in zip(asked, ARGS, strict=True)
    ]
    history = [*ASK, {"role": "assistant"} | plan, *reversed(results)]
    _, used = chat(history, {"content": [{"type": "text", "text": "It rains."}]})
    assert_two_tools_ran(server.run(), "cohere-chat", used.input_tokens + used.output_tokens)


@each_form
def test_cohere_chat_v1_gives_results_from_outside_its_history(server, streamed):
    def chat(response, **ask):
        client = cohere(server.url, "Client")
        response |= {"finish_reason": "COMPLETE", "meta": COHERE_USAGE}
        if not streamed:
            server.say(response)
            return client.chat(model="m", **ask)
        start = {"event_type": "stream-start", "generation_id": "g"}
        end = {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": response}
        server.say([start, end], "application/stream+json")
        return list(client.chat_stream(model="m", **ask))[-1].response

    calls = [{"name": "weather", "parameters": args} for args in ARGS]
    history = [{"role": "USER", "message": "Rain?"}, {"role": "CHATBOT", "tool_calls": calls}]
    first = chat({"text": "", "tool_calls": calls}, message="Rain?")
    outputs = [[{"wet": call.parameters["city"]}] for call in first.tool_calls]
    results = [{"call": c, "outputs": o} for c, o in zip(calls, outputs, strict=True)]
    chat({"text": "It rains."}, message="", chat_history=history, tool_results=results)
    run = server.run()
    assert [step.tokens for step in run.steps] == [14, 0, 0, 14]
    assert [(s.args, s.output) for s in run.steps[1:3]] == list(zip(ARGS, outputs, strict=True))
    assert said(run) == ["Rain?", *["ToolCall"] * 2, *["ToolResult"] * 2, "It rains."]


@each_form
@pytest.mark.filterwarnings("ignore:deprecated")
def test_legacy_completions_give_text_and_tokens(server, streamed):
    def chunk(text):
        return {"id": "r", "choices": [{"index": 0, "text": text}]}

    used = {"usage": {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}}
    pieces = [chunk("It "), chunk("rains."), {"choices": []} | used]
    server.say(*((pieces, SSE) if streamed else (chunk("It rains.") | used,)))
    got = openai(server.url).completions.create(model="m", prompt="Rain?", stream=streamed)
    text = "".join(c.text for part in (got if streamed else [got]) for c in part.choices)
    run = server.run()
    assert [(s.api, s.tokens) for s in run.steps] == [("openai-completions", 14)]
    assert said(run) == ["Rain?", text]


def invoke(url, model, body):
    return json.load(bedrock(url).invoke_model(modelId=model, body=json.dumps(body))["body"])


def by_openai(url):
    return [e.embedding for e in openai(url).embeddings.create(model="m", input=["a", "b"]).data]


def by_gemini(url):
    client = gemini(url)
    return [e.values for e in client.models.embed_content(model="m", contents=["a"]).embeddings]


def by_cohere(url):
    got = cohere(url).embed(model="m", texts=["a", "b"], input_type="search_query")
    return got.embeddings.float_


DATA = [{"index": n, "embedding": vector} for n, vector in enumerate(VECTORS)]
BILLED = {"id": "r", "meta": {"billed_units": {"input_tokens": 7}}}
EMBEDDINGS = {
    "openai": (by_openai, {"data": DATA, "usage": {"prompt_tokens": 7}}, "m", 7),
    "voyage and jina": (by_openai, {"data": DATA, "usage": {"total_tokens": 7}}, "m", 7),
    "ollama": (
        lambda url: ollama(url).embed("m", ["a", "b"]).embeddings,
        {"embeddings": VECTORS, "prompt_eval_count": 7}, "m", 7,
    ),
    "ollama's older route": (
        lambda url: [ollama(url).embeddings("m", "a").embedding], {"embedding": VECTORS[0]}, "m", 0,
    ),
    "cohere": (by_cohere, BILLED | {"embeddings": {"float": VECTORS}, "texts": ["a"]}, "m", 7),
    "gemini": (by_gemini, {"embeddings": [{"values": VECTORS[0]}]}, "m", 0),
    "titan": (
        lambda url: [invoke(url, "amazon.titan-embed-text-v2:0", {"inputText": "a"})["embedding"]],
        {"embedding": VECTORS[0], "inputTextTokenCount": 7}, "amazon.titan-embed-text-v2:0", 7,
    ),
    "cohere on bedrock": (
        lambda url: invoke(url, "cohere.embed-english-v3", {"texts": ["a", "b"]})["embeddings"],
        {"embeddings": VECTORS, "texts": ["a", "b"]}, "cohere.embed-english-v3", 0,
    ),
}  # fmt: skip


@pytest.mark.parametrize("vendor", EMBEDDINGS)
def test_embeddings_are_summarised_and_their_tokens_counted(server, vendor):
    embed, answer, model, tokens = EMBEDDINGS[vendor]
    server.say(answer)
    server.say(json.loads(json.dumps(answer).replace("0.125", "0.126")))
    vectors, _ = embed(server.url), embed(server.url)
    step, changed = server.run().steps
    assert (step.kind, step.tool, step.tokens) == ("model", model, tokens)
    summary = step.output["other"][0]["vectors"]
    assert (summary["count"], summary["dimensions"]) == (len(vectors), len(vectors[0]))
    assert "0.125" not in json.dumps(step.output)
    assert step.output_sha != changed.output_sha


def test_an_embeddings_call_belongs_to_the_running_tool_and_is_no_turn(server):
    call = {"function": {"name": "search", "arguments": {}}}
    server.say({"message": {"role": "assistant", "tool_calls": [call]}} | OLLAMA_END)
    server.say({"embeddings": VECTORS})
    client = ollama(server.url)
    client.chat("m", ASK)
    client.embed("e", "rain")
    run = server.run()
    assert [(s.tool, s.within) for s in run.steps] == [("m", None), ("search", None), ("e", 2)]
    assert said(run) == ["Rain?", "ToolCall"]


def test_a_reranking_gives_the_order_and_the_scores(server):
    ranked = [{"index": 1, "relevance_score": 0.75}, {"index": 0, "relevance_score": 0.25}]
    server.say({"results": ranked, "meta": {"billed_units": {"search_units": 1}}})
    server.say({"data": ranked, "usage": {"total_tokens": 7}})
    ask = {"model": "m", "query": "q", "documents": ["a", "b"]}
    got = cohere(server.url).rerank(**ask)
    openai(server.url).post("/rerank", cast_to=object, body=ask)
    ranking = [{"index": r.index, "score": r.relevance_score} for r in got.results]
    assert [(s.api, s.tokens, s.output["other"]) for s in server.run().steps] == [
        ("rerank", tokens, [{"ranking": ranking}]) for tokens in (0, 7)
    ]


CHAT = {"model": "m", "messages": ASK}
CONVERSE = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Rain?"}]}]}
CALLS = {
    ollama: [
        lambda c: c.chat(**CHAT),
        lambda c: list(c.chat(**CHAT, stream=True)),
        lambda c: list(c.generate("m", "a", stream=True)),
        lambda c: c.embed("m", "a"),
    ],
    cohere: [
        lambda c: c.chat(**CHAT),
        lambda c: list(c.chat_stream(**CHAT)),
        lambda c: c.embed(model="m", texts=["a"], input_type="search_query"),
        lambda c: c.rerank(model="m", query="q", documents=["a"]),
    ],
    openai: [
        lambda c: c.chat.completions.create(**CHAT, stream=True),
        lambda c: c.completions.create(model="m", prompt="a"),
        lambda c: c.embeddings.create(model="m", input="a"),
        lambda c: c.responses.create(model="m", input="a", background=True),
        lambda c: c.responses.compact(model="m", input="a"),
    ],
    anthropic: [lambda c: c.messages.create(**CHAT, max_tokens=9, stream=True)],
    gemini: [
        lambda c: c.models.generate_content(model="m", contents="a"),
        lambda c: list(c.models.generate_content_stream(model="m", contents="a")),
        lambda c: c.models.embed_content(model="m", contents="a"),
        lambda c: c.interactions.create(model="m", input="a"),
    ],
    bedrock: [
        lambda c: c.converse(**CONVERSE),
        lambda c: c.converse_stream(**CONVERSE),
        lambda c: c.invoke_model(modelId="m", body="{}"),
        lambda c: c.invoke_model_with_response_stream(modelId="m", body="{}"),
    ],
}


@pytest.mark.parametrize("sdk", CALLS, ids=lambda sdk: sdk.__name__)
@pytest.mark.filterwarnings("ignore:deprecated")
def test_an_sdk_prints_a_miss_and_does_not_retry_it(plain_origin, sdk):
    message = "retape: not in the cassette"

    def miss(call):
        error = error_response(Request("POST", plain_origin.url + call.path), message)
        call.reply(error.body, error.status, dict(error.headers))

    plain_origin.routes["*"] = miss
    client = sdk(plain_origin.url)
    for number, call in enumerate(CALLS[sdk], 1):
        with pytest.raises(Exception, match=message) as raised:
            call(client)
        assert len(plain_origin.calls) == number
        assert sdk is not ollama or raised.value.error == message
