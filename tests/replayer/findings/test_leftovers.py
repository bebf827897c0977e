import pytest

from retape.cassettes.traces.steps import Step
from retape.replayer.findings import leftovers
from retape.replayer.json_changes import Change
from retape.replayer.report import Finding, Report, Text


def fix_for_a_tools_new_result(edited):
    step = Step("run", 2, "find_order", {}, "", call_id="call_1")
    change = Change((), "shipped", "no such table")
    finding = Finding("drift", "fatal", "find_order", [step], Text("", "Use --tools."), [change])
    leftovers.explain(Report([finding], [], "fatal"), edited, "", [], ", ".join)
    return finding.fix


@pytest.mark.parametrize("cache", ["__pycache__/tools.pyc", "src/.pytest_cache/v"])
def test_a_cache_that_the_recording_wrote_explains_no_failure(cache):
    assert fix_for_a_tools_new_result([cache]) == "Use --tools."


def test_an_edit_that_the_difference_does_not_show_leaves_the_other_fix_standing():
    fix = fix_for_a_tools_new_result(["shop.db"])
    assert fix.startswith("The recording itself changed shop.db.") and fix.endswith("Use --tools.")
