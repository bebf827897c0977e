import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.cassettes import jsons
from retape.cassettes.errors import RetapeError
from retape.cassettes.model import Outcome, Output
from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.steps import Run, Step
from retape.history import folder, large_values, lookup, store
from retape.history.verdicts import Verdict

IMAGE = "iVBORw0K" * 5000
VECTOR = [n / 7 for n in range(1536)]
REFERENCE = {"$value": "0" * 64}


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_with(run_id, args, output=None, outcome=None):
    return Run(run_id, [Step(run_id, 1, "look", args, "ab", output=output)], outcome or Outcome(0))


def save(run, baseline=None, **options):
    verdict = baseline and Verdict("pass", "", [], baseline)
    store.save(run, "replay" if baseline else "record", Path("c.jsonl"), verdict=verdict, **options)
    return run


def stored_bytes():
    return sum(path.stat().st_size for path in store.FOLDER.rglob("*") if path.is_file())


@pytest.mark.parametrize("value", [IMAGE, VECTOR, [{"url": IMAGE}, {"vector": VECTOR}]], ids=type)
def test_a_value_is_stored_once_although_its_neighbours_vary(value):
    save(run_with("a", {"sent": value, "at": 1}, value))
    before = stored_bytes()
    second = save(run_with("b", {"sent": value, "at": 2}, value))
    assert stored_bytes() - before < 2000
    assert store.load("b").steps == second.steps


def test_a_long_printed_output_is_stored_once():
    outcome = Outcome(0, output=Output("línea\n" * 5000))
    save(run_with("a", {}, outcome=outcome))
    before = stored_bytes()
    save(run_with("b", {}, outcome=outcome))
    assert stored_bytes() - before < 2000
    assert store.load("b").outcome.output == outcome.output
    assert "values_apart" not in store.listing()[0]


def test_a_trace_that_the_user_asks_for_is_whole():
    run = save(run_with("a", {"image": IMAGE}), copy=Path("copy.jsonl"))
    shutil.rmtree(".retape")
    assert trace_file.read(Path("copy.jsonl"))[0].steps == run.steps


def test_a_stored_file_opens_by_its_path_and_says_what_is_missing_when_moved():
    baseline = run_with("a", {"image": IMAGE})
    save(run_with("b", {"image": IMAGE}), baseline)
    files = list(store.FOLDER.rglob("*.jsonl"))
    opened = [lookup.runs(str(file), Settings())[0].steps[0].args for file in files]
    assert opened == [{"image": IMAGE}] * 2
    shutil.copy(files[0], "moved.jsonl")
    with pytest.raises(RetapeError, match="retape show RUN --json"):
        lookup.runs("moved.jsonl", Settings())
    with pytest.raises(ValueError, match="stored apart"):
        trace_file.decode(files[0].read_bytes())


def test_a_whole_trace_of_an_earlier_release_opens_and_is_still_the_baseline():
    recording = save(run_with("a", {"image": IMAGE}))
    shutil.rmtree(folder.VALUES)
    (store.FOLDER / "a.jsonl").write_bytes(trace_file.encode(recording.steps))
    assert store.load("a").steps == recording.steps
    save(run_with("b", {}), recording)
    assert store.about("b")["baseline"] == "a"


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text('"other"')])
def test_a_damaged_value_is_an_error_until_a_replay_stores_it_again(damage):
    recording = save(run_with("a", {"image": IMAGE}))
    damage(next(folder.VALUES.iterdir()))
    with pytest.raises(RetapeError, match="a large value of a stored run"):
        store.load("a")
    save(run_with("b", {}), recording)
    assert store.load("a").steps == recording.steps


def test_a_line_that_msgspec_refuses_stays_whole():
    line = json.dumps({"\udc80": IMAGE}).encode()
    assert large_values.split(line) == (line, {})


_LEAVES = st.sampled_from([IMAGE[:4100], 'é\u2028"' * 900, [0.5] * 1100, REFERENCE, 10**30, None])
_VALUES = st.recursive(
    _LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@settings(max_examples=30)
@given(st.lists(st.dictionaries(st.text(), _VALUES, max_size=3), max_size=3))
def test_any_lines_come_back_byte_for_byte(objects):
    lines = [jsons.encode(value) for value in objects]
    stored, values = large_values.split(b"\n".join(lines))
    Path("values").mkdir(exist_ok=True)
    for name, value in values.items():
        Path("values", name).write_bytes(value)
    Path("stored").write_bytes(stored)
    assert [large_values.restored(line, Path("stored")) for line in stored.splitlines()] == lines
    assert set(large_values.used_by(Path("stored"))) == values.keys()
