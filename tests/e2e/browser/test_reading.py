"""Reading runs, steps and diffs in a browser that has scripts turned off."""

import json
import threading

import pytest

from retape.cassettes.traces import trace_file
from retape.pages.local import Server
from tests.support import conversations, runs
from tests.support.stored_runs import keep, step

MARKUP = "<img src=x></pre>"
CALLS = [("c1", "look_up_the_order_of_a_customer", {"n": 1}), ("c2", "refund", {"n": 2})]
TURN = CALLS, [(id_, name, f"from {name}\nline 2", False) for id_, name, _ in CALLS]


@pytest.fixture(scope="module")
def shared_tab(browser):
    with Server(0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        with browser.new_context(base_url=url, java_script_enabled=False) as context:
            yield context.new_page()
        server.shutdown()


@pytest.fixture
def page(shared_tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The server shows the runs of the working folder.
    shared_tab.set_viewport_size({"width": 1280, "height": 720})
    return shared_tab


def lines(run_id, calls):
    encoded = trace_file.encode(runs.traced(conversations.recording(calls)).steps)
    return [json.loads(line) | {"run_id": run_id} for line in encoded.splitlines()]


def test_a_run_of_each_dialect_reads_as_a_conversation(tmp_path, page):
    prompt = f'Say "hi".\n{MARKUP}'
    for dialect in conversations.DIALECTS:
        calls = conversations.conversation([TURN], dialect, prompt)
        if dialect in ("gemini", "bedrock"):
            part = {
                "role": "user",
                "parts" if dialect == "gemini" else "content": [{"text": prompt}],
            }
            for _, body, _ in calls:
                body[conversations.DIALECTS[dialect][1]][0] = part
        keep(tmp_path, lines(dialect, calls))
        page.goto(f"/runs/{dialect}?step=1")
        request, answer = page.locator("#step-1 pre").all_inner_texts()
        assert request.startswith(f'user:\n  Say "hi".\n  {MARKUP}'), dialect
        assert "call refund:\n  n: 2" in answer, dialect

        page.goto(f"/runs/{dialect}?whole=4")
        text = page.locator(".conversation").inner_text()
        assert f'Say "hi".\n  {MARKUP}' in text and "result refund:" in text, dialect
        assert page.locator("img").count() == 0


ASKED, SAID = f"Is it wet?\n{MARKUP}", "Take\na coat."
USER, TEXT = {"role": "user", "content": ASKED}, [{"type": "text", "text": SAID}]
# For each API that `conversations` does not build: its path, a request and the answer.
SINGLE_CALLS = {
    "ollama-chat": (
        "/api/chat",
        {"messages": [USER]},
        {"message": {"role": "assistant", "content": SAID}, "done": True},
    ),
    "ollama-generate": ("/api/generate", {"prompt": ASKED}, {"response": SAID, "done": True}),
    "cohere-chat": (
        "/v2/chat",
        {"messages": [USER]},
        {"message": {"role": "assistant", "content": TEXT}, "finish_reason": "COMPLETE"},
    ),
    "cohere-chat-v1": ("/v1/chat", {"message": ASKED}, {"text": SAID, "finish_reason": "COMPLETE"}),
    "openai-completions": (
        "/v1/completions",
        {"prompt": ASKED},
        {"choices": [{"index": 0, "text": SAID, "finish_reason": "stop"}]},
    ),
    "gemini-interactions": (
        "/v1beta/interactions",
        {"input": ASKED},
        {"id": "i", "status": "completed", "steps": [{"type": "model_output", "content": TEXT}]},
    ),
    "gemini-code-assist": (
        "/v1internal:generateContent",
        {"request": {"contents": [{"role": "user", "parts": [{"text": ASKED}]}]}},
        {"response": {"candidates": [{"content": {"role": "model", "parts": [{"text": SAID}]}}]}},
    ),
    "embeddings": (
        "/v1/embeddings",
        {"input": ASKED},
        {"data": [{"index": 0, "embedding": [0.5]}]},
    ),
    "rerank": (
        "/v2/rerank",
        {"query": ASKED, "documents": ["a"]},
        {"results": [{"index": 0, "relevance_score": 0.5}]},
    ),
}


def test_a_call_of_each_other_dialect_shows_what_was_asked_and_said(tmp_path, page):
    for api, (path, body, answer) in SINGLE_CALLS.items():
        steps = lines(api, [(f"https://model.test{path}", {"model": "m", **body}, answer)])
        assert steps[0]["api"] == api
        keep(tmp_path, steps)
        page.goto(f"/runs/{api}?step=1")
        shown = page.locator("#step-1").inner_text()
        assert "Is it wet?" in shown and MARKUP in shown and page.locator("img").count() == 0, api
        if api not in ("embeddings", "rerank"):
            assert "Take\n  a coat." in shown and "Is it wet?\n" in shown, (api, shown)


def test_two_distant_words_are_the_only_marks_and_neither_side_is_green(tmp_path, page):
    filler = " and so on" * 2000
    for run_id, first, last in (("a", "one", "red"), ("b", "twenty", "blue")):
        prompt = f"Take {first}{filler} {last}{filler}"
        keep(tmp_path, lines(run_id, conversations.conversation([], prompt=prompt)))
    page.goto("/diff?a=a&b=b")
    page.locator(".pairs summary").first.press("Enter")
    for place in (".finding pre", ".pairs pre"):
        assert page.locator(f"{place} del").all_inner_texts() == ["one", "red"]
        assert page.locator(f"{place} ins").all_inner_texts() == ["twenty", "blue"]
    assert page.locator(".pairs .side").all_inner_texts() == ["Recorded", "Now"]
    for mark in ("del", "ins"):
        colour = page.locator(mark).first.evaluate("mark => getComputedStyle(mark).color")
        red, green, blue = map(int, colour[4:-1].split(","))
        assert green < max(red, blue)


def test_a_value_is_whole_on_request_or_the_page_says_what_is_missing(tmp_path, page):
    usage = {"input": 1000, "output": 100, "cached": 0, "reasoning": 0}
    large = "word " * 20_000 + "end"
    keep(
        tmp_path,
        [
            step("r", 1, "gpt-4o", kind="model", api="openai-chat", tokens=1100, usage=usage),
            step("r", 2, output=large),
            step("r", 3, output={"bytes": 900_000, "starts": "[1,2"}),
            step("r", 4, call_id="c1", output=None),
            step("r", 5, status="error", output=None),
        ],
    )
    page.goto("/runs/r")
    assert page.locator("#step-1 .figure").all_inner_texts() == ["", "1,100", "$0.003500"]
    assert "only a summary: the start of 900000 bytes" in page.locator("#step-3").text_content()
    assert page.locator("#step-4 .badge").inner_text() == "no result"
    for number in (4, 5):
        output = page.locator(f"#step-{number} .sides > div").last.text_content()
        assert "No result" in output and "null" not in output
    page.locator("#step-2 summary").press("Enter")
    assert "more characters" in page.locator("#step-2 pre").last.inner_text()
    page.get_by_role("link", name="Open this step in full").press("Enter")
    page.wait_for_url("**/runs/r?whole=2")
    assert page.locator("pre").last.inner_text() == large
    assert page.goto("/runs/r?whole=9").status == 404


def test_tools_timed_by_one_gap_are_not_parallel_and_keep_their_names_on_a_phone(tmp_path, page):
    steps = lines("r", conversations.conversation([TURN]))
    keep(tmp_path, [s | {"latency_ms": 500 * (s["kind"] == "tool")} for s in steps])
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/runs/r", "/diff?a=r&b=r"):
        page.goto(path)
        assert page.get_by_text("parallel").count() == 0
        name = page.locator(".tool-name", has_text=CALLS[0][1]).first
        assert name.evaluate("name => 0 < name.clientWidth && name.scrollWidth <= name.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
