"""The example suite through a week of edits, in a git repository."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest

from examples.shop import service

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "examples/shop"
NAMES = list(tomllib.loads((SHOP / "retape.toml").read_text())["scenarios"])
REFUNDS = "refund-teapot", "refund-blender", "refund-mixer"
SCREEN = 24


class Team:
    def __init__(self, project, shop):
        self.project, self.shop = project, shop
        self.printed = []

    def git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        return self.project.run("git", *identity, *arguments).stdout

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-m", "A day's work")

    def edit(self, name, old, new):
        file = self.project.path / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def test(self, *arguments, status=0):
        """The summary, and the calls that reached the service."""
        result = self.project.retape("test", "-j", "2", *arguments, status=status)
        self.printed += result.stdout.splitlines()
        return result.stdout, self.shop.take_counts()

    def changed_lines(self, sign):
        lines = self.git("diff", "--unified=0", "cassettes").splitlines()
        return [line[1:] for line in lines if line.startswith(sign + "{")]


@pytest.fixture
def team(project):
    if not shutil.which("git"):
        pytest.skip("there is no git on PATH")
    shutil.copytree(SHOP, project.path, dirs_exist_ok=True)
    project.run("git", "init")
    with service.serving() as shop:
        project.env["SHOP_URL"] = shop.url
        yield Team(project, shop)


def named_in(text):
    return {name for name in NAMES if name in text}


def test_a_suite_is_recorded_takes_a_typo_and_a_new_prompt_and_catches_a_bug(team):
    summary, recorded = team.test("--record")
    assert "20 recorded" in summary
    assert recorded["refunds"] == 6
    team.commit()

    # A typo fails every scenario, in one short entry, and is accepted for no calls.
    team.edit("prompt.txt", "recieve", "receive")
    summary, calls = team.test(status=1)
    assert len(summary.splitlines()) <= SCREEN
    assert summary.count("recieve") == 1
    assert named_in(summary) == set(NAMES)
    assert "retape test --accept" in summary
    assert not calls

    summary, calls = team.test("--accept")
    assert "20 accepted" in summary
    assert not calls
    removed, added = team.changed_lines("-"), team.changed_lines("+")
    assert len(removed) == len(added) == 20
    assert all("recieve" in line for line in removed)
    unmarked = [line.replace('"accepted":true,', "") for line in added]
    assert unmarked == [line.replace("recieve", "receive") for line in removed]
    team.commit()

    # A bug drops the cents of a refund. The other 18 pass, so the accepted cassettes replay.
    team.edit("agent.py", "round(dollars * 100)", "round(dollars) * 100")
    summary, calls = team.test(status=1)
    assert named_in(summary) == {"refund-teapot", "refund-mugs"}
    assert "18 passed" in summary
    assert "2450" in summary
    assert "--accept" not in summary
    assert not calls

    summary, calls = team.test("--accept", "refund-teapot", "refund-mugs", status=1)
    assert "refused" in summary
    assert not calls
    assert team.git("status", "--porcelain") == " M agent.py\n"
    team.git("restore", "agent.py")

    # A new policy asks the model again, sends no tool call, and changes two behaviours of three.
    team.edit("prompt.txt", "$500", "$100")
    summary, calls = team.test("--update", *REFUNDS)
    assert "3 updated" in summary
    assert calls == {"model calls": 3 + 2 + 2}  # A refund that is paid takes one turn more.
    assert named_in(summary) == {"refund-blender", "refund-mixer"}
    assert "issue_refund" in summary
    assert "A manager will decide" in summary
    summary, calls = team.test(*REFUNDS)
    assert "3 passed" in summary
    assert not calls

    loop = re.search(r"(?s)\$ retape test .*?(?=```)", (ROOT / "README.md").read_text())[0]
    shown = [line for line in loop.splitlines() if not line.startswith("$ ")]
    assert shown
    assert [line for line in shown if line not in team.printed] == []
