import json
from xml.etree import ElementTree

import pytest


@pytest.mark.installed
def test_one_command_writes_both_reports(project):
    step = {"run_id": "r", "tool": "search", "args": {}, "output_sha": "ab", "tokens": 0, "ts": ""}
    project.write("t.jsonl", "\n".join(json.dumps(step | {"step": n}) for n in (1, 2)))
    project.retape("check", "t.jsonl", "--report", "r.md", "--report", "r.xml", status=1)
    document = (project.path / "r.md").read_text()
    assert document.startswith("## retape: FAIL")
    assert "suspicious · repeat" in document
    failures = ElementTree.parse(project.path / "r.xml").iter("failure")
    assert [failure.get("type") for failure in failures] == ["repeat"]
