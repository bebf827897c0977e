import contextlib
import http.client
import json
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.support.stored_runs import keep, step

ROOT = Path(__file__).parents[3]
MARKUP = "<img src=x onerror=\"document.title='ran'\"></pre><script>document.title='ran'</script>"


@pytest.fixture
def url(project):
    with project.start("ui") as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGTERM)
        assert "Traceback" not in server.stderr.read()


def test_a_browser_goes_from_the_list_to_a_diff_to_a_step_and_markup_stays_text(project, url, page):
    old, new = 'old"><img src=x>', "new#?%41&b=1"
    keep(
        project.path,
        *(
            [step(run, 1), step(run, 2, MARKUP, {MARKUP: f"open {word} issues"}, output=MARKUP)]
            for run, word in ((old, "urgent"), (new, "stale"))
        ),
    )

    def assert_inert():
        assert page.locator("img, script").count() == 0
        assert page.title().endswith("retape")

    page.goto(url)
    assert page.locator("td.name a").all_inner_texts() == [new, old]
    assert_inert()
    page.get_by_label(f"{old} as the baseline").check()
    page.get_by_label(f"{new} as the new run").check()
    page.get_by_role("button", name="Compare").press("Enter")

    page.wait_for_url("**/diff?*")
    finding = page.locator(".finding")
    assert f"suspicious changed {MARKUP} step 2" in " ".join(finding.inner_text().split())
    assert [finding.locator(mark).inner_text() for mark in ("del", "ins")] == ["urgent", "stale"]
    assert_inert()
    assert page.get_by_role("link", name="in its timeline").count() == 0
    finding.get_by_role("link", name="step 2").first.press("Enter")
    page.locator("details[open]").get_by_role("link", name="in its timeline").last.press("Enter")

    page.wait_for_url("**/runs/**")
    assert page.locator("h1").inner_text() == f"Run {new}"
    assert page.locator("details[open] .tool-name").inner_text() == MARKUP
    assert page.locator("details[open] pre").last.inner_text() == MARKUP
    assert_inert()
    page.locator("#step-1 summary").press("Enter")
    assert page.locator("#step-1 pre").first.is_visible()

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


@pytest.mark.usefixtures("quick_imports")
def test_a_replays_report_is_one_file_with_the_root_cause_first(project, page):
    sample, agent = ROOT / "cassettes/samples/triage.jsonl", ROOT / "examples/buggy_agent.py"
    project.replay([sys.executable, agent], "--report", "diff.html", name=sample, status=1)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(report := (project.path / "diff.html").as_uri())

    assert page.locator("h1").inner_text().startswith("FAIL")
    assert re.match(r"fatal\s+changed\s+search_issues", page.locator(".finding").inner_text())
    follower = page.locator(".followers li").first
    assert not follower.is_visible()
    page.locator(".followers summary").press("Enter")
    assert follower.is_visible()
    targets = [link.get_attribute("href") for link in page.locator("a").all()]
    assert targets and all(t[0] == "#" and page.locator(t).count() == 1 for t in targets)
    assert fetched == [report]


def test_the_ui_refuses_a_foreign_host_and_a_path_for_an_id(project, url):
    keep(project.path, [step("r", 1)])
    project.write("outside.jsonl", json.dumps(step("outside", 1)))
    port = url.rstrip("/").rpartition(":")[2]

    def ask(path, host):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse()

    answer = ask("/runs/r", f"localhost:{port}")
    assert answer.status == 200
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    for host in ("site.test", "127.0.0.1.site.test", "site.test@localhost", "[", ""):
        assert ask("/runs/r", host).status == 403
    assert ask("/runs/..%2F..%2Foutside", "localhost").status == 404
    assert "Choose another with --port" in project.retape("ui", "--port", port, status=2).stderr


@pytest.mark.installed
def test_a_check_of_two_runs_is_not_drawn_as_a_comparison(project):
    lines = [step(run, n, output="an answer") for run in "ab" for n in (1, 2, 3)]
    project.write("t.jsonl", "\n".join(map(json.dumps, lines)))
    project.retape("check", "t.jsonl", "--report", "check.html", status=1)
    text = (project.path / "check.html").read_text()
    assert "<b>repeat</b>" in text and "an answer" in text and "side by side" not in text


def test_a_refresh_of_two_cassettes_is_not_drawn_as_a_comparison(project):
    sample = ROOT / "cassettes/samples/triage.jsonl"
    project.write("cassettes/a.jsonl", sample.read_text())
    project.write("cassettes/b.jsonl", sample.read_text())
    project.retape("refresh", "a", "b", "--from", sample, "--check", "--report", "refresh.html")
    text = (project.path / "refresh.html").read_text()
    assert "cassettes/b.jsonl" in text and "side by side" not in text
