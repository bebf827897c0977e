from types import SimpleNamespace

import pytest

from retape.cassettes.model import Outcome
from retape.replayer.findings import folder_name
from retape.replayer.json_changes import Change
from retape.replayer.report import Finding, Report, Text


def fix(old, new, recorded_in="/work/shop"):
    finding = Finding("changed", "fatal", "m", [], Text("", "Undo it."), [Change((), old, new)])
    recording = SimpleNamespace(outcome=Outcome(0, folders={"cwd": recorded_in}))
    folder_name.explain(Report([finding], [recording], "fatal"), "build-2")
    return finding.fix


@pytest.mark.parametrize("text", ["The project is {}.", "{}", "Notes are in ~/.agent/{}/notes.md"])
def test_the_name_of_the_folder_is_given_as_the_cause(text):
    found = fix(text.format("shop"), text.format("build-2"))
    assert found.startswith('"build-2" is the name of this run\'s folder')
    assert 'a folder named "shop"' in found and found.endswith("Undo it.")


@pytest.mark.parametrize(
    ("old", "new"),
    [("In build-2, be short.", "In build-2, be brief."), ("Use shop", "Use build-22"), (1, 2)],
)
def test_another_change_keeps_its_fix(old, new):
    assert fix(old, new) == "Undo it."


def test_the_name_explains_nothing_if_the_recorded_folder_had_it_too():
    assert fix("Use shop", "Use build-2", recorded_in="/ci/build-2") == "Undo it."
