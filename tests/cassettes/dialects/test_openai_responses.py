import pytest

from retape.cassettes.dialects import openai_responses
from tests.support.responses import CALL, RESULT, USAGE, response
from tests.support.sdk_traffic import Script

pytestmark = pytest.mark.slow

PROGRAM = {"type": "program", "id": "p", "call_id": "p1", "code": "f()", "fingerprint": "x"}
OUTPUT = {"type": "program_output", "id": "o", "call_id": "p1", "result": "7"}


@pytest.fixture
def api(plain_origin):
    import openai

    with openai.OpenAI(api_key="k", base_url=f"{plain_origin.url}/v1") as client:
        yield client.responses


def test_a_compaction_is_a_model_step_and_the_calls_that_it_keeps_are_not_new(plain_origin, api):
    kept = [CALL, RESULT, {"type": "compaction", "id": "c", "encrypted_content": "opaque"}]
    compacted = {"id": "resp_2", "object": "response.compaction", "output": kept, "usage": USAGE}
    script = Script(plain_origin, response(CALL), compacted)
    api.create(model="m", input="hi")
    seen = api.compact(model="m", previous_response_id="resp_1", input=[RESULT])
    first, tool, second = script.run().steps
    assert (first.kind, tool.output, second.kind) == ("model", "shipped", "model")
    assert (second.tokens, second.output["tool_calls"]) == (seen.usage.total_tokens, [])


def test_a_namespace_offers_its_tools_and_stays_with_their_calls(plain_origin, api):
    members = [{"type": "function", "name": "lookup"}]
    group = {"type": "namespace", "name": "crm", "description": "", "tools": members}
    script = Script(plain_origin, response(CALL | {"namespace": "crm"}))
    seen = api.create(model="m", input="hi", tools=[group])
    model, tool = script.run().steps
    assert model.output["tool_calls"][0]["namespace"] == seen.output[0].namespace
    assert [offered.name for offered in openai_responses.tools(model.args)] == [tool.tool]


def test_a_program_is_a_tool_that_the_provider_runs(plain_origin, api):
    script = Script(plain_origin, response(PROGRAM, OUTPUT))
    seen = api.create(model="m", input="hi")
    _, tool = script.run().steps
    assert (tool.tool, tool.args, tool.output) == ("program", {"code": seen.output[0].code}, "7")


def test_a_program_that_waits_for_the_agent_ends_in_a_later_answer(plain_origin, api):
    script = Script(plain_origin, response(PROGRAM, CALL), response(OUTPUT, id="resp_2"))
    api.create(model="m", input="hi")
    api.create(model="m", previous_response_id="resp_1", input=[RESULT])
    _, program, tool, last = script.run().steps
    assert (program.tool, tool.output) == ("program", "shipped")
    assert last.output["other"] == [{"program_output": {"result": "7"}}]


def test_a_call_that_was_cut_off_is_not_a_call(plain_origin, api):
    script = Script(plain_origin, response(CALL | {"status": "incomplete"}, status="incomplete"))
    api.create(model="m", input="hi")
    [step] = script.run().steps
    assert step.output["other"] == [{"incomplete_call": "lookup"}]
