import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from retape.cassettes import jsons
from retape.cassettes.limits import NESTING
from tests.support.builders import scalars, values

PADDING = " " * 20_000


@given(values)
@example([[0.5, 2.0, -0.0, 1e22], [0.5, {"a": 1.0}], [0.5, 3, 4.0]])
def test_long_json_is_read_as_short_json_is(value):
    text = json.dumps(value)
    assert repr(jsons.loads(text + PADDING)) == repr(jsons.loads(text))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("padding", ["", PADDING], ids=["short", "long"])
def test_json_of_any_length_has_the_same_limits(padding, exact):
    assert jsons.loads("[" * NESTING + "0.5" + "]" * NESTING + padding, exact)
    for text in (
        "[" * (NESTING + 1) + "0.5" + "]" * (NESTING + 1),
        f"[{'0.5,' * 99}1e999]",
        "[NaN]",
    ):
        with pytest.raises(ValueError, match=r"deep|range|malformed"):
            jsons.loads(text + padding, exact)


@given(st.lists(scalars | st.floats(), max_size=5), values)
@example([1e-4, 9.9e-5, 1e-7, -0.0, 1e15, 1e16, 9999999999999998.0, 10**30, False], None)
def test_a_vector_is_spelled_as_the_standard_library_spells_it(items, other):
    value = {"z": [{"values": [0.5] * 64 + items, "é": other}], "a": other}
    expected = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert jsons.spell(value) == expected


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["", ".17g", ".25e"]))
def test_a_number_in_a_vector_is_read_as_it_is_alone(number, form):
    assert_read_as_alone(format(number, form))


@pytest.mark.parametrize(
    "text",
    ["1.000000000000000001", "-1e-400", "9007199254740993.0", "2.0", "1E2", '"\\u002c1.5"'],
)
def test_a_number_in_a_vector_keeps_every_digit(text):
    assert_read_as_alone(text)


def assert_read_as_alone(text):
    alone = jsons.loads(text, exact=True)
    vector = jsons.loads(f"[{'1.5e-05, ' * 500}{text}]", exact=True)
    assert (type(vector[-1]), repr(vector[-1])) == (type(alone), repr(alone))
    assert jsons.spell(vector).endswith(f"1.5e-05,{jsons.spell(alone)}]")
