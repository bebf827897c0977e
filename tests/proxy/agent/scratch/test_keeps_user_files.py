"""What `--scratch` cleans up or undoes never includes a user's real files."""

import os
import subprocess

import pytest

from retape.cassettes.workspace import Edit, Workspace
from retape.proxy.agent.scratch import originals
from retape.proxy.agent.scratch.files import PLAIN, Files
from retape.proxy.agent.scratch.git import Git
from retape.proxy.agent.scratch.own_files import OwnFiles
from retape.proxy.agent.scratch.temp_folder import temp_folder
from retape.proxy.agent.scratch.undo import Undo
from retape.proxy.agent.scratch.view import Copy


def shell(folder, script):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=env, check=True, capture_output=True)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def repo(tmp_path):
    (folder := tmp_path / "real/repo").mkdir(parents=True)
    shell(folder, "git init -qb main; git config user.name T; git config user.email t@shop.test")
    shell(folder, "echo 1 > a; git add -A; git commit -qm Start")
    return folder


def undone_copy(repo, workspace):
    """A copy of `repo` with the workspace's edits undone, and the warnings."""
    view, warnings = Copy(repo), []
    view.fill(repo.parents[1] / "temp")
    own = OwnFiles(repo, repo, repo / "cassettes/run.jsonl", [])
    Undo(view, workspace, originals.Originals(repo, "run")).run(own, None, warnings.append)
    return view.reach(repo), warnings


@pytest.mark.parametrize("linked", ["refs", "refs/heads", "logs", "index"])
def test_an_undo_leaves_git_alone_if_a_part_of_it_links_out_of_the_view(repo, linked):
    start = Git(str(repo)).commit()
    shell(repo, f'mv .git/{linked} ../shared; ln -s "$PWD/../shared" .git/{linked}')
    shell(repo, "echo 2 > a; git commit -qam Fix")
    before = contents(repo.parent)
    edits = Git(str(repo)).changes(start, "HEAD")
    _, [warning, *_] = undone_copy(repo, Workspace(start, "main", in_git=True, files=edits))
    assert "outside the view" in warning
    assert contents(repo.parent) == before


@pytest.mark.parametrize("count", [1, 120])
def test_an_undo_takes_names_literally_and_keeps_the_users_own_commit(repo, count):
    names = [":(glob)x", "*", "-r", *map(str, range(count))]
    for name in names:
        (repo / name).write_text("old")
    shell(repo, "git add -A; git commit -qm More")
    start = Git(str(repo)).commit()
    for name in names:
        (repo / name).write_text("new")
    shell(repo, "git commit -qam Fix")
    edits = Git(str(repo)).changes(start, "HEAD")
    shell(repo, "echo mine > a; git commit -qam Mine")
    before = contents(repo)
    copy, warnings = undone_copy(repo, Workspace(start, "main", in_git=True, files=edits))
    assert warnings == []
    assert {(copy / name).read_text() for name in names} == {"old"}
    assert Git(str(copy)).status() == {}
    assert Git(str(copy)).changes(start, "HEAD") == {
        "a": Edit(Git(str(repo)).tree(start, ["a"])["a"], Files(repo).state("a"))
    }
    assert contents(repo) == before


def test_a_copy_of_a_worktree_does_not_edit_settings_that_are_a_link(repo):
    shell(repo, 'git worktree add -q ../tree; git config core.worktree "$PWD"')
    shell(repo, 'mv .git/config ../config; ln -s "$PWD/../config" .git/config')
    before = contents(repo.parent)
    Copy(repo.with_name("tree")).fill(repo.parents[1] / "temp")
    assert contents(repo.parent) == before


def test_an_entry_that_is_left_out_of_the_view_is_neither_written_nor_removed(tmp_path):
    shell(tmp_path, "mkdir dev; echo 1 > dev/file")
    files = Files(tmp_path, left_out={"dev"})
    with pytest.raises(OSError, match="leaves the folder"):
        files.write("dev/file", PLAIN, b"")
    with pytest.raises(OSError, match="leaves the folder"):
        files.remove("dev", with_content=True)
    assert (tmp_path / "dev/file").read_text() == "1\n"


def test_a_folder_that_is_only_named_like_a_leftover_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (mine := tmp_path / "retape-scratch-notes").mkdir()
    os.utime(mine, (0, 0))
    with temp_folder([]) as first, temp_folder([]):
        assert first.exists()
    assert list(tmp_path.iterdir()) == [mine]


def test_old_originals_are_dropped_but_not_the_folders_beside_them(tmp_path, monkeypatch):
    monkeypatch.setattr(originals, "_MOST_RECORDINGS", 2)
    (mine := tmp_path / originals.FOLDER / "notes").mkdir(parents=True)
    os.utime(mine, (0, 0))
    for number in range(5):
        originals.Originals(tmp_path, str(number)).save(b"key", {}, {})
    assert mine.exists()
    assert len(os.listdir(mine.parent)) <= 4
