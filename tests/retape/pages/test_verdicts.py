import re

import attrs
import pytest

from retape.cassettes.settings import Settings
from retape.pages import site
from tests.support.libraries import Memory


def get(library, path, status=200, **query):
    page = site.respond(path, query, library, Settings())
    assert page.status == status, page.body
    return page.body.decode().partition("<main>")[2]


@pytest.mark.parametrize(("run", "word"), [("failed", "FAIL"), ("passed", "PASS")])
@pytest.mark.parametrize("findings", [[], [{"pattern": "changed", "severity": "fatal"}]])
def test_a_diff_against_the_baseline_shows_the_stored_verdict(run, word, findings):
    library = Memory()
    library.findings = lambda run_id: findings
    for query in ({"a": "recording", "b": run}, {"b": run}):
        assert re.search("PASS|FAIL", get(library, "/diff", **query))[0] == word


def test_the_latest_diff_is_found_behind_many_recordings_and_is_never_guessed():
    library = Memory(recordings=300)
    library.summaries.sort(key=lambda run: bool(run.verdict))
    assert "runs/failed" in get(library, "/diff")
    library.summaries = [attrs.evolve(run, baseline=None) for run in library.summaries]
    assert "no replay with a baseline" in get(library, "/diff", 400)


def test_malformed_stored_findings_get_a_sentence():
    library = Memory()
    library.findings = lambda run_id: [{"pattern": "changed", "severity": "<b>"}]
    assert "stored findings cannot be read" in get(library, "/runs/failed")
