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


def test_a_field_that_was_all_credential_may_hold_line_breaks_but_no_prose():
    match = matcher({"a": "__REDACTED_KEY__"})
    for other in ("Error: no such key", "\n", ""):
        assert isinstance(match({"a": other}), Miss)
    assert isinstance(match({"a": "ab\n123abc123\n"}), Hit)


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


def labelled(*pairs):
    recorded = cassette((request(body), response()) for _, body in pairs)
    exchanges = [
        attrs.evolve(exchange, caller=caller)
        for exchange, (caller, _) in zip(recorded.exchanges, pairs, strict=True)
    ]
    player = playing(attrs.evolve(recorded, exchanges=tuple(exchanges)))
    return lambda caller, body: player.matcher.match(player.canon.call(request(body)), caller)


def test_a_caller_gets_its_own_recording_and_else_the_first_that_is_unplayed():
    match = labelled(*((caller, {"a": 1}) for caller in ("t.1", "t.2", "t.3", "")))
    assert [match(c, {"a": 1}).recording.index for c in ("t.3", "", "t.3", "u.1")] == [2, 0, 1, 3]


def test_a_caller_gets_its_own_recording_despite_noise_but_not_despite_a_change():
    ids = [f"{n}f8fad5b-d9cb-469f-a165-70867728950e" for n in range(4)]
    match = labelled(
        ("t.1", {"request_id": ids[0], "q": "a"}), ("t.2", {"request_id": ids[1], "q": "a"})
    )
    assert match("t.2", {"request_id": ids[2], "q": "a"}).recording.index == 1
    assert isinstance(match("t.1", {"request_id": ids[3], "q": "b"}), Miss)
