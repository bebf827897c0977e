"""Removes old runs from a collector's database, which collectors may be using."""

import os
import time
from contextlib import closing, suppress
from itertools import batched
from typing import Any

import attrs
import sqlalchemy as sa

from retape.cassettes.errors import RetapeError
from retape.collector import connection
from retape.collector.schema import findings, runs, steps
from retape.history import retention
from retape.history.retention import Rule, Selection, StoredRun

_RUNS_PER_TRANSACTION = 100
"""A collector's writes get their turn between two transactions."""
_COLUMNS = "id", "run_id", "started_us", "written_us", "ending", "label", "baseline"
_RUNS = sa.select(*(runs.c[name] for name in _COLUMNS))


@attrs.frozen
class Pruned:
    runs: Selection
    freed_bytes: int
    """The size of the removed steps and findings."""
    file_bytes: tuple[int, int] | None = None
    """The size of a SQLite database before and after, if it was rewritten."""


def prune(where: str, rule: Rule, dry_run: bool) -> Pruned:
    engine = connection.open_existing(where)
    try:
        is_sqlite = engine.dialect.name == "sqlite"
        before = _file_size(engine) if is_sqlite else 0
        pruned = _remove_runs(engine, rule, dry_run)
        if dry_run or not is_sqlite or not _compact(engine):
            return pruned
        return attrs.evolve(pruned, file_bytes=(before, _file_size(engine)))
    except sa.exc.DBAPIError as error:
        raise RetapeError(
            f"cannot prune {connection.describe(engine.url)}: {connection.reason(error)}. "
            "Some old runs may be gone, and the others are whole. Run it again."
        ) from None
    finally:
        engine.dispose()


def _remove_runs(engine: sa.Engine, rule: Rule, dry_run: bool) -> Pruned:
    with engine.connect() as reading:
        rows = reading.execute(_RUNS.order_by(runs.c.started_us.desc(), runs.c.id.desc())).all()
    chosen = retention.select(map(_stored_run, rows), rule)
    as_chosen = {row.run_id: row for row in rows}
    # A run that has been written to since it was chosen stays, and so does its baseline.
    spared: set[bytes] = set()
    gone: set[str] = set()
    freed = 0
    for batch in batched(retention.removal_order(chosen.removed), _RUNS_PER_TRANSACTION):
        query = _RUNS.where(runs.c.run_id.in_([run.id.encode() for run in batch]))
        with (engine if dry_run else connection.writing(engine)).begin() as transaction:
            # Rows are locked in the order in which a batch of steps locks them.
            query = query if dry_run else query.order_by(runs.c.run_id).with_for_update()
            found = transaction.execute(query).all()
            for row in found:
                if row != as_chosen[row.run_id]:
                    spared |= {row.run_id, row.baseline}
            found = [row for row in found if row.run_id not in spared]
            keys = [row.id for row in found]
            freed += _content_size(transaction, keys)
            if not dry_run:
                transaction.execute(runs.delete().where(runs.c.id.in_(keys)))
        gone.update(row.run_id.decode() for row in found)
    late = [run for run in chosen.removed if run.id not in gone and run.id.encode() in spared]
    removed = [run for run in chosen.removed if run.id in gone]
    chosen.spared["unfinished"] += len(late)
    return Pruned(Selection(removed, chosen.kept + late, chosen.spared), freed)


def _content_size(transaction: sa.Connection, keys: list[int]) -> int:
    size = 0
    for content in (steps.c.line, findings.c.findings):
        total = sa.select(sa.func.sum(sa.func.length(content)))
        size += transaction.scalar(total.where(content.table.c.run.in_(keys))) or 0
    return size


def _stored_run(row: Any) -> StoredRun:
    quiet_s = time.time() - (row.written_us or 0) / 1e6
    is_arriving = row.ending is None and quiet_s < retention.QUIET_S
    return StoredRun(
        row.run_id.decode(),
        row.started_us / 1e6,
        (row.label or b"").decode(),
        row.baseline.decode() if row.baseline else None,
        "unfinished" if is_arriving else None,
    )


def _compact(engine: sa.Engine) -> bool:
    """Gives a SQLite file's unused pages back to the disk. Returns False if it has none."""
    # VACUUM cannot run in a transaction, and each of SQLAlchemy's connections begins one.
    with closing(engine.raw_connection()) as raw, closing(raw.cursor()) as cursor:
        try:
            cursor.execute("PRAGMA freelist_count")
            if cursor.fetchone() == (0,):
                return False
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except engine.dialect.loaded_dbapi.Error as error:
            raise RetapeError(
                f"the old runs are gone, but {engine.url.database} could not be made smaller: "
                f"{error}. New runs reuse its free space. Prune again to retry."
            ) from None
    return True


def _file_size(engine: sa.Engine) -> int:
    size = 0
    for suffix in ("", "-wal"):
        with suppress(OSError):
            size += os.path.getsize(f"{engine.url.database}{suffix}")
    return size
