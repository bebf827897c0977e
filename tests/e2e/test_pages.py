import contextlib
import http.client
import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.cassettes import jsons
from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.history import store
from retape.pages import local, site, values

ROOT = Path(__file__).parents[2]
MARKUP = "<img src=x onerror=\"document.title='ran'\"></pre><script>document.title='ran'</script>"


def step(run_id, number, tool="search", args=None, **more):
    sha = jsons.sha(more.get("output"))
    fields = {"tool": tool, "args": args, "output_sha": sha, "tokens": 0}
    return {"run_id": run_id, "step": number, "ts": "2025-03-01T09:00:00Z", **fields, **more}


def keep(folder, *runs):
    """Stores runs as if they had been made in `folder`, oldest first."""
    with contextlib.chdir(folder):
        for lines in runs:
            steps = [trace_file.decode(json.dumps(line).encode()) for line in lines]
            store.save(trace_file.assemble(steps[0].run_id, steps), "record", Path("c.jsonl"))


@pytest.fixture
def get(tmp_path):
    def get(path, status=200, **query):
        with contextlib.chdir(tmp_path):
            page = site.respond(path, query, local.Folder(), Settings())
        assert page.status == status, page.body
        return page.body.decode().partition("<main>")[2]

    return get


@pytest.fixture
def url(project):
    with project.start("ui") as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGTERM)
        assert "Traceback" not in server.stderr.read()


@pytest.fixture
def page():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        # No name resolves, so the browser can reach nothing but loopback.
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        yield page
        assert not complaints  # Anything that the policy blocks is logged there.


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


def test_a_check_of_two_runs_is_not_drawn_as_a_comparison(project):
    lines = [step(run, n, output="an answer") for run in "ab" for n in (1, 2, 3)]
    project.write("t.jsonl", "\n".join(map(json.dumps, lines)))
    project.retape("check", "t.jsonl", "--report", "check.html", status=1)
    text = (project.path / "check.html").read_text()
    assert "<b>repeat</b>" in text and "an answer" in text and "Baseline" not in text


def test_a_refresh_of_two_cassettes_is_not_drawn_as_a_comparison(project):
    sample = ROOT / "cassettes/samples/triage.jsonl"
    project.write("cassettes/a.jsonl", sample.read_text())
    project.write("cassettes/b.jsonl", sample.read_text())
    project.retape("refresh", "a", "b", "--from", sample, "--check", "--report", "refresh.html")
    text = (project.path / "refresh.html").read_text()
    assert "cassettes/b.jsonl" in text and "Baseline" not in text


def test_the_list_is_paged_and_filtered(tmp_path, get):
    assert "No runs yet" in get("/")
    keep(
        tmp_path,
        *([step(f"r{n}", 1, f"tool{n % 2}", ts=f"2025-03-01T09:{n:02}:00Z")] for n in range(52)),
    )

    def listed(**query):
        return [int(n) for n in re.findall(r'href="/runs/r(\d+)"', get("/", **query))]

    assert listed() == list(range(51, 1, -1))
    assert listed(cursor=re.search(r"cursor=(\w+)", get("/"))[1]) == [1, 0]
    assert listed(tool="tool1", since="2025-03-01T09:02", until="2025-03-01T10:06+01:00") == [5, 3]


def test_bad_addresses_and_broken_traces_get_a_sentence(tmp_path, get):
    keep(tmp_path, [step("r", 1)])
    assert "needs two runs" in get("/diff", 400)
    assert "no run &lt;b&gt;" in get("/diff", 404, a="r", b="<b>")
    assert "no step 9" in get("/runs/r", 404, step="9")
    assert "whole number" in get("/runs/r", 400, page="x")
    assert "must be a time" in get("/", 400, since="yesterday")
    (tmp_path / store.FOLDER / "r.jsonl").write_text("{")
    assert "line 1 is not a trace step" in get("/runs/r", 400)
    assert "/runs/r" in get("/")


