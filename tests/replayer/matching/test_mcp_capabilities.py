import json

import attrs
import pytest

from retape.replayer.matching.credentials import FEATURE
from tests.cassettes.kinds.test_kinds import result, rpc
from tests.support.builders import cassette, playing


def call(capabilities):
    key = "io.modelcontextprotocol/clientCapabilities"
    return rpc("tools/call", name="book", _meta={} if capabilities is None else {key: capabilities})


@pytest.mark.parametrize(
    ("declared", "features", "matches"),
    [
        ({"elicitation": {}}, (FEATURE,), True),
        ({}, (FEATURE,), False),
        ({"sampling": {}}, (FEATURE,), False),
        ({"elicitation": {"url": {}}, "roots": {}, "extensions": {"a/b": {}}}, (FEATURE,), True),
        (None, (FEATURE,), True),
        ({}, (), True),
    ],
)
def test_a_request_misses_only_when_it_has_lost_a_capability(declared, features, matches):
    recorded = cassette([(call({"elicitation": {}}), result(content=[]))])
    header = attrs.evolve(recorded.header, features=features)
    player, sent = playing(attrs.evolve(recorded, header=header)), call(declared)
    player.answer("POST", sent.url, sent.headers, json.dumps(sent.body).encode())
    assert bool(player.played[-1].hit) is matches
