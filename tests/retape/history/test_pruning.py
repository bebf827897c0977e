import json
import os
import threading
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from retape.cassettes.model import Outcome
from retape.cassettes.traces.steps import Run, Step
from retape.cli.commands import cli
from retape.history import folder, pruning, store
from retape.history.retention import Rule
from retape.history.verdicts import Verdict

DAY = 86400


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new_run(letter="x"):
    run_id = store.new_id()
    return Run(run_id, [Step(run_id, 1, "look", {"image": letter * 50_000}, "ab")], Outcome(0))


def save(run, days_ago=0, baseline=None):
    verdict = baseline and Verdict("fail", "", [{"steps": []}], baseline)
    store.save(run, "replay" if baseline else "record", Path("c.jsonl"), verdict=verdict)
    metadata = store.files(run.id)[0]
    saved_at = {"saved_at": time.time() - days_ago * DAY}
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | saved_at))
    return run


def prune(*flags):
    return CliRunner().invoke(cli, ["prune", *flags], catch_exceptions=False).output


def listed():
    return [about["run_id"] for about in store.listing()]


def contents():
    files = (path for path in Path().rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "flags",
    [("--keep", "2"), *(("--older-than", age) for age in ("1w", "7D", " 2.5 d", "60h", "3600min"))],
)
def test_old_runs_go_and_are_named(flags):
    ids = [save(new_run(), days).id for days in (0, 2, 8, 30)]
    said = prune(*flags)
    assert listed() == ids[:2]
    assert [run_id in said for run_id in ids] == [False, False, True, True]
    assert "removed 2 runs; freed" in said


def test_a_dry_run_changes_nothing_and_foretells_the_space_freed():
    save(new_run("a"), 2, baseline=new_run("b"))
    save(new_run("c"))
    before = contents()
    said = prune("--keep", "1", "--dry-run")
    foretold = pruning.prune(Rule(keep=1), dry_run=True)
    assert contents() == before
    assert "would remove 1 run, 1 unused baseline, 2 unused large values; would free 101." in said
    assert pruning.prune(Rule(keep=1), dry_run=False) == foretold
    assert foretold.freed_bytes == sum(len(before[path]) for path in before.keys() - contents())


def test_a_kept_replay_keeps_its_recording_or_baseline_and_their_values():
    recording, cloned = save(new_run("a"), 9), new_run("b")
    save(new_run("c"), 8, recording)
    replays = [save(new_run("d"), 1, recording), save(new_run("d"), 2, cloned)]
    assert "kept 3 runs, including 1 that a kept replay was judged against" in prune("--keep", "2")
    baselines = [store.load(store.about(replay.id)["baseline"]) for replay in replays]
    assert [run.steps[0].args["image"][0] for run in baselines] == ["a", "b"]
    assert len(list(folder.VALUES.iterdir())) == 3


def test_keeping_none_leaves_only_what_is_not_a_run():
    save(new_run(), baseline=new_run("b"))
    others = [
        Path("cassettes/c.jsonl"),
        Path(".retape/collector.db"),
        Path(".retape/originals/ab/key"),
        store.FOLDER / "mine.jsonl",
        store.FOLDER / "report.json",
        folder.VALUES / "notes.txt",
    ]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    prune("--keep", "0")
    assert {path for path in contents() if path.name != ".gitignore"} == set(others)


@pytest.mark.parametrize("parent", [folder.FOLDER, folder.BASELINES])
def test_a_trace_that_the_user_copied_within_the_folder_keeps_its_values(parent):
    run, copy = save(new_run()), parent / "good.jsonl"
    parent.mkdir(exist_ok=True)
    copy.write_bytes(store.files(run.id)[1].read_bytes())
    (parent / "a folder.jsonl").mkdir()
    prune("--keep", "0")
    assert not listed() and store.read_trace(copy)[0].steps == run.steps


def test_a_run_that_waits_for_a_collector_stays_with_its_baseline():
    recording = save(new_run(), 9)
    replay = save(new_run(), 8, recording)
    folder.UNSENT.mkdir()
    (folder.UNSENT / replay.id).write_text("http://127.0.0.1:8410")
    assert "1 that `retape push` has yet to send" in prune("--keep", "0")
    assert listed() == [replay.id, recording.id]


def test_what_a_crash_left_goes_once_it_is_old_and_takes_no_place():
    whole = save(new_run(), 1)
    left = [store.FOLDER / f"{store.new_id()}.jsonl", folder.VALUES / f".{store.new_id()}.part"]
    for path in left:
        path.write_text("{")
    prune("--keep", "1")
    assert listed() == [whole.id]
    assert "1 that may still be being written" in prune("--keep", "0")
    assert all(map(Path.exists, left))
    for path in left:
        os.utime(path, (time.time() - DAY,) * 2)
    prune("--keep", "0")
    assert not any(map(Path.exists, left))


def test_pruning_waits_for_a_run_that_is_reusing_a_value(monkeypatch):
    recording, replay = save(new_run(), 9), new_run()
    pruner = threading.Thread(target=pruning.prune, args=(Rule(since=time.time() - DAY), False))
    write = store._write

    def write_once_pruning_has_begun(path, data):
        if pruner.ident is None:
            pruner.start()
            pruner.join(0.2)
        write(path, data)

    monkeypatch.setattr(store, "_write", write_once_pruning_has_begun)
    store.save(replay, "replay", Path("c.jsonl"), verdict=Verdict("pass", "", [], recording))
    pruner.join()
    assert [store.load(run_id).steps for run_id in listed()] == [replay.steps, recording.steps]


def test_a_folder_without_runs_stays_empty():
    assert "There is no .retape/runs" in prune("--keep", "1")
    assert not list(Path().iterdir())
