import attrs

from retape.cassettes.model import Message
from retape.replayer.matching.matcher import Hit, Miss
from retape.replayer.server.websocket_player import WebSocketPlayer
from tests.support.builders import cassette, playing, request, response


def matcher(*bodies):
    player = playing(cassette((request(body), response()) for body in bodies))
    return lambda body: player.matcher.match(player.canon.call(request(body)))


def test_identical_requests_replay_in_recorded_order_each_once():
    match = matcher({"a": 1}, {"a": 2}, {"a": 1})
    assert [match({"a": 1}).recording.exchange.order for _ in range(2)] == [1, 3]
    assert match({"a": 1}).times_played == 2


def test_a_miss_names_the_nearest_recording_among_many():
    match = matcher(*({"user": f"u{n}", "q": f"topic {n}", "page": 1} for n in range(1000)))
    miss = match({"user": "u700", "q": "topic 700", "page": 2})
    assert [str(change) for change in miss.changes] == ["$.page: 1 -> 2"]


def test_a_supplied_credential_matches_by_its_place_and_an_issued_one_does_not():
    match = matcher({"a": "use __REDACTED_KEY__ now"}, {"b": "__REDACTED_1_TOKEN__"})
    assert isinstance(match({"a": "use rotated later"}), Miss)
    assert isinstance(match({"b": "rotated"}), Miss)
    hit = match({"a": "use rotated now"})
    assert isinstance(hit, Hit) and [s.new for (s,) in hit.noise.values()] == ["rotated"]


def test_a_websocket_gets_the_recording_of_its_first_message():
    handshake = request(method="GET")
    recorded = cassette([(handshake, response(status=101))] * 2)
    exchanges = [
        attrs.evolve(exchange, messages=(Message("client", word),))
        for exchange, word in zip(recorded.exchanges, (b"one", b"two"), strict=True)
    ]
    player = playing(attrs.evolve(recorded, exchanges=tuple(exchanges)))
    first, second = (player.answer("GET", handshake.url, (), b"") for _ in range(2))
    # The first client sends its message before the second has a WebSocketPlayer.
    assert WebSocketPlayer(player, first).receive(Message("client", b"two")) is None
    assert WebSocketPlayer(player, second).receive(Message("client", b"one")) is None
