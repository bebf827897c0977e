import pytest

from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.settings import Match, Settings
from retape.cassettes.traces.trace import trace
from retape.replayer.matching.tool_modes import ToolModes
from retape.replayer.tools.recorded_calls import RecordedCalls
from tests.support.builders import cassette, request, response

RULES = {"role": "system", "content": "Tool calls must be a JSON object with `tool_calls`."}
READ = '{"tool_calls": [{"name": "f", "args": {}}]}'
UNREAD = READ.replace('"', "'")


def may_hide_tools(*answers, **fields):
    """After each answer, a request restates one call with its result: `f` if read, else `g`."""
    history, pairs = [RULES], []
    for turn, answer in enumerate([*answers, "Done."]):
        body = {"model": "m", "messages": [*history, {"role": "user", "content": f"Turn {turn}."}]}
        message = {"role": "assistant", "content": answer}
        asked = request(body | fields, "https://api.test/v1/chat/completions")
        pairs.append((asked, response({"choices": [{"index": 0, "message": message}]})))
        name = "f" if answer == READ else "g"
        call = {"id": f"c{turn}", "function": {"name": name, "arguments": "{}"}}
        history.append({"role": "assistant", "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": "1"})
    run = trace(cassette(pairs), Canonicalizer(Match()), Settings())
    return RecordedCalls(run, ToolModes("recorded", {}), {}, ()).may_hide_tools


@pytest.mark.parametrize(
    ("answers", "expected"),
    [((), False), ((READ, READ), False), ((UNREAD,), True), ((READ, UNREAD), True)],
)
def test_one_call_that_is_not_read_is_enough(answers, expected):
    assert may_hide_tools(*answers) is expected


def test_a_request_that_offers_tools_hides_none():
    assert not may_hide_tools(UNREAD, tools=[{"function": {"name": "f"}}])
