"""Reviewing cassettes with real git: `diff --git`, and the textconv."""

import json
import os
import pty
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import attrs
import pytest
from click.testing import CliRunner

from retape.cassettes.errors import RetapeError
from retape.cli.commands import cli
from tests.support import builders, conversations

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="there is no git on PATH")

OLD, NEW = "You are a helpfull agent.\nBe brief.", "You are a helpful agent.\nBe brief."


def save(project, name, prompt=OLD, tool="lookup", accepted=False, extra=()):
    turns = [([("c1", tool, {"order": 17})], [("c1", tool, "ok", False)])]
    recorded = conversations.recording(conversations.conversation(turns, prompt=prompt))
    exchanges = [attrs.evolve(e, accepted=True) if accepted else e for e in recorded.exchanges]
    path = project.path / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    builders.written(path, [*exchanges, *extra])
    path.write_text(path.read_text().replace('"run"', f'"run-{path.stem}"', 1))


def commit(project):
    project.run("git", "init", "-q")
    project.run("git", "add", "-A")
    project.run("git", "-c", "user.name=t", "-c", "user.email=t@example.test", "commit", "-qm", "x")


def diff(folder, *arguments):
    with chdir(folder):
        return CliRunner().invoke(cli, ["diff", "--git", *arguments], catch_exceptions=False)


def statuses(folder, *names):
    found = json.loads(diff(folder, "HEAD", "--json", *names).stdout)["cassettes"]
    return {entry["name"]: entry["status"] for entry in found}


def test_one_summary_quotes_an_edit_once_and_names_what_else_happened(project):
    tested = "tests/cassettes/test_bot/test_a[1]"
    for name in ("typo", "refund", "same", "gone", "moved"):
        save(project, f"cassettes/{name}")
    save(project, tested)
    project.write("data.jsonl", '{"a": 1}\n')
    commit(project)
    folder = project.path / "cassettes"
    save(project, "cassettes/typo", NEW, accepted=True)
    save(project, tested, NEW)
    save(project, "cassettes/refund", NEW, tool="@everyone```")
    save(project, "cassettes/fresh")
    project.write("data.jsonl", '{"a": 2}\n')
    (folder / "gone.jsonl").unlink()
    (folder / "moved.jsonl").rename(folder / "here.jsonl")

    shown = diff(project.path, "HEAD", *(f"--report=r.{kind}" for kind in ("md", "xml", "html")))
    assert shown.exit_code == 0
    assert shown.stdout.count("helpfull") == 1
    assert "failed" not in shown.stdout
    for part in ("3 cassettes: the text", "tools: lookup -> @everyone", "renamed from moved"):
        assert part in shown.stdout
    assert "other requests\n    typo\n" in shown.stdout
    outside, inside, after = (project.path / "r.md").read_text().split("````")
    assert "@everyone" in inside
    assert "@everyone" not in outside + after
    assert len(ElementTree.parse(project.path / "r.xml").findall(".//testcase")) == 7
    assert "renamed from moved" in (project.path / "r.html").read_text()
    assert statuses(project.path) == {
        **dict.fromkeys(["typo", "refund", f"{tested}.jsonl"], "changed"),
        "same": "unchanged",
        "gone": "deleted",
        "fresh": "added",
        "here": "renamed",
    }
    assert statuses(project.path / "tests", "gone", "test_bot/*") == {
        "../cassettes/gone.jsonl": "deleted",
        "test_bot/test_a[1]": "changed",
    }
    assert list(statuses(project.path, "tests")) == [f"{tested}.jsonl"]
    assert diff(project.path, "HEAD", "--fail-on", "suspicious").exit_code == 1

    write = builders.request({}, method="DELETE"), builders.response({})
    save(project, "cassettes/same", extra=[attrs.evolve(builders.exchanges([write])[0], order=9)])
    assert diff(project.path, "HEAD", "same").exit_code == 1
    (folder / "same.jsonl").write_text("<<<<<<< HEAD\n")
    damaged = diff(project.path, "HEAD")
    assert (damaged.exit_code, "same.jsonl, line 1" in damaged.stdout) == (2, True)


def test_what_cannot_be_compared_gets_an_error_that_names_the_cause(project, monkeypatch):
    def refused(message, *arguments, folder=project.path):
        with pytest.raises(RetapeError, match=message):
            diff(folder, *arguments)

    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.path.parent))
    refused("needs a git repository", "HEAD")
    project.write("notes.txt", "x")
    commit(project)
    refused("there is no cassette at HEAD", "HEAD")
    save(project, "cassettes/a")
    commit(project)
    refused("needs a commit", "--output=written")
    assert not list(project.path.glob("written*"))
    for ref in ("nowhere", "HEAD~1..HEAD", "^HEAD", "HEAD:notes.txt", "0" * 40):
        refused("is not a commit in", ref)
    refused("no cassette is called b", "HEAD", "b")
    project.run("git", "clone", "-q", "--depth=1", Path(project.path).as_uri(), "shallow")
    refused("shallow clone.*fetch-depth", "HEAD~1", folder=project.path / "shallow")


def test_git_diffs_a_cassette_as_its_conversation_and_any_other_file_as_it_is(project):
    save(project, "cassettes/a")
    project.write("cassettes/data.jsonl", '{"a": 1}\n')
    project.write(".gitattributes", "**/cassettes/**/*.jsonl diff=retape\n")
    commit(project)
    project.run("git", "config", "diff.retape.textconv", "retape show --conversation --")
    save(project, "cassettes/a", NEW)
    (project.path / "cassettes/data.jsonl").write_bytes(b'{"a": 2}\n\xff\n')
    project.write("retape.toml", "not toml")
    lines = project.run("git", "diff").stdout.split("\n")
    assert [line for line in lines if line[:1] in ("-", "+") and line[1:3] not in ("--", "++")] == [
        "-  You are a helpfull agent.",
        "+  You are a helpful agent.",
        '-{"a": 1}',
        '+{"a": 2}',
        "+\\xff",
    ]


@pytest.mark.installed
def test_a_conversation_goes_through_the_pager_only_on_a_terminal(project):
    save(project, "cassettes/a")
    arguments, env = ("show", "a", "--conversation"), {"PAGER": "tee paged.txt"}
    assert "helpfull" in project.retape(*arguments, env=env).stdout
    assert not (project.path / "paged.txt").exists()
    ours, theirs = pty.openpty()
    with project.start(*arguments, env=env, stdin=theirs, stdout=theirs, stderr=subprocess.STDOUT):
        pass
    os.close(theirs)
    os.close(ours)
    assert "helpfull" in (project.path / "paged.txt").read_text()
