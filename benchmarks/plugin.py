"""100 marked tests of three calls each, replayed by our plugin and by pytest-recording."""

import os
import sys
import tempfile
from pathlib import Path

from instant import instant_server
from timing import medians, process, row

SUITE = """
import os, pytest, requests

@pytest.mark.{marker}
@pytest.mark.parametrize("case", range(100))
def test_case(case):
    with requests.Session() as session:
        for call in range(3):
            message = {{"role": "user", "content": f"{{case}} {{call}} " * 99}}
            body = {{"model": "m", "messages": [message]}}
            assert session.post(os.environ["URL"] + "/v1/chat/completions", json=body).json()
"""
PLUGINS = {
    "retape": ("retape", "retape.testing.plugin", "--retape=record"),
    "recording": (
        'vcr(match_on=["method", "uri", "body"])',
        "pytest_recording.plugin",
        "--record-mode=once",
    ),
}

with tempfile.TemporaryDirectory() as name, instant_server(Path(name)) as (url, trust):
    environ = os.environ | trust | {"URL": url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    jobs = {}
    for tool, (marker, module, record) in PLUGINS.items():
        folder = Path(name, tool)
        folder.mkdir()
        (folder / "test_suite.py").write_text(SUITE.format(marker=marker))
        pytest = (sys.executable, "-m", "pytest", "-q", "-p", module)
        process(*pytest, record, cwd=folder, env=environ)()
        jobs[tool] = process(*pytest, cwd=folder, env=environ)
    took = medians(jobs, rounds=15)
    ratio = took["retape"] / took["recording"]
    row("100 marked tests: retape / pytest-recording", f"{ratio:.2f}")
