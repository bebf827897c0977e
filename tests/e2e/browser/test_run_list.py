"""The run list, the scenarios and a run's verdict, in a browser, under a path prefix."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

import pytest

from retape.cassettes.settings import Settings
from retape.pages import site
from tests.support.libraries import CAUSE, Memory

PREFIX = "/team/retape"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        if not path.startswith(f"{PREFIX}/"):
            self.send_error(404)
            return
        path = unquote(path.removeprefix(PREFIX))
        answer = site.respond(path, dict(parse_qsl(query)), Memory(recordings=60), Settings())
        self.send_response(answer.status)
        for header in answer.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.body)


@pytest.fixture
def tab(page):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}{PREFIX}/")
        yield page
        server.shutdown()


def follow(tab, name, role="link"):
    with tab.expect_navigation():
        tab.get_by_role(role, name=name).first.click()


def names(tab):
    return tab.locator("td.name a").all_inner_texts()


def compared(tab):
    return tab.locator(".pairs .head a.mono").all_inner_texts()


def test_a_failure_leads_from_the_list_to_its_findings_and_its_own_baseline(tab):
    verdicts = tab.locator("td.result").all_inner_texts()[:4]
    assert verdicts == ["FAIL", "recorded", "PASS", "no verdict"]
    assert tab.locator(".cause").inner_text() == CAUSE
    assert tab.get_by_role("link", name="with baseline").count() == 2
    follow(tab, "failed")
    assert tab.locator(".outcome > *").all_inner_texts() == ["FAIL", CAUSE]
    assert "stale" in tab.locator(".stored .finding").inner_text()
    assert tab.locator("img").count() == 0
    for link in ("Diff against its baseline", "Latest diff"):
        follow(tab, link)
        assert tab.locator("h1").inner_text().startswith("FAIL")
        assert compared(tab) == ["recording", "failed"]

    tab.set_viewport_size({"width": 360, "height": 700})
    follow(tab, "Scenarios")
    assert tab.locator(".badge").all_inner_texts() == ["FAIL", "PASS"]
    follow(tab, "triage")
    assert names(tab) == ["failed", "passed", "recording"]
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert tab.locator("td.name").first.bounding_box()["width"] > 140
    assert tab.get_by_text("replay triage").first.is_visible()
    follow(tab, "Runs")
    follow(tab, "other/agent")
    follow(tab, "All runs of refund")
    assert names(tab) == ["other/agent"]


def test_a_ticked_run_is_remembered_across_pages_and_filters(tab):
    tab.get_by_label("old as the baseline").check()
    follow(tab, "Older", "button")
    tab.get_by_label("recording as the new run").check()
    for name in ("since", "until"):
        tab.locator(f"[name={name}]").fill("2025-03-03")
    follow(tab, "Filter", "button")
    assert names(tab) == ["passed"]
    assert tab.locator("[name=until]").input_value() == "2025-03-03"
    tab.get_by_label("Verdict").select_option("fail")
    follow(tab, "Filter", "button")
    assert tab.locator(".empty").inner_text() == "No run matches this filter."
    follow(tab, "Clear", "button")
    tab.get_by_label("Search").fill("agent")
    follow(tab, "Filter", "button")
    assert names(tab) == ["other/agent"]
    follow(tab, "Compare", "button")
    assert compared(tab) == ["old", "recording"]
