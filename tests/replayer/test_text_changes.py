from hypothesis import given
from hypothesis import strategies as st

from retape.replayer.text_changes import blocks, edits, fragments

WORDS = [f"w{number}" for number in range(30_000)]
tokens = st.lists(st.sampled_from(["a", "b", "a a a a a a a a a"])).map(
    lambda parts: " ".join(parts).split()
)


def text(**replaced):
    return " ".join(replaced.get(word, word) for word in WORDS)


@given(tokens, tokens)
def test_replacing_each_block_turns_the_old_tokens_into_the_new(old, new):
    rebuilt = list(old)
    for before, after in reversed(list(blocks(old, new))):
        rebuilt[before.start : before.stop] = new[after.start : after.stop]
    assert rebuilt == new


def test_changes_are_all_shown_however_far_apart():
    assert fragments(text(), text(w0="a", w15000="b c d", w29999="e"), 10) == (
        [
            ("w0 w1 w2…", "a w1 w2…"),
            ("…w14998 w14999 w15000 w15001 w15002…", "…w14998 w14999 b c d w15001 w15002…"),
            ("…w29997 w29998 w29999", "…w29997 w29998 e"),
        ],
        0,
    )


def test_the_changes_that_are_left_out_are_counted():
    shown, more = fragments(text(), text(**dict.fromkeys(WORDS[::100], "x")), 10)
    assert (len(shown), more) == (10, 290)


def test_a_long_insertion_is_one_short_fragment_and_hides_no_later_change():
    (inserted, later), _ = fragments(text(), text(w5="new " * 5000 + "w5", w20000="x"), 10)
    assert len(inserted[1]) < 200 and inserted[1].endswith("…")
    assert later[1] == "…w19998 w19999 x w20001 w20002…"


def test_changes_in_repetitive_text_are_found_where_they_are():
    old = "pass\n" * 3000
    assert edits(f"a\n{old}b\n{old}c", f"A\n{old}B\n{old}C") == {("a", "A"), ("b", "B"), ("c", "C")}


def test_a_change_deep_inside_one_long_word_is_visible():
    [(old, new)], _ = fragments("A" * 9000 + "x" + "A" * 9000, "A" * 9000 + "y" + "A" * 9000, 10)
    assert "x" in old and "y" in new and len(old) < 500
