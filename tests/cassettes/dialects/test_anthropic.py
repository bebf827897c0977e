import time
from datetime import timedelta

import pytest

from retape.cassettes.model import Response
from retape.replayer.server.retry_delays import without_delays
from tests.support.builders import NOON
from tests.support.sdk_traffic import Script

pytestmark = pytest.mark.slow

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
USED = {"input_tokens": 10, "output_tokens": 2}
CLICK = {"type": "tool_use", "id": "t1", "name": "click", "input": {"x": 1}}


def events(message):
    yield {"type": "message_start", "message": message | {"content": [], "usage": USED}}
    for index, block in enumerate(message["content"]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": delta, "usage": message["usage"]}
    yield {"type": "message_stop"}


@pytest.fixture(params=["whole", "streamed"])
def ask(request, plain_origin):
    import anthropic

    def ask(content, stop_reason="tool_use", usage=USED):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
        message |= {"content": content, "stop_reason": stop_reason, "usage": usage}
        streamed = request.param == "streamed"
        script = Script(plain_origin, list(events(message)) if streamed else message)
        with anthropic.Anthropic(api_key="k", base_url=plain_origin.url) as client:
            if not streamed:
                return client.beta.messages.create(**ASK), script.run().steps
            with client.beta.messages.stream(**ASK) as stream:
                return stream.get_final_message(), script.run().steps

    return ask


def test_the_tokens_of_a_compaction_are_counted(ask):
    compaction = {"type": "compaction", "input_tokens": 900, "output_tokens": 50}
    iterations = [compaction | {"cache_read_input_tokens": 7}, {"type": "message"} | USED]
    seen, [step] = ask([], "end_turn", USED | {"iterations": iterations})
    assert [each.input_tokens for each in seen.usage.iterations] == [900, 10]
    assert (step.tokens, step.usage["output"], step.usage["cached"]) == (969, 52, 7)


def test_a_tool_block_that_max_tokens_cut_off_is_not_a_call(ask):
    seen, steps = ask([CLICK, CLICK | {"id": "t2", "name": "delete", "input": {}}], "max_tokens")
    assert [block.name for block in seen.content] == ["click", "delete"]
    assert [step.tool for step in steps] == ["m", "click"]
    assert steps[0].output["other"] == [{"incomplete_tool_use": "delete"}]


def test_a_block_that_is_marked_incomplete_is_not_a_call(ask):
    block = {"type": "incomplete_tool_use", "name": "rm", "tool_use_id": "t", "partial_json": "{"}
    _, [step] = ask([block], "end_turn")
    assert step.output["other"] == [{"incomplete_tool_use": "rm"}]


def test_a_call_keeps_its_toolset(ask):
    seen, steps = ask([CLICK | {"toolset_name": "browser"}])
    assert steps[0].output["tool_calls"][0]["namespace"] == seen.content[0].toolset_name
    assert steps[1].tool == "click"


def test_the_sdk_sits_through_a_recorded_wait_and_not_a_replayed_one(plain_origin, monkeypatch):
    import anthropic

    def waits(response):
        slept = []
        monkeypatch.setattr(time, "sleep", slept.append)
        plain_origin.routes["*"] = lambda call: call.reply({}, 429, dict(response.headers))
        client = anthropic.Anthropic(api_key="k", base_url=plain_origin.url)
        with client, pytest.raises(anthropic.RateLimitError):
            client.messages.create(**ASK)
        return slept

    recorded = Response(429, "", (("Retry-After", "1"),))
    assert waits(recorded) == [1, 1]
    assert waits(without_delays(recorded, NOON, NOON + timedelta(seconds=2))) == [0.001, 0.001]
