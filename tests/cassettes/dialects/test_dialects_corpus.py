"""Traces of third-party recordings hold what the vendors' SDKs read in them."""

import json
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from retape.cassettes.formats import documents, vcr
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Cassette, Header, Outcome
from retape.cassettes.settings import Settings
from retape.cassettes.traces.trace import trace
from tests.cassettes.dialects.test_dialects_sdks import SDKS

pytestmark = pytest.mark.slow

ENDINGS = {
    "/chat/completions": "openai-chat",
    "/v1/responses": "openai-responses",
    "/v1/messages": "anthropic",
    "enerateContent": "gemini",
    "/converse": "bedrock-converse",
    "/converse-stream": "bedrock-converse",
    "/invoke-with-response-stream": "anthropic",
    "/v1/chat": "cohere-chat-v1",
    "/api/generate": "ollama-generate",
    "/v1/embeddings": "embeddings",
}


def api_of(exchange):
    path = urlsplit(exchange.request.url).path
    return next((api for ending, api in ENDINGS.items() if path.endswith(ending)), None)


@pytest.fixture(scope="module")
def recordings(corpus):
    """For each file: its name, and each exchange with its step and the tools that it asked for."""
    found, settings = [], Settings()
    for file in sorted(corpus.glob("*/*")):
        if file.suffix != ".har":
            exchanges = tuple(vcr.exchanges_in(file, documents.load(file)))
            cassette = Cassette(Header("r", datetime(2026, 1, 1, tzinfo=UTC)), exchanges, Outcome())
            run = trace(cassette, Canonicalizer(settings.match), settings)
            tools = [step for step in run.steps if step.call_id is not None]
            calls = [
                (exchanges[index], run.steps[n - 1], [t for t in tools if n in t.parents[:1]])
                for n, index in run.exchanges.items()
            ]
            assert sum(len(asked) for *_, asked in calls) == len(tools), file.name
            found.append((file.name, calls))
    return found


def test_every_tool_call_and_token_count_is_in_the_trace(recordings):
    seen = Counter()
    for name, calls in recordings:
        for exchange, step, tools in calls:
            api = api_of(exchange)
            assert (step.api if step.kind == "model" else None) == api, name
            if api not in SDKS or exchange.response.status != 200:
                continue
            body = exchange.response.body
            streamed = body.lstrip()[:1] not in b"{["
            theirs = SDKS[api](body, streamed)
            parts = ("input", "output", "cached", "reasoning")
            tokens = step.usage and (*(step.usage[part] for part in parts), step.tokens)
            asked = [(tool.call_id, tool.tool, tool.args) for tool in tools]
            assert (step.output["text"], asked, tokens) == theirs, name
            seen.update({api: 1, "streams": streamed, "calls": len(asked), "tokens": step.tokens})
    print(seen)
    assert all(seen[key] for key in (*SDKS, "streams", "calls", "tokens"))


def text_and_tokens(api, body):
    """What an SDK's types read in an answer. None for an API that is not one of these three."""
    from cohere import NonStreamedChatResponse
    from ollama import GenerateResponse
    from openai.types import CreateEmbeddingResponse

    if api == "embeddings":
        return "", CreateEmbeddingResponse.construct(**json.loads(body)).usage.total_tokens
    if api == "ollama-generate":
        chunks = [GenerateResponse.model_validate_json(line) for line in body.splitlines()]
        tokens = chunks[-1].prompt_eval_count + chunks[-1].eval_count
        return "".join(chunk.response for chunk in chunks), tokens
    if api == "cohere-chat-v1":
        got = NonStreamedChatResponse.model_validate_json(body)
        return got.text, got.meta.billed_units.input_tokens + got.meta.billed_units.output_tokens
    return None


def test_the_text_and_tokens_of_ollama_cohere_and_embeddings_are_in_the_trace(recordings):
    seen = set()
    for name, calls in recordings:
        for exchange, step, _ in calls:
            if not step.failed and (theirs := text_and_tokens(step.api, exchange.response.body)):
                assert (step.output["text"], step.tokens) == theirs, name
                seen.add(step.api)
    assert seen == {"embeddings", "ollama-generate", "cohere-chat-v1"}


def carried(value):
    """Each tool result under `value`, as an id and its content, found with none of our code."""
    match value:
        case (
            {"tool_call_id": identity, "content": content}
            | {"tool_use_id": identity, "content": content}
            | {"toolUseId": identity, "content": content}
            | {"call_id": identity, "output": content}
            | {"call_id": identity, "tools": content}
        ):
            yield identity, content
        case {"functionResponse": response} | {"function_response": response}:
            yield response["name"], response["response"]
        case dict() | list():
            for child in value.values() if isinstance(value, dict) else value:
                yield from carried(child)


def plain(content):
    match content:
        case [{"json": value}]:
            return value
        case [{"text": str()}, *_] if all("text" in block for block in content):
            return plain("".join(block["text"] for block in content))
        case str() if content.lstrip().startswith(("{", "[")):
            try:
                return json.loads(content)
            except ValueError:
                return content
    return content


def test_every_result_that_a_later_request_carries_is_its_tools_output(recordings):
    checked, unasked = set(), 0
    for name, calls in recordings:
        earlier = []
        for exchange, step, tools in calls:
            for key, content in carried(exchange.request.body) if step.api else ():
                # Gemini's calls have no ids.
                asked = [
                    t for t in earlier if key == (t.tool if step.api == "gemini" else t.call_id)
                ]
                answered = [tool.step for tool in asked if tool.output == plain(content)]
                assert answered or not asked, (name, key)
                checked |= {(name, number) for number in answered}
                unasked += not asked
            earlier += tools
    print(len(checked), "results;", unasked, "of calls from before the recording")
    assert checked
