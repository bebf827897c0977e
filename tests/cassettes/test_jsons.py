import json

import pytest
from hypothesis import example, given

from retape.cassettes import jsons
from retape.cassettes.limits import NESTING
from tests.support.builders import values

PADDING = " " * 20_000


@given(values)
@example([[0.5, 2.0, -0.0, 1e22], [0.5, {"a": 1.0}], [0.5, 3, 4.0]])
def test_long_json_is_read_as_short_json_is(value):
    text = json.dumps(value)
    assert repr(jsons.loads(text + PADDING)) == repr(jsons.loads(text))


@pytest.mark.parametrize("padding", ["", PADDING], ids=["short", "long"])
def test_json_of_any_length_has_the_same_limits(padding):
    assert jsons.loads("[" * NESTING + "0.5" + "]" * NESTING + padding)
    for text in ("[" * (NESTING + 1) + "0.5" + "]" * (NESTING + 1), "[1e999]", "[NaN]"):
        with pytest.raises(ValueError, match=r"deep|range|malformed"):
            jsons.loads(text + padding)
