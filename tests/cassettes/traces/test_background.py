import pytest

from retape.cassettes.traces.dialogue import conversations
from tests.support.responses import CALL, RESULT, TEXT, event, response
from tests.support.sdk_traffic import Script

pytestmark = pytest.mark.slow


@pytest.fixture
def api(plain_origin):
    import openai

    with openai.OpenAI(api_key="k", base_url=f"{plain_origin.url}/v1") as client:
        yield client.responses


def test_a_polled_answer_is_counted_once_and_its_tools_follow_the_poll(plain_origin, api):
    waiting = [response(status="queued"), response(status="in_progress")]
    done = response(TEXT, CALL)
    script = Script(plain_origin, *waiting, done, done, response(id="resp_2"))
    started = api.create(model="m", input="hi", background=True)
    polled = [api.retrieve(started.id) for _ in range(3)]
    api.create(model="m", previous_response_id=started.id, input=[RESULT])
    run = script.run()
    assert [s.kind for s in run.steps] == ["model", "http", "http", "tool", "http", "model"]
    assert [s.tokens for s in run.steps] == [polled[-1].usage.total_tokens, 0, 0, 0, 0, 12]
    tool = run.steps[3]
    assert (tool.args, tool.output, tool.parents) == ({"order": 17}, "shipped", (1,))
    said = [getattr(entry, "parts", ())[:1] for entry in conversations(run)[0].entries]
    assert (polled[-1].output_text,) in said


def test_a_resumed_stream_completes_the_call_that_began_it(plain_origin, api):
    item = {"type": "response.output_item.added", "output_index": 0}
    delta = {"type": "response.function_call_arguments.delta", "output_index": 0}
    first = [event("created"), item | {"item": CALL | {"arguments": '{"ord'}}]
    script = Script(plain_origin, first, [delta | {"delta": 'er": 17}'}, event("completed")])
    created, _ = api.create(model="m", input="hi", background=True, stream=True)
    _, last = api.retrieve(created.response.id, stream=True, starting_after=1)
    model, resumed, tool = script.run().steps
    assert (model.tokens, resumed.tokens) == (last.response.usage.total_tokens, 0)
    assert tool.args == {"order": 17}


def test_a_cancelled_call_has_the_tokens_that_it_used(plain_origin, api):
    script = Script(plain_origin, response(status="queued"), response(status="cancelled"))
    api.cancel(api.create(model="m", input="hi", background=True).id)
    model, _ = script.run().steps
    assert (model.output["finish"], model.tokens) == ("cancelled", 12)
