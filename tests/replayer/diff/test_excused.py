"""A diff of a stored replay is as quiet as the replay was."""

from contextlib import chdir
from pathlib import Path

import pytest

from retape.cassettes.settings import Settings
from retape.history import store
from retape.replayer.findings.comparison import diff
from tests.support.replays import recorded, replayed


@pytest.mark.parametrize("repeats", [1, 1000])
def test_a_stored_replay_differs_from_its_cassette_only_where_it_missed(tmp_path, repeats):
    def patterns(word):
        bodies = [{"text": "/ci/build/zz_9qq0k " * repeats}, {"text": word}]
        run = replayed(made, bodies, {"cwd": "/ci/build"}, ["zz_9qq0k"])
        with chdir(tmp_path):
            store.save(run.run, "replay", Path("c"))
            stored = store.load(run.run.id)
        found = diff(run.baseline, stored, Settings())
        return [(f.pattern, f.steps[0].step) for f in found if f.pattern != "noise"]

    bodies = [{"text": "/dev/shop/ab12cd_3 " * repeats}, {"text": "read"}]
    made = recorded(bodies, None, {"cwd": "/dev/shop"}, ["ab12cd_3"])
    assert patterns("read") == []
    assert patterns("wipe") == [("changed", 2)]
