import json
from pathlib import Path

import attrs
import pytest

from retape.history import store, verdicts
from retape.pages.folder import Folder
from retape.pages.library import RunFilter
from tests.support.stored_runs import keep, step


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keep(tmp_path, [step("old", 1, "Refund")], [step("a", 1)], [step("b", 1, "lookup")])
    baseline = attrs.evolve(store.load("old"), id="../outside")
    for run_id, word in (("a", "pass"), ("b", "fail")):
        verdict = verdicts.Verdict(word, "", [], baseline)
        store.save(store.load(run_id), "replay", Path("cassettes/triage.jsonl"), verdict=verdict)
    first_release = {"run_id", "mode", "cassette", "saved_at", "steps", "tokens", "exit_code"}
    about = {key: value for key, value in store.about("old").items() if key in first_release}
    (store.FOLDER / "old.json").write_text(json.dumps(about))


def ids(**wanted):
    return [run.run_id for run in Folder().runs(RunFilter(**wanted), None, 10)[0]]


def test_runs_are_found_by_text_verdict_and_scenario_whichever_release_stored_them():
    assert ids() == ["b", "a", "old"]
    assert ids(q="rEFUN") == ids(verdict="none") == ids(tool="Refund") == ["old"]
    assert ids(q="TRIAGE") == ids(scenario="triage") == ["b", "a"]
    assert Folder().scenarios(1) == {"triage": [Folder().summary("b")]}


def test_a_search_needs_no_trace():
    (store.FOLDER / "b.jsonl").write_text("damaged")
    assert ids(q="look", verdict="fail") == ["b"]


def test_a_baseline_opens_as_a_run_and_an_id_is_never_a_path():
    folder = Folder()
    assert folder.run(folder.summary("b").baseline).steps[0].tool == "Refund"
    assert list(Path().rglob("outside*")) == []
    for run_id in ("../runs/a", "a\0", "x" * 5000):
        assert (folder.run(run_id), folder.summary(run_id)) == (None, None)
        assert folder.findings(run_id) == []
