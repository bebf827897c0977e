"""`retape prune` as a command, and on a collector's SQLite and PostgreSQL databases."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from retape.cassettes.errors import RetapeError
from retape.cli.commands import cli
from retape.collector import connection, pruning, schema
from retape.collector.database import Database
from retape.history import retention
from tests.support.collector import Collector, step
from tests.support.stored_runs import keep

IMAGE = "iVBORw0K" * 20_000


@pytest.mark.installed
def test_replays_share_an_image_and_still_diff_after_pruning(project, plain_origin):
    plain_origin.routes["*"] = lambda _: {"image": IMAGE}
    agent = project.agent(f"import urllib.request as u; u.urlopen({plain_origin.url!r}).read()")
    project.preloaded.record(agent)
    cassette = project.cassette().read_bytes()
    for _ in range(2):
        project.preloaded.replay(agent, "--trace", "copy.jsonl")
    assert len([name for name in project.files_holding(IMAGE) if ".retape" in name]) == 1
    assert "copy.jsonl" in project.files_holding(IMAGE)
    assert "removed 1 run; freed" in project.retape("prune", "--keep", "1").stdout
    assert project.preloaded.retape("diff").stdout.startswith("comparing ")
    assert project.steps()[0]["output"] == {"image": IMAGE}
    assert project.cassette().read_bytes() == cassette


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "either --keep N or --older-than AGE"),
        (["--keep", "1", "--older-than", "1d"], "either --keep N or --older-than AGE"),
        *(
            (["--older-than", age], "not a length")
            for age in ("", "30", "-1d", "1m", "1e9d", "nan")
        ),
        (["--keep", "0", "--db", "typo/runs.db"], "there is no database at typo/runs.db"),
        (["--keep", "0", "--db", ""], "should be a SQLite file"),
        (["--keep", "0", "--db", "http://127.0.0.1:8410"], "should be a SQLite file"),
        (["--keep", "0", "--db", "notes.txt"], "file is not a database"),
        (["--keep", "0", "--db", "shop.db"], "not a collector's database"),
        (["--keep", "0", "--db", "0001.db"], "an older retape"),
        (["--keep", "0", "--db", "9999.db"], "a newer retape"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    keep(tmp_path, [step("run")])
    (tmp_path / "notes.txt").write_text("These are notes.\n" * 50)
    for name, table in (("shop", "orders"), ("0001", "retape_version"), ("9999", "retape_version")):
        with closing(sqlite3.connect(f"{name}.db")) as database:
            database.execute(f"CREATE TABLE {table} AS SELECT '{name}' AS version_num")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    with pytest.raises(RetapeError, match=message):
        cli.main(["prune", *flags], standalone_mode=False)
    assert contents() == before


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return request.getfixturevalue("new_postgresql_database")()


def test_a_running_collector_is_pruned(project, database_url, capsys, monkeypatch):
    def prune(*flags):
        cli.main(["prune", "--db", database_url, *flags], standalone_mode=False)
        return capsys.readouterr().out

    with Collector(project, "--db", database_url) as collector:
        names = ["abandoned", "arriving", "baseline", "old\x1b[2J", "replay"]
        for day, name in enumerate(names, 1):
            collector.post(step(name, ts=f"2025-03-0{day}T09:00:00Z", args="." * 500_000))
        engine = connection.open_existing(database_url)
        for name in names[2:]:
            Database(engine).change(name, {"exit_code": 0})
        collector.http.patch("/v1/runs/replay", json={"baseline": "baseline"})
        with engine.begin() as transaction:
            abandoned = schema.runs.update().where(schema.runs.c.run_id == b"abandoned")
            transaction.execute(abandoned, {"written_us": None})

        assert "removed 0 runs; freed 0 bytes" in prune("--older-than", "9999w")
        assert "would remove 2 runs; would free 1.0 MB" in prune("--keep", "1", "--dry-run")
        assert collector.ids() == names[::-1]
        said = prune("--keep", "1")
        assert collector.ids() == ["replay", "baseline", "arriving"]
        assert "removed 2 runs; freed 1.0 MB" in said
        assert "1 that may still be being written and 1 that a kept replay" in said
        assert "\x1b" not in said
        with engine.connect() as reading:
            assert reading.scalar(sa.select(sa.func.count()).select_from(schema.steps)) == 3
        engine.dispose()
        if engine.dialect.name == "sqlite":
            assert "to 1.6 MB" in said
            assert sum(file.stat().st_size for file in project.path.glob("runs.db*")) < 1_700_000

        def order_while_a_step_arrives(runs):
            assert collector.post(step("replay", 2)).status_code == 200
            return runs

        monkeypatch.setattr(retention, "removal_order", order_while_a_step_arrives)
        pruning.prune(database_url, retention.Rule(), dry_run=False)
        assert sorted(collector.ids()) == ["arriving", "baseline", "replay"]
