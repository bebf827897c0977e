"""The API, on SQLite and on PostgreSQL alike."""

import gzip
import itertools
import json
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
import sqlalchemy as sa
from alembic import command as alembic
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from retape.cassettes.errors import RetapeError
from retape.collector import connection, schema
from retape.collector.contract import BODY_BYTES, FINDINGS_BYTES
from retape.collector.database import Database
from retape.collector.library import DatabaseLibrary
from retape.pages.library import RunFilter
from tests.support.collector import Collector, jsonl, step
from tests.support.project import Project

KEY, OTHER_KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c", "sk-test-0a1b2c3d4e5f6a7b8c9d"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request, tmp_path_factory):
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('db')}/runs.db"
    return request.getfixturevalue("new_postgresql_database")


@pytest.fixture(scope="module")
def pair(new_database, tmp_path_factory, home, certificate):
    """Two collectors that were started at once on one empty database."""
    project = Project(tmp_path_factory.mktemp("collector"), home, certificate).preloaded
    url = new_database()
    first, second = Collector(project, "--db", url), Collector(project, "--db", url)
    with first, second:
        first.database_url = url
        yield first, second


@pytest.fixture
def collector(pair):
    for run_id in pair[0].ids(limit=1000):
        assert pair[0].http.delete(path(run_id)).status_code == 204
    return pair[0]


@pytest.fixture
def library(collector):
    engine = connection.open_engine(collector.database_url)
    yield DatabaseLibrary(Database(engine))
    engine.dispose()


def path(run_id):
    return f"/v1/runs/{quote(run_id, safe='')}"


def test_migrations_applied_by_many_at_once_give_the_schema_and_a_newer_one_is_refused(
    new_database, project
):
    url = new_database()
    script = """
        import multiprocessing, sys
        import psycopg
        from retape.collector.connection import open_engine

        def migrate():
            start.wait()
            open_engine(sys.argv[1])

        forks = multiprocessing.get_context("fork")
        start, racers = forks.Barrier(3), [forks.Process(target=migrate) for _ in range(3)]
        for racer in racers:
            racer.start()
        for racer in racers:
            racer.join()
            assert racer.exitcode == 0
    """
    project.run(*project.agent(script), url)

    engine = connection.open_engine(url)
    with engine.begin() as link:
        context = MigrationContext.configure(link, opts={"version_table": "retape_version"})
        assert compare_metadata(context, schema.metadata) == []
        link.exec_driver_sql("UPDATE retape_version SET version_num = '9999'")
    engine.dispose()
    with pytest.raises(RetapeError, match="newer retape"):
        connection.open_engine(url)


def test_a_released_database_is_upgraded_and_its_runs_can_be_searched(new_database, tmp_path):
    url = sa.make_url(new_database())
    released = Path(__file__).parents[1] / "formats/v1/collector.sqlite"
    source = sa.create_engine(f"sqlite:///{shutil.copy(released, tmp_path)}")
    tables = sa.MetaData()
    tables.reflect(source, only=["retape_runs", "retape_steps", "retape_tools"])
    with source.begin() as old:
        ending = b'{"exit_code":3,"replayed":true,"label":"Refund"}'
        stepless = {"run_id": b"crashed", "started_us": 0, "steps": 0, "tokens": 0}
        old.execute(tables.tables["retape_runs"].insert(), stepless | {"ending": ending})
        rows = {t: old.execute(t.select()).mappings().all() for t in tables.sorted_tables}
    source.dispose()
    if url.drivername == "sqlite":
        shutil.copy(source.url.database, url.database)
    else:
        target = sa.create_engine(url.set(drivername="postgresql+psycopg"))
        with target.begin() as link:
            config = Config(attributes={"connection": link})
            config.set_main_option("script_location", "retape.collector:migrations")
            alembic.upgrade(config, "0001")
            for table, values in rows.items():
                link.execute(table.insert(), values)
        target.dispose()

    engine = connection.open_engine(str(url))
    library = DatabaseLibrary(Database(engine))
    (run, crashed), _ = library.runs(RunFilter(verdict="none"), None, 10)
    assert (run.steps, run.verdict, run.baseline) == (15, None, None)
    assert (crashed.label, crashed.exit_code) == ("Refund", 3)
    assert len(library.run(run.run_id).steps) == 15
    for q, found in (("T_ORD", run), (run.run_id[3:], run), ("refun", crashed)):
        assert library.runs(RunFilter(q=q), None, 10)[0][-1] == found
    assert (library.scenarios(5), library.findings("crashed")) == ({}, [])
    with engine.connect() as link:
        context = MigrationContext.configure(link, opts={"version_table": "retape_version"})
        assert compare_metadata(context, schema.metadata) == []
    engine.dispose()


