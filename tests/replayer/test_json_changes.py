from hypothesis import given

from retape.cassettes import jsons
from retape.replayer.json_changes import changes
from tests.support.builders import values


def shown(old, new):
    return [str(change) for change in changes(old, new)]


@given(values, values)
def test_values_have_changes_exactly_when_they_differ(old, new):
    assert bool(shown(old, new)) != jsons.same(old, new)


def test_a_change_gives_its_jsonpath_and_both_values():
    assert shown({"a": [{"b c": 1}], "d": 1}, {"a": [{"b c": True}]}) == [
        '$.a[0]["b c"]: 1 -> true',
        "$.d: 1 -> (absent)",
    ]


def test_one_inserted_item_is_one_change():
    assert shown([1, 2, 3], [1, 9, 2, 3]) == ["$[1]: (absent) -> 9"]


def test_long_text_shows_only_the_changed_words():
    words = [f"w{number}" for number in range(9000)]
    old, new = " ".join(words), " ".join([*words[:5000], "something else", *words[5001:]])
    assert shown(old, new) == [
        '$: "…w4998 w4999 w5000 w5001 w5002…" -> "…w4998 w4999 something else w5001 w5002…"'
    ]
