import contextlib
import re

import pytest

from retape.cassettes.settings import Settings
from retape.history import store
from retape.pages import local, pairing, site
from tests.support.stored_runs import keep, step


@pytest.fixture
def get(tmp_path):
    def get(path, status=200, **query):
        with contextlib.chdir(tmp_path):
            page = site.respond(path, query, local.Folder(), Settings())
        assert page.status == status, page.body
        return page.body.decode().partition("<main>")[2]

    return get


def test_the_list_is_paged_and_filtered(tmp_path, get):
    assert "No runs yet" in get("/")
    keep(
        tmp_path,
        *([step(f"r{n}", 1, f"tool{n % 2}", ts=f"2025-03-01T09:{n:02}:00Z")] for n in range(52)),
    )

    def listed(**query):
        return [int(n) for n in re.findall(r'href="./runs/r(\d+)"', get("/", **query))]

    assert listed() == list(range(51, 1, -1))
    assert listed(cursor=re.search(r'name="cursor" value="(.+?)"', get("/"))[1]) == [1, 0]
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
    assert 'href="./runs/?id=.."' in get("/")
    text = get("/runs/", id="..")
    assert text.count('id="step-') == 7 and r"a\u202eb\x1b" in text
    assert "<svg" not in get("/runs/plain")
    assert "not in the trace" in get("/diff", a="plain", b="..")


@pytest.mark.slow
def test_long_runs_and_large_values_give_small_pages_that_keep_the_difference(tmp_path, get):
    def run(name, word):
        lines = [step(name, n, args={"n": n}) for n in range(1, 1401)]
        lines[1199]["args"] = {"n": 1200, "text": f"{'lorem ' * 90_000}{word}{' ipsum' * 90_000}"}
        return lines

    keep(tmp_path, run("a", "before"), run("b", "after"), [step("c", 1, "other")])
    diff = get("/diff", a="a", b="b")
    assert diff.count("<del>before</del>") == diff.count("<ins>after</ins>") == 2
    assert "1,198 equal steps not shown" in diff
    chosen = get("/runs/b", step="1200")
    assert 'id="step-1200" open' in chosen and "Page 6 of 7" in chosen
    unrelated = get("/diff", a="a", b="c")
    assert unrelated.count('<summary class="columns">') == pairing.MAX_ROWS
    assert max(map(len, (diff, chosen, unrelated))) < 1_000_000


def test_missing_and_added_steps_keep_the_rest_aligned(tmp_path, get):
    runs = {"a": ["open", "read", "close"], "b": ["open", "close", "mail"]}
    keep(tmp_path, *([step(r, n, t) for n, t in enumerate(ts, 1)] for r, ts in runs.items()))
    rows = re.findall(r'<summary class="columns">(.*?)</summary>', get("/diff", a="a", b="b"), re.S)
    assert [re.findall(r"open|read|close|mail|no such", row) for row in rows] == [
        ["open", "open"],
        ["read", "no such"],
        ["close", "close"],
        ["no such", "mail"],
    ]
