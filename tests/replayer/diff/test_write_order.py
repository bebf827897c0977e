import json
from datetime import timedelta

import attrs
import pytest

from retape.cassettes.model import FEATURES, Cassette, Exchange, Header, Outcome
from retape.cassettes.settings import Settings
from retape.replayer.findings.comparison import diff
from retape.replayer.findings.judgement import judge
from tests.support.builders import NOON, playing, request, response
from tests.support.runs import Use, compared, live, stored

CHARGE = "POST pay.test/charges", {"order_id": 17, "amount": 5}
SHIP = "POST post.test/orders/17/ship", {}


def parts(call):
    method, place = call[0].split()
    return method, f"https://{place}", json.dumps(call[1]).encode() if call[1] else b""


def recording(calls, run_id="old", latency_ms=5, callers=("", ""), features=FEATURES):
    exchanges = []
    for at, (method, url, body) in enumerate(map(parts, calls)):
        started = NOON + timedelta(milliseconds=20 * at)
        made = Exchange(request(body, url, method), response({"ok": True}), None, at, started)
        exchanges.append(attrs.evolve(made, latency_ms=latency_ms, caller=callers[at]))
    return Cassette(Header(run_id, NOON, features=features), tuple(exchanges), Outcome(0))


def severities(first, second, **options):
    """Of swapping two calls: in a replay, in a diff of cassettes, and in a diff of trace files."""
    player = playing(recording([first, second], **options))
    for method, url, body in map(parts, (second, first)):
        player.answer(method, url, (), body)
    runs = player.baseline, playing(recording([second, first], "new", **options)).baseline
    found = [
        judge(player, Header("new", NOON), Outcome(0)).findings,
        diff(*runs, Settings()),
        diff(*map(stored, runs), Settings()),
    ]
    return [next(f.severity for f in each if f.pattern == "reordered") for each in found]


@pytest.mark.parametrize(
    "calls",
    [
        (("PUT a.test/door", {"state": "open"}), ("PUT a.test/door", {"state": "closed"})),
        (("POST a.test/door", {"state": "open"}), ("POST a.test/door", {"state": "closed"})),
        (("PATCH a.test/users/ann", {"age": 3}), ("DELETE a.test/users/ann", {})),
        (("POST a.test/orders/abc/charge", {}), ("POST a.test/orders/abc/ship", {})),
        (("POST a.test/charge", {"order": 17}), ("POST a.test/ship", {"order": 17})),
        (("POST a.test/charge", {"id": 17}), ("POST b.test/ship?orderId=17", {})),
        (("POST a.test/pay", {"order": {"id": "A"}}), ("POST b.test/ship", {"order_ids": ["A"]})),
        (("POST a.test/pay", {"for": "ord_8812"}), ("POST b.test/ship", {"what": "ord_8812"})),
        (CHARGE, SHIP),
    ],
)
def test_swapped_writes_to_one_resource_are_fatal(calls):
    assert severities(*calls) == severities(*calls[::-1]) == ["fatal"] * 3


@pytest.mark.parametrize(
    "calls",
    [
        (("PUT a.test/doors/1", {"state": "open"}), ("PUT a.test/doors/2", {"state": "open"})),
        (("PUT a.test/users/1/pets/a", {}), ("PUT a.test/users/1/pets/b", {})),
        (("POST a.test/repos/me/a/hooks", {}), ("POST a.test/repos/me/b/hooks", {})),
        (("POST a.test/v1/search", {"q": "a"}), ("POST a.test/v1/search", {"q": "b"})),
        (("POST a.test/a", {"tenant_id": 7}), ("POST a.test/b", {"tenant_id": 7})),
        (("GET a.test/orders/17", {}), ("GET a.test/orders/17/items", {})),
        (("POST a.test/users", {"id": 1}), ("POST a.test/orders", {"id": 1})),
        (CHARGE, ("POST post.test/orders/18/ship", {"amount": 5})),
        (CHARGE, ("POST post.test/users/17/greet", {})),
    ],
)
def test_swapped_independent_calls_are_expected(calls):
    assert severities(*calls) == ["expected"] * 3


def test_calls_that_overlapped_may_change_places():
    assert "fatal" not in severities(CHARGE, SHIP, latency_ms=50)


@pytest.mark.parametrize("options", [{"callers": ("t.1", "t.2")}, {"features": ()}])
def test_calls_that_parallel_callers_made_or_may_have_made_may_change_places(options):
    assert "fatal" not in severities(CHARGE, SHIP, **options)[:2]


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_a_model_may_swap_writes_within_a_turn_but_not_across_turns(dialect):
    one, other = (Use("set_item", {"item_id": 417, "note": note}, "PUT", note) for note in "ab")

    def is_fatal(old, new):
        baseline = attrs.evolve(live(old, "old", dialect).run, knows_callers=True)
        found = compared(baseline, live(new, "new", dialect).run)
        return any((f.pattern, f.severity) == ("reordered", "fatal") for f in found)

    assert not is_fatal([[one, other]], [[other, one]])
    assert is_fatal([[one], [other]], [[other], [one]])
