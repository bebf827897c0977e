import json

import pytest

from retape.replayer.server.played import Played
from retape.replayer.server.what_if import Plan
from tests.cassettes.kinds.test_kinds import result, rpc
from tests.support.builders import cassette, playing

TOOLS = [{"name": "purge", "annotations": {"destructiveHint": True}}, {"name": "look"}]


@pytest.mark.parametrize("was_called", [True, False])
@pytest.mark.parametrize(
    ("tool", "writes", "is_sent"),
    [("purge", False, False), ("purge", True, True), ("look", False, True)],
)
def test_a_destructive_tool_goes_live_only_with_writes(was_called, tool, writes, is_sent):
    call = rpc("tools/call", name=tool)
    pairs = [(rpc("tools/list"), result(tools=TOOLS)), *[(call, result(content=[]))] * was_called]
    player = playing(cassette(pairs), plan=Plan(frozenset({"tools", "misses"}), writes=writes))
    decided = player.decide("POST", call.url, call.headers, json.dumps(call.body).encode())
    assert isinstance(decided, Played) is is_sent
