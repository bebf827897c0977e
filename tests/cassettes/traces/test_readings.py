import json

import attrs
import pytest

from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.settings import Settings
from retape.cassettes.traces.readings import Readings
from retape.cassettes.traces.trace import trace
from tests.support.builders import cassette, playing, request, response, stream

CHAT = request({"model": "m", "messages": []}, "https://api.test/v1/chat/completions")
EVENT = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'
EMBED = request({"model": "m", "input": "a"}, "https://api.test/v1/embeddings")


def traced(pairs, readings=None):
    return trace(cassette(pairs), Canonicalizer(Settings().match), Settings(), None, readings)


@pytest.mark.parametrize(
    "pair",
    [
        (CHAT, stream(EVENT, EVENT)),
        (EMBED, response({"data": [{"embedding": [0.5, 0.25]}]})),
        (request({}), response({"matches": [{"values": [0.5, 0.25]}]})),
        (request({}), stream(b'event: tick\ndata: {"n": 1}\n\n')),
    ],
)
def test_a_replay_does_not_read_a_served_response_again(pair):
    player = playing(cassette([pair]))
    sent = pair[0]
    played = player.answer("POST", sent.url, (), json.dumps(sent.body).encode())
    run = player.trace(attrs.evolve(player.cassette, exchanges=(played,)))
    assert run.whole_outputs[1] is player.baseline.whole_outputs[1]
    assert run.steps[0].output == traced([pair]).steps[0].output


def test_the_same_chunks_are_read_anew_for_another_request_status_or_type():
    events = stream(EVENT)
    moved = attrs.evolve(events, headers=(("location", "/next"),))
    pairs = [
        (CHAT, events),
        (request({}), events),
        (CHAT, attrs.evolve(events, status=500)),
        (CHAT, moved),
        (CHAT, attrs.evolve(moved, status=302)),
    ]
    readings = Readings()
    for pair in pairs:
        assert traced([pair], readings).steps == traced([pair]).steps
