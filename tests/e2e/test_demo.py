import re
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLE = "cassettes/samples/triage.jsonl"
ANSWER = "Of 5 crashes, #123 hit most users. It is now labelled urgent."


@pytest.fixture
def clone(project):
    """A project that holds the examples and the sample, as a clone does."""
    skipped = shutil.ignore_patterns("__pycache__")
    for folder in ("examples", "cassettes/samples"):
        shutil.copytree(ROOT / folder, project.path / folder, ignore=skipped)
    return project


def test_the_demo_accepts_updates_catches_the_bug_and_leaves_no_file(clone):
    before = set(clone.path.rglob("*"))
    # One scenario is enough here, since test_week.py runs all of them.
    result = clone.run(sys.executable, "-B", "examples/demo.py", "refund-teapot")

    verdicts = re.findall(r"(?m)^(PASS|FAIL) .* 1 (\w+)$", result.stdout)
    assert verdicts == [
        ("PASS", "recorded"),
        ("FAIL", "failed"),
        ("PASS", "accepted"),
        ("PASS", "updated"),
        ("FAIL", "failed"),
    ]
    assert set(clone.path.rglob("*")) == before


def test_the_demo_fails_when_a_step_ends_otherwise_than_it_should(clone):
    clone.write("examples/shop/agent.py", "raise SystemExit(3)")
    result = clone.run(sys.executable, "examples/demo.py", "greeting", status=1)

    assert "The demo failed: that command exited with" in result.stderr
    assert "--accept" not in result.stdout


@pytest.mark.usefixtures("quick_imports")
def test_the_sample_replays_with_no_service_key_or_settings(clone):
    result = clone.replay(["python", "examples/agent.py"], name=SAMPLE)

    assert result.stdout.endswith(f"{ANSWER}\n")
    assert result.report["verdict"] == "pass"


@pytest.mark.usefixtures("quick_imports")
def test_the_buggy_agent_fails_against_the_sample_by_sending_one_search_three_times(clone):
    result = clone.replay(["python", "examples/buggy_agent.py"], name=SAMPLE, status=1)

    changes = [change for f in result.report["findings"] for change in f["changes"]]
    pages = {(str(c["old"]), str(c["new"])) for c in changes if c["path"].endswith("page")}
    assert pages == {("2", "1"), ("3", "1")}
    searches = [step["args"] for step in clone.steps() if "/issues/search" in step["tool"]]
    assert searches == [searches[0]] * 3


def test_the_sample_holds_no_key_and_no_absolute_path():
    text = (ROOT / SAMPLE).read_text()

    assert "made-up-key" not in text
    assert '"/' not in text.partition("\n")[0]
