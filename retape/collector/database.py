"""The stored runs. Each write is one transaction, committed before the method returns."""

import hashlib
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime, timedelta
from itertools import batched
from typing import Any

import attrs
import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.steps import Run
from retape.collector import batches, contract, search
from retape.collector.batches import Line
from retape.collector.connection import writing
from retape.collector.contract import LARGEST_INTEGER, Ending, RefusedError
from retape.collector.schema import findings, runs, steps, tools
from retape.pages.library import Verdict

_ROWS_PER_STATEMENT = 2000
"""How many rows go in one statement. SQLAlchemy copies the rows several times in memory."""
_CURSOR = re.compile(r"(-?[0-9]{1,18})_([0-9]{1,18})")
_ENTRY_COLUMNS = [column for column in runs.c if not column.name.startswith("search_")]


@attrs.frozen
class Entry:
    run_id: str
    started: datetime
    """The earliest `ts`, or else when the run first arrived."""
    steps: int
    tokens: int
    ending: Ending | None
    """None until the exit status, or whether the run is a replay, has been given."""
    label: str
    verdict: Verdict | None
    cause: str
    baseline: str | None
    scenario: str


class Database:
    """Safe to use from several threads, and while other processes use the same database."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine, self._writer = engine, writing(engine)
        is_sqlite = engine.dialect.name == "sqlite"
        self._insert: Any = sqlite.insert if is_sqlite else postgresql.insert
        # SQLite's writers poll for the lock and can starve, so this process's writers queue here.
        self._lock: AbstractContextManager[object] = (
            threading.Lock() if is_sqlite else nullcontext()
        )

    def add(self, lines: Sequence[Line]) -> int:
        """Returns how many steps were new. If any conflicts with a stored step, none is stored."""
        by_run: dict[str, list[Line]] = {}
        for line in lines:
            by_run.setdefault(line.run_id, []).append(line)
        starts = {run_id: _earliest(run_lines) for run_id, run_lines in by_run.items()}
        with self._writing() as connection:
            new_steps, new_tools, totals, new_starts = [], [], [], []
            for row in self._upsert(connection, starts):
                new_lines = _new_lines(connection, row, by_run[row.run_id.decode()])
                if not new_lines:
                    continue
                earliest = _earliest(new_lines)
                started = row.started_us if earliest is None else min(earliest, row.started_us)
                tokens = row.tokens + sum(line.tokens for line in new_lines)
                used = sorted({line.tool for line in new_lines})
                totals.append(
                    {
                        "key": row.id,
                        "started_us": started,
                        "steps": row.steps + len(new_lines),
                        "tokens": max(-LARGEST_INTEGER, min(tokens, LARGEST_INTEGER)),
                        "search_tools": search.text(used, row.search_tools),
                    }
                )
                if started != row.started_us:
                    new_starts.append({"key": row.id, "started_us": started})
                new_steps += [{"run": row.id, "step": x.step, "line": x.text} for x in new_lines]
                new_tools += [
                    {"run": row.id, "tool_sha": _sha(tool), "started_us": started} for tool in used
                ]
            for statement, rows in (
                (steps.insert(), new_steps),
                (self._insert(tools).on_conflict_do_nothing(), new_tools),
                (tools.update().where(tools.c.run == sa.bindparam("key")), new_starts),
                (runs.update().where(runs.c.id == sa.bindparam("key")), totals),
            ):
                for batch in batched(rows, _ROWS_PER_STATEMENT):
                    connection.execute(statement, batch)
        return len(new_steps)

    def change(self, run_id: str, fields: Mapping[str, Any], create: bool = False) -> bool:
        """Sets the given fields of `contract.Changes`. Returns False if there is no such run."""
        with self._writing() as connection:
            if create:
                self._upsert(connection, {run_id: None})
            locked = runs.select().where(runs.c.run_id == _bytes(run_id)).with_for_update()
            if not (row := connection.execute(locked).first()):
                return False
            values = _column_values(_entry(row), fields) | {"written_us": time.time_ns() // 1000}
            connection.execute(runs.update().where(runs.c.id == row.id), values)
            if "findings" in fields:
                connection.execute(findings.delete().where(findings.c.run == row.id))
                encoded = jsons.encode(fields["findings"])
                connection.execute(findings.insert(), {"run": row.id, "findings": encoded})
        return True

    def delete(self, run_id: str) -> bool:
        with self._writing() as connection:
            deleted = connection.execute(runs.delete().where(runs.c.run_id == _bytes(run_id)))
            return bool(deleted.rowcount)

    def page(
        self,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        cursor: str | None = None,
        limit: int = 50,
        *,
        q: str | None = None,
        verdict: str | None = None,
        scenario: str | None = None,
    ) -> tuple[list[Entry], str | None]:
        """Runs that started in [`since`, `until`), newest first, and the next page's cursor."""
        query, started, key = sa.select(*_ENTRY_COLUMNS), runs.c.started_us, runs.c.id
        if q:
            query = query.where(search.condition(q, self._engine.dialect.name))
        if verdict:
            query = query.where(runs.c.verdict == (None if verdict == "none" else verdict))
        if scenario:
            query = query.where(runs.c.scenario == _bytes(scenario))
        if tool:
            query = query.join(tools).where(tools.c.tool_sha == _sha(tool))
            started, key = tools.c.started_us, tools.c.run
        if since:
            query = query.where(started >= batches.microseconds(since))
        if until:
            query = query.where(started < batches.microseconds(until))
        if cursor:
            if not (position := _CURSOR.fullmatch(cursor)):
                raise RefusedError(422, "cursor should be the `next` of an earlier page.")
            after = (sa.literal(int(part), sa.BigInteger) for part in position.groups())
            query = query.where(sa.tuple_(started, key) < sa.tuple_(*after))
        query = query.order_by(started.desc(), key.desc()).limit(limit + 1)
        with self._engine.connect() as connection:
            rows = connection.execute(query).all()
        last = rows[limit - 1] if len(rows) > limit else None
        next_cursor = None if last is None else f"{last.started_us}_{last.id}"
        return [_entry(row) for row in rows[:limit]], next_cursor

    def latest_verdicts(self, latest: int) -> list[Entry]:
        """Each scenario's `latest` runs that have a verdict, by scenario and then newest first."""
        newest_first = runs.c.started_us.desc(), runs.c.id.desc()
        place = sa.func.row_number().over(partition_by=runs.c.scenario, order_by=newest_first)
        judged = runs.c.scenario > b"", runs.c.verdict.is_not(None)
        ranked = sa.select(runs.c.id, place.label("place")).where(*judged).subquery()
        chosen = runs.c.id.in_(sa.select(ranked.c.id).where(ranked.c.place <= latest))
        query = sa.select(*_ENTRY_COLUMNS).where(chosen).order_by(runs.c.scenario, *newest_first)
        with self._engine.connect() as connection:
            return list(map(_entry, connection.execute(query)))

    def entry(self, run_id: str) -> Entry | None:
        query = sa.select(*_ENTRY_COLUMNS).where(runs.c.run_id == _bytes(run_id))
        with self._engine.connect() as connection:
            row = connection.execute(query).first()
        return _entry(row) if row else None

    def findings(self, run_id: str) -> list[Json]:
        query = sa.select(findings.c.findings).join(runs).where(runs.c.run_id == _bytes(run_id))
        with self._engine.connect() as connection:
            return list(jsons.loads(connection.scalar(query) or b"[]", exact=True))

    def lines(self, run_id: str) -> tuple[Entry, list[bytes]] | None:
        # A single statement reads the totals and the steps from the same snapshot.
        query = sa.select(*_ENTRY_COLUMNS, steps.c.line).outerjoin(steps).order_by(steps.c.step)
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(runs.c.run_id == _bytes(run_id))).all()
        return (_entry(rows[0]), [row.line for row in rows if row.line]) if rows else None

    def run(self, run_id: str) -> Run | None:
        if found := self.lines(run_id):
            return contract.assemble(run_id, map(trace_file.decode, found[1]), found[0].ending)
        return None

    @contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        with self._lock, self._writer.begin() as connection:
            yield connection

    def _upsert(self, connection: sa.Connection, starts: Mapping[str, int | None]) -> Sequence[Any]:
        """Creates or locks the runs' rows, in sorted order so that batches cannot deadlock."""
        now = time.time_ns() // 1000
        rows = [
            {
                "run_id": _bytes(name),
                "started_us": now if at is None else at,
                "steps": 0,
                "tokens": 0,
                "search_names": search.text([name]),
                "written_us": now,
            }
            for name, at in sorted(starts.items())
        ]
        upsert = self._insert(runs).on_conflict_do_update(
            index_elements=[runs.c.run_id], set_={"written_us": now}
        )
        return connection.execute(upsert.returning(runs), rows).all()


