from retape.replayer.json_changes import Change
from retape.replayer.matching.answers import short_difference
from retape.replayer.matching.matcher import Miss


def short(*keys):
    return short_difference(Miss(None, [Change((key,), 1, 2) for key in keys], 0))


def test_a_short_difference_gives_the_path_and_both_values():
    assert short("a") == "at $.a: 1 -> 2"


def test_a_short_difference_shows_six_changes_and_counts_the_rest():
    assert short(*"abcdefgh").endswith("$.e: 1 -> 2; $.f: 1 -> 2; and 2 more")


def test_a_miss_without_changes_has_no_short_difference():
    assert short() == ""
