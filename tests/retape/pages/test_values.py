from hypothesis import given
from hypothesis import strategies as st

from retape.cassettes.traces.steps import Step
from retape.pages import values
from retape.replayer.json_changes import Change


def test_edits_far_apart_in_a_long_prompt_are_marked_alone():
    old = " ".join(f"Rule {n} is to be kept." for n in range(300))
    new = old.replace("Rule 3 is", "Rule 3 was").replace("290 is to be kept", "290 is to be broken")
    _, marked = values.contrasted({"prompt": old}, {"prompt": new}, 8000)
    assert [span.text for span in marked if span.role == "changed"] == ["was", "broken"]


@given(*[st.text("ab \n,", min_size=1)] * 2)
def test_marking_loses_no_text_and_leaves_only_shared_words_unmarked(old, new):
    sides = values.contrasted(old, new, 1000)
    assert ["".join(span.text for span in side) for side in sides] == [old, new]
    left, right = ("".join(s.text for s in side if s.role == "same").split() for side in sides)
    assert "".join(left) == "".join(right)


def test_a_long_change_marks_each_distant_difference_and_nothing_where_the_text_is_cut():
    filler = " and so on" * 500
    change = Change(("text",), f"one{filler} red{filler}.", f"twenty{filler} blue{filler}.")
    marked = [[s.text for s in side if s.role == "changed"] for side in values.change(change, 600)]
    assert marked == [["one", "red"], ["twenty", "blue"]]


def marks(sides):
    return [[span.text for span in side if span.role == "changed"] for side in sides]


def test_distant_words_in_a_text_with_no_sentences_are_marked_alone_whether_it_is_cut_or_not():
    filler = " and so on" * 500
    old, new = f"one{filler} red{filler}", f"twenty{filler} blue{filler}"
    for limit in (600, 20_000):
        assert marks(values.contrasted(old, new, limit)) == [["one", "red"], ["twenty", "blue"]]


def test_a_gist_has_no_mark_where_it_is_cut():
    steps = [Step("r", 1, "t", {"q": word + " and so on" * 50}, "") for word in ("one", "twenty")]
    sides = values.gists(*steps, 140)
    assert marks(sides) == [["one"], ["twenty"]]
    assert [len("".join(span.text for span in side)) for side in sides] == [141, 141]