def test_patch_changes_only_what_it_is_given_and_put_leaves_the_verdict(collector, library):
    def stored():
        return collector.http.get(path("r")).json()

    assert collector.http.patch(path("r"), json={"verdict": "pass"}).status_code == 404
    assert collector.ids() == []
    collector.post(step("r"))
    expected = stored()
    judged = {"verdict": "fail", "cause": "nul\0", "baseline": "a/b", "scenario": "refund"}
    for fields in ({}, {"label": "x"}, judged, {"exit_code": 3}, {"replayed": True}):
        assert collector.http.patch(path("r"), json=fields).status_code == 204
        expected |= fields | ({"ended": True} if "exit_code" in fields else {})
        assert stored() == expected
    collector.http.patch(path("r"), json={"findings": [{"pattern": "loop"}]})

    collector.http.put(path("r"), json={"exit_code": 0})
    assert stored() == expected | {"exit_code": 0, "replayed": False, "label": ""}
    assert judged.items() <= collector.http.get("/v1/runs").json()["runs"][0].items()
    assert library.findings("r") == [{"pattern": "loop"}]

    collector.http.patch(path("r"), json={"verdict": None, "baseline": None, "findings": []})
    assert (stored()["verdict"], stored()["baseline"], library.findings("r")) == (None, None, [])


def test_patch_redacts_and_bounds_its_fields_and_refuses_bad_ones(collector, library):
    collector.post(step("r"))
    findings = [{"message": f"sent {KEY}"}, {"message": "x" * FINDINGS_BYTES}]
    long = f"{KEY} " + "".join(map(chr, range(0x4E00, 0x5E00)))
    fields = {"label": KEY, "cause": long, "scenario": long, "findings": findings}
    assert collector.http.patch(path("r"), json=fields).status_code == 204
    run, [finding] = library.summary("r"), library.findings("r")
    assert KEY not in f"{run} {finding}" and finding["message"].startswith("sent ")
    assert (len(run.cause), len(run.scenario)) == (1000, 255)

    deep = [{"a": json.loads("[" * 200 + "]" * 200)}]
    for bad in ({"verdict": "ok"}, {"steps": 1}, {"baseline": ""}, {"findings": deep}):
        answer = collector.http.patch(path("r"), json={"label": "new", **bad})
        assert answer.status_code == 422 and next(iter(bad)) in answer.json()["error"]
    for broken in ("", "{", '{"findings": [{"a":' + "[" * 100_000):
        assert collector.http.patch(path("r"), content=broken).status_code == 400
    assert library.summary("r") == run

    collector.http.delete(path("r"))
    collector.post(step("r"))
    assert library.findings("r") == []


def test_runs_are_found_by_plain_text_verdict_and_scenario(collector, library):
    collector.post(step("a_1"), step("ab1", tool="Größe"), step("c"), step("d"))
    collector.post(step("ab1", 2, tool="later"))
    for run_id, verdict in (("a_1", "fail"), ("ab1", "pass"), ("c", "fail"), ("d", None)):
        collector.http.patch(path(run_id), json={"verdict": verdict, "scenario": "refund"})
    for label in ("earlier", "100% Done"):
        collector.http.patch(path("c"), json={"label": label})

    searches = {"A_": ["a_1"], "%": ["c"], "dONE": ["c"], "GRÖSS": ["ab1"], "late": ["ab1"]}
    for q, found in (searches | {"earlier": [], "c100": [], "\0": [], "\\": []}).items():
        assert collector.ids(q=q) == found, q
    assert collector.ids(verdict="fail") == ["c", "a_1"]
    assert collector.ids(verdict="none", scenario="refund") == ["d"]
    assert collector.ids(verdict="fail", q="1", tool="search") == ["c", "a_1"]
    assert collector.ids(scenario="ref") == []
    assert collector.http.get("/v1/runs?verdict=ok").status_code == 422

    collector.http.patch(path("a_1"), json={"scenario": "other"})
    latest = {name: [run.run_id for run in runs] for name, runs in library.scenarios(1).items()}
    assert latest == {"other": ["a_1"], "refund": ["c"]}
    assert [run.verdict for run in library.scenarios(5)["refund"]] == ["fail", "pass"]
    assert library.summary("unknown") is None


def test_every_field_and_parameter_in_the_reference_has_a_description(collector):
    def described(node):
        if isinstance(node, dict):
            yield from node.get("properties", {}).items()
            yield from ((parameter["name"], parameter) for parameter in node.get("parameters", ()))
            for child in node.values():
                yield from described(child)

    fields = list(described(collector.http.get("/openapi.json").json()))
    assert {"output_sha", "findings", "q"} <= {name for name, _ in fields}
    assert [name for name, field in fields if not field.get("description")] == []
    assert "PATCH /v1/runs/{run_id}" in collector.http.get("/docs").text


