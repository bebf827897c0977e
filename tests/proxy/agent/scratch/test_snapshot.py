import subprocess
from pathlib import Path

import pytest

from retape.proxy.agent.scratch import snapshot
from retape.proxy.agent.scratch.originals import Originals
from retape.proxy.agent.scratch.own_files import OwnFiles
from retape.proxy.agent.scratch.view import View


def workspace_after(folder, script):
    (folder / ".retape").mkdir()
    own = OwnFiles(folder, folder, Path("cassettes/run.jsonl"), [])
    before = snapshot.Snapshot(View(folder), own, None, folder / "data")
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    return before.finish(Originals(folder, "run"))


@pytest.mark.parametrize(
    ("name", "keyed"),
    [(".env", True), ("api_token.txt", True), ("ignored", True), ("tokenizer.py", False)],
)
def test_a_file_that_may_be_secret_has_a_keyed_hash(tmp_path, name, keyed):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("ignored\n")
    edit = workspace_after(tmp_path, f"echo 1234 > {name}").files[name]
    assert ("keyed-" in edit.after) == keyed


def test_a_file_beyond_the_limit_is_not_taken_for_a_new_one(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_ENTRIES", 5)
    (tmp_path / "large").mkdir()
    for number in range(10):
        (tmp_path / "large" / str(number)).touch()
    workspace = workspace_after(tmp_path, "touch new")
    assert workspace.partial
    assert list(workspace.files) == ["new"]


def test_a_name_that_is_not_text_is_left_out(tmp_path):
    assert list(workspace_after(tmp_path, r"touch good $(printf 'bad\377')").files) == ["good"]
