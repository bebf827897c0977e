from random import Random

import attrs
import pytest

from retape import config
from retape.cassettes.dialects import DIALECTS
from retape.cassettes.settings import Settings
from tests.fuzz import bodies, project_files, uses
from tests.fuzz.conversations import conversations
from tests.fuzz.targets import TARGETS, attempt

CASES = {"cassette": 40, "trace": 25, "sse": 150, "import": 60, "connect": 100}
CASES |= {"dialect": 20, "framing": 20, "text": 10, "screen": 10, "shim-log": 20, "value": 100}
CASES |= {"shim-socket": 8, "worker": 40, "settings": 15, "workspace": 8, "git": 1, "stored": 8}


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_is_read_or_refused_with_a_message(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make, _ = TARGETS[target]
    accepted = [attempt(target, make(Random(seed)), tmp_path) for seed in range(CASES[target])]
    assert sum(accepted) > len(accepted) / 5, "too few cases get past the parser"


def test_every_dialect_has_a_seed_and_reads_it():
    runs = [uses.traced(bodies.sound_conversation(seed)) for seed in conversations()]
    apis = [[step.api for step in run.steps if step.kind == "model"] for run in runs]
    assert all(len(names) == 2 for names in apis), apis
    assert {names[0] for names in apis} == {dialect.NAME for dialect in DIALECTS}


def test_the_seed_of_the_settings_states_every_table(tmp_path):
    (tmp_path / "retape.toml").write_bytes(project_files.SETTINGS_FILE.read_bytes())
    stated, default = (attrs.asdict(s) for s in (config.load(tmp_path), Settings()))
    assert [name for name in stated if stated[name] == default[name]] == []