def test_lines_or_one_object_are_stored_and_come_back_in_order(collector):
    full = step("r", 3, kind="model", output={"n": 2**70}, parents=[1], usage={"input": 7})
    windows = "\ufeff" + jsonl(step("r", 2)).replace("\n", "\r\n\r\n") + jsonl(step("r", 1))
    for body, stored in ((windows, 2), (json.dumps(full, indent=2), 1)):
        answer = collector.http.post("/v1/traces", content=body)
        assert answer.json() == {"stored": stored, "duplicates": 0}

    run = collector.http.get(path("r")).json()
    assert (run["steps"], run["tokens"], run["started"]) == (3, 30, "2025-03-01T09:00:00.000Z")
    assert [line["step"] for line in run["trace"]] == [1, 2, 3]
    assert full.items() <= run["trace"][2].items()


def test_a_step_sent_again_is_harmless_whatever_its_key_order_or_time_zone(collector):
    collector.post(step("r", args={"a": 1, "b": 2}))
    again = step("r", args={"b": 2.0, "a": 1}, ts="2025-03-01T11:00:00+02:00")
    assert collector.post(again, again, step("r", 2)).json() == {"stored": 1, "duplicates": 2}
    assert collector.http.get(path("r")).json()["tokens"] == 20


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (jsonl(step("old", args={"q": True})), 409),
        (jsonl(step("new", tool="other")), 409),
        ("{not json", 400),
        (jsonl(step("r", tool="\ud800")), 400),
        ("[" * 100_000, 400),
        ('{"run_id": "r"}', 422),
        ("[1]", 422),
        (jsonl(step("r", 2**63)), 422),
        (jsonl(step("r", tokens=10**30)), 422),
        (jsonl(step("r", usage={"a": json.loads("[" * 200 + "]" * 200)})), 422),
        (jsonl(step("")), 422),
        (jsonl(step("r" * 1025)), 422),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_line_is_named_and_none_of_its_batch_is_stored(collector, line, status):
    collector.post(step("old"))
    answer = collector.http.post("/v1/traces", content=f"{jsonl(step('new'))}\n{line}")
    assert (answer.status_code, answer.json()["line"]) == (status, 3)
    assert collector.ids() == ["old"]


def test_the_limit_holds_for_plain_chunked_and_compressed_bodies(collector):
    def send(content, encoding="identity"):
        headers = {"Content-Encoding": encoding}
        return collector.http.post("/v1/traces", content=content, headers=headers).status_code

    full = jsonl(step("r")).encode().ljust(BODY_BYTES)
    assert send(full + b" ") == send(iter([full, b" "])) == 413
    assert send(gzip.compress(full + b" ", 1), "gzip") == 413
    assert send(gzip.compress(full, 1)[:-9], "gzip") == send(b"\n") == 400
    assert send(b"{}", "br") == 415
    assert collector.ids() == []
    assert send(gzip.compress(full, 1), "gzip") == send(iter([full[:9], full[9:]])) == 200


def test_secrets_are_redacted_alike_in_any_batch_and_key_order(collector):
    args = {
        "echo": "it is hunter2-9f8e7d6c",
        "password": "hunter2-9f8e7d6c",
        "a": KEY,
        "b": OTHER_KEY,
    }
    secret = step("r", 2, args=args, tool=f"GET /x?api_key={KEY}", output={"password": 123456})
    collector.post(step("r", 1, args={"key": OTHER_KEY}), secret)
    stored = collector.http.get(path("r"))

    assert not [text for text in (KEY, OTHER_KEY, "hunter2", "123456") if text in stored.text]
    assert collector.post(secret | {"args": dict(reversed(args.items()))}).json()["duplicates"] == 1
    assert collector.post(*stored.json()["trace"]).json()["duplicates"] == 2


@pytest.mark.parametrize("run_id", ["team/a/b", "nul\0", "line\nend\n", "é ?#%2F", "/lead"])
def test_any_text_can_name_a_run_or_a_tool(collector, run_id):
    tool = run_id + uuid.uuid4().hex * 300
    collector.post(step(run_id, 2**63 - 1, tool=tool, tokens=2**63 - 1), step(run_id))
    assert collector.ids(tool=tool) == [run_id]
    assert collector.http.get(path(run_id)).json()["trace"][1]["tool"] == tool
    assert collector.http.get(path(run_id).removeprefix("/v1")).status_code == 200


