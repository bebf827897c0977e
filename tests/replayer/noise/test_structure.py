"""Rules under which the order of a list does not count."""

import pytest

from retape.cassettes.settings import Rule, Settings
from retape.replayer.findings.comparison import diff
from retape.replayer.noise.noise_free_key import NoiseFreeKey
from tests.support.builders import playing
from tests.support.replays import recorded, replayed

RULES = (Rule("$.tools", unordered=True), Rule("$.tools[*].enum", unordered=True))


def body(enum, order=1, folder="/dev/shop"):
    tools = [{"name": f"read {folder}", "enum": list(enum)}, {"name": "write", "enum": [1, 2]}]
    return {"tools": tools[::order], "steps": ["a", "b"]}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("enum", "same"),
    [("cab", True), ("cba", True), ("ca", False), ("cabd", False), ("cax", False), ("caab", False)],
)
def test_order_does_not_count_and_an_added_dropped_or_changed_item_does(enum, same, order):
    made, other = recorded([body("abc")]), body(enum, order)
    assert replayed(made, [other], rules=RULES).passed == same
    assert not replayed(made, [other]).passed
    runs = [playing(c).baseline for c in (made, recorded([other], [made.exchanges[0].response]))]
    assert ({f.pattern for f in diff(*runs, Settings(rules=RULES))} == {"noise"}) == same
    assert (len({NoiseFreeKey(run, RULES).key(run.steps[0]) for run in runs}) == 1) == same


def test_a_reordered_item_may_hold_noise_and_other_lists_keep_their_order():
    made, own = recorded([body("abc")], folders={"cwd": "/dev/shop"}), {"cwd": "/ci/build"}
    moved = body("cab", -1, "/ci/build")
    assert replayed(made, [moved], own, rules=RULES).passed
    run = replayed(made, [moved | {"steps": ["b", "a"]}], own, rules=RULES)
    assert {change.path[0] for change in run.changes} == {"steps"}
