import pytest

from retape.cassettes.settings import Rule
from retape.replayer.noise.noise_free_key import NoiseFreeKey
from tests.support.builders import NOON, cassette, playing, request, response


@pytest.mark.parametrize(
    ("ends", "rules", "same"),
    [
        ((0.25, 0.75), (), False),
        ((0.25, 0.75), (Rule("$.values[100]"),), True),
        ((int(NOON.timestamp()), int(NOON.timestamp()) + 1), (), True),
    ],
)
def test_a_number_in_a_vector_counts_unless_it_is_noise(ends, rules, same):
    pairs = [(request({"values": [0.5] * 100 + [end]}), response({})) for end in ends]
    run = playing(cassette(pairs)).baseline
    first, second = map(NoiseFreeKey(run, rules).key, run.steps)
    assert (first == second) == same
