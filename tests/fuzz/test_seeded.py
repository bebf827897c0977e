from random import Random

import pytest

from tests.fuzz.targets import TARGETS, attempt

CASES = {"cassette": 40, "trace": 25, "sse": 150, "import": 60, "connect": 100}


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_is_read_or_refused_with_a_message(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make, _ = TARGETS[target]
    accepted = [attempt(target, make(Random(seed)), tmp_path) for seed in range(CASES[target])]
    assert sum(accepted) > len(accepted) / 5, "too few cases get past the parser"