def test_calls_that_overlap_are_drawn_as_parallel_branches(tmp_path, get):
    def at(number, second, latency, **more):
        return step("r", number, ts=f"2025-03-01T09:00:0{second}Z", latency_ms=latency, **more)

    tools = [at(2, 1, 2000, parents=[1]), at(3, 1, 1000, parents=[1]), at(4, 3, 1000, parents=[1])]
    keep(tmp_path, [at(1, 0, 1000, kind="model"), *tools, at(5, 2, 500, within=2, parents=[2])])
    rows = re.findall(r'id="step-(\d)".*?depth-(\d)(.*?)<rect x="(\d+)', get("/runs/r"), re.S)
    assert [(int(n), int(depth), "parallel" in line, int(x)) for n, depth, line, x in rows] == [
        (1, 0, False, 0),
        (2, 1, True, 24),
        (5, 2, False, 49),
        (3, 1, True, 24),
        (4, 1, False, 74),
    ]


def test_a_foreign_trace_with_bad_times_is_shown_whole(tmp_path, get):
    times = ["", "noon", "0001-01-01T00:00:00+23:00", "0001-01-01", "9999-12-31T23:59:59Z"]
    lines = [step("..", n, "a\u202eb\x1b", ts=ts) for n, ts in enumerate(times, -1)]
    odd = [step("..", 7, latency_ms=1e300, parents=[7, 99]), step("..", 8, latency_ms=-5, within=8)]
    keep(tmp_path, [step("plain", 1, ts="")], lines + odd)
    assert 'href="/runs/?id=.."' in get("/")
    text = get("/runs/", id="..")
    assert text.count('id="step-') == 7 and r"a\u202eb\x1b" in text
    assert "<svg" not in get("/runs/plain")
    assert "not in the trace" in get("/diff")


def test_long_runs_and_large_values_give_small_pages_that_keep_the_difference(tmp_path, get):
    def run(name, word):
        lines = [step(name, n, args={"n": n}) for n in range(1, 10_001)]
        lines[8999]["args"] = {"n": 9000, "text": f"{'lorem ' * 200_000}{word}{' ipsum' * 200_000}"}
        return lines

    keep(tmp_path, run("a", "before"), run("b", "after"), [step("c", 1, "other")])
    diff = get("/diff", a="a", b="b")
    assert diff.count("<del>before</del>") == diff.count("<ins>after</ins>") == 2
    assert "8,998 equal steps not shown" in diff
    chosen = get("/runs/b", step="9000")
    assert 'id="step-9000" open' in chosen and "Page 45 of 50" in chosen
    assert max(map(len, (diff, chosen, get("/diff", a="a", b="c")))) < 1_000_000


def test_missing_and_added_steps_keep_the_rest_aligned(tmp_path, get):
    runs = {"a": ["open", "read", "close"], "b": ["open", "close", "mail"]}
    keep(tmp_path, *([step(r, n, t) for n, t in enumerate(ts, 1)] for r, ts in runs.items()))
    rows = re.findall(r'<summary class="columns">(.*?)</summary>', get("/diff"), re.S)
    assert [re.findall(r"open|read|close|mail|no such", row) for row in rows] == [
        ["open", "open"],
        ["read", "no such"],
        ["close", "close"],
        ["no such", "mail"],
    ]


def test_edits_far_apart_in_a_long_prompt_are_marked_alone():
    old = " ".join(f"Rule {n} is to be kept." for n in range(300))
    new = old.replace("Rule 3 is", "Rule 3 was").replace("290 is to be kept", "290 is to be broken")
    _, marked = values.contrasted({"prompt": old}, {"prompt": new}, 8000)
    assert [span.text for span in marked if span.role == "changed"] == ["was", "broken"]


@given(*[st.text("ab \n,", min_size=1)] * 2)
def test_marking_loses_no_text_and_leaves_only_shared_words_unmarked(old, new):
    sides = values.contrasted(old, new, 1000)
    assert ["".join(span.text for span in side) for side in sides] == [old, new]
    left, right = ("".join(s.text for s in side if s.role == "same").split() for side in sides)
    assert "".join(left) == "".join(right)
