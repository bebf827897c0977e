"""The first release recorded tests/formats/v1/redaction/, and redacted it by its own rules."""

import json
import shutil
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[1] / "formats" / "v1" / "redaction"


@pytest.mark.installed
@pytest.mark.parametrize(("customer", "status"), [("ada", 0), ("bob", 1)])
def test_a_released_cassette_passes_only_the_unchanged_agent(project, customer, status):
    project.cassette().parent.mkdir(exist_ok=True)
    shutil.copy(SAMPLE / "cassette.jsonl", project.cassette())
    url = json.loads(project.cassette().read_text().partition("\n")[0])["command"][2]
    command = [sys.executable, SAMPLE / "agent.py", url, customer]
    env = {"S3_OBJECT_KEY": "reports/draft.csv"}
    result = project.replay(command, "--strict", env=env, status=status)
    assert ("bob" in result.stdout + result.stderr) == (customer == "bob")