def _new_lines(connection: sa.Connection, run: Any, lines: list[Line]) -> list[Line]:
    """The lines that are not stored yet. Raises RefusedError for a line that conflicts."""
    known: dict[int, bytes] = {}
    if run.steps:
        numbers = [line.step for line in lines]
        within = steps.c.step.between(min(numbers), max(numbers))
        query = sa.select(steps.c.step, steps.c.line).where(steps.c.run == run.id, within)
        known = {row.step: row.line for row in connection.execute(query)}
    new_lines = []
    for line in lines:
        if line.step not in known:
            known[line.step] = line.text
            new_lines.append(line)
        elif not batches.same_step(known[line.step], line.text):
            raise RefusedError(
                409,
                f"run {line.run_id} already has another step {line.step}. "
                "Use a new run_id, or delete the run.",
                line.number,
            )
    return new_lines


def _earliest(lines: list[Line]) -> int | None:
    return min((line.started_us for line in lines if line.started_us is not None), default=None)


def _entry(row: Any) -> Entry:
    started = batches.EPOCH + timedelta(microseconds=row.started_us)
    ending = msgspec.json.decode(row.ending, type=Ending) if row.ending else None
    return Entry(
        row.run_id.decode(),
        started,
        row.steps,
        row.tokens,
        ending,
        label=(row.label or b"").decode(),
        verdict=row.verdict,
        cause=(row.cause or b"").decode(),
        baseline=row.baseline.decode() if row.baseline else None,
        scenario=(row.scenario or b"").decode(),
    )


def _column_values(old: Entry, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of a run's row that `fields` change, with their new values."""
    values: dict[str, Any] = {
        name: None if fields[name] is None else _bytes(fields[name])
        for name in fields.keys() & {"label", "cause", "baseline", "scenario"}
    }
    if "verdict" in fields:
        values["verdict"] = fields["verdict"]
    if "label" in fields:
        values["search_names"] = search.text([old.run_id, fields["label"]])
    if given := {name: fields[name] for name in fields.keys() & {"exit_code", "replayed"}}:
        ending = msgspec.structs.replace(old.ending or Ending(), label="", **given)
        values["ending"] = msgspec.json.encode(ending)
    return values


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _sha(tool: str) -> bytes:
    """The index key for a tool. The name itself may be longer than an index allows."""
    return hashlib.sha256(_bytes(tool)).digest()[:16]