def test_runs_are_paged_newest_first_and_filtered_by_tool_and_time(collector):
    collector.post(*(step(f"tie{n}", tool="rare" if n % 2 else "search") for n in range(5)))
    collector.post(
        step("east", ts="2025-03-01T10:30:00+02:00"), step("late", 2, tool="rare", ts=1.8e9)
    )
    assert collector.ids(tool="rare")[0] == "late"
    collector.post(step("late", 1, ts="2025-03-01T00:00:00Z"), step("undated", ts="whenever"))

    def walk(**query):
        found = []
        while True:
            page = collector.http.get("/v1/runs", params={"limit": 2, **query}).json()
            found += [run["run_id"] for run in page["runs"]]
            if not page["next"]:
                return found
            query["cursor"] = page["next"]
            collector.post(step(uuid.uuid4().hex, tool="new", ts="2999-01-01T00:00:00Z"))

    ties = [f"tie{n}" for n in reversed(range(5))]
    assert walk() == ["undated", *ties, "east", "late"]
    assert walk(tool="rare") == ["tie3", "tie1", "late"]
    assert walk(since="2025-03-01T09:30:00+01:00", until="2025-03-01T09:00:00") == ["east"]
    for bad in ({"cursor": "9" * 30 + "_1"}, {"limit": 0}, {"since": "soon"}):
        answer = collector.http.get("/v1/runs", params=bad)
        assert answer.status_code == 422 and next(iter(bad)) in answer.json()["error"]


def test_a_deleted_run_leaves_nothing_behind(collector):
    collector.post(step("r"))
    assert [collector.http.delete(path("r")).status_code for _ in range(2)] == [204, 404]
    assert collector.http.get(path("r")).status_code == 404
    assert collector.post(step("r", tool="other")).json()["stored"] == 1
    assert collector.ids(tool="search") == []


def test_the_diff_is_the_commands_report_and_compares_exit_statuses(collector, project):
    assert collector.http.get("/v1/diff").status_code == 404
    steps = [step("a"), step("a", 2), step("b", output_sha="ff00", ts="2025-03-02T00:00:00Z")]
    collector.post(*steps)
    project.write("both.jsonl", jsonl(*steps))
    local = json.loads(project.retape("diff", "both.jsonl", "--json", status=None).stdout)
    assert local["findings"]
    assert collector.http.get("/v1/diff").json() == local

    for run_id, status in (("a", 0), ("crashed", 3)):
        assert collector.http.put(path(run_id), json={"exit_code": status}).status_code == 204
    report = collector.http.get("/v1/diff?a=a&b=crashed").json()
    assert (report["verdict"], report["findings"][0]["pattern"]) == ("fail", "outcome")
    assert collector.http.put(path("a"), json={"exit_code": 2**70}).status_code == 422
    assert collector.http.get("/v1/diff?a=a").status_code == 422
    assert collector.http.get("/v1/diff?a=a&b=c").status_code == 404
    assert "crashed" in collector.http.get("/").text
    assert "exited with status 3" in collector.http.get("/diff?a=a&b=crashed").text


def test_two_collectors_store_each_step_once_and_agree_on_one_winner(collector, pair):
    def send(number):
        shared = [step(f"r{run}", number // 2 * 5 + n) for run in range(4) for n in range(5)]
        receipt = pair[number % 2].post(*shared[:: -1 if number % 2 else 1]).json()
        return receipt["stored"], pair[number % 2].post(
            step("contested", tokens=number)
        ).status_code

    with ThreadPoolExecutor(8) as pool:
        stored, statuses = zip(*pool.map(send, range(40)), strict=True)

    assert (sum(stored), sorted(statuses)) == (400, [200] + [409] * 39)
    for run in range(4):
        found = pair[1].http.get(path(f"r{run}")).json()
        assert (found["steps"], found["tokens"], len(found["trace"])) == (100, 1000, 100)


def test_every_acknowledged_line_survives_kill_9_and_no_batch_is_torn(new_database, project):
    url, acknowledged, enough = new_database(), [], threading.Event()

    def load(writer):
        with suppress(httpx.TransportError):
            for batch in itertools.count():
                steps = [step(f"w{writer}", batch * 50 + n) for n in range(50)]
                victim.post(*steps).raise_for_status()
                acknowledged.extend((line["run_id"], line["step"]) for line in steps)
                if len(acknowledged) >= 1000:
                    enough.set()

    with Collector(project, "--db", url) as victim, ThreadPoolExecutor(4) as pool:
        writers = pool.map(load, range(4))
        enough.wait(60)
        victim.process.kill()
        list(writers)

    with Collector(project, "--db", url) as restarted:
        runs = [restarted.http.get(path(run_id)).json() for run_id in restarted.ids()]
    kept = {(line["run_id"], line["step"]) for run in runs for line in run["trace"]}
    assert len(acknowledged) >= 1000 and kept >= set(acknowledged)
    assert all(run["steps"] == len(run["trace"]) and run["steps"] % 50 == 0 for run in runs)
