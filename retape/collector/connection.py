"""Opens the database, and brings its schema up to date."""

import os
import sqlite3
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError

from retape.cassettes.errors import RetapeError, file_errors
from retape.collector.schema import VERSION_TABLE

_LOCK_TIMEOUT_S = 30
_MIGRATION_LOCK = int.from_bytes(b"retape")
_URL_HINT = "Give a file's path, sqlite:///PATH or postgresql://USER@HOST/NAME."


def open_engine(where: str) -> sa.Engine:
    """Opens a database URL or a SQLite file's path. Several processes may call this at once."""
    url = _url(where)
    try:
        engine = _sqlite(url, set_up=True) if url.drivername == "sqlite" else _postgres(url)
        with writing(engine).begin() as connection:
            _migrate(connection)
    except sa.exc.DBAPIError as error:
        raise _unusable(url, error) from None
    except CommandError:
        raise _too_new(url) from None
    return engine


def open_existing(where: str) -> sa.Engine:
    """Opens a database that a collector of this release has set up. Creates and migrates nothing,
    since the name may be mistyped, or an older collector may be running."""
    url = _url(where)
    if url.drivername == "sqlite" and not os.path.isfile(str(url.database)):
        raise RetapeError(f"there is no database at {describe(url)}. {_URL_HINT}")
    engine = _sqlite(url, set_up=False) if url.drivername == "sqlite" else _postgres(url)
    try:
        with engine.connect() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            revision = context.get_current_revision()
    except sa.exc.DBAPIError as error:
        raise _unusable(url, error) from None
    finally:
        engine.dispose()
    known = [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]
    if revision is None:
        raise RetapeError(f"{describe(url)} is not a collector's database. Check --db.")
    if revision not in known:
        raise _too_new(url)
    if revision != known[0]:
        raise RetapeError(
            f"{describe(url)} was set up by an older retape. "
            "Start this release's `retape collector` on it once, which upgrades it."
        )
    return engine


def reason(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).strip().partition("\n")[0]


def _unusable(url: sa.URL, error: sa.exc.DBAPIError) -> RetapeError:
    return RetapeError(f"cannot use {describe(url)}: {reason(error)}. Check --db.")


def _too_new(url: sa.URL) -> RetapeError:
    return RetapeError(f"{describe(url)} was set up by a newer retape. Upgrade this one.")


def writing(engine: sa.Engine) -> sa.Engine:
    """`engine`, for transactions that write."""
    return engine.execution_options(writes=True)


def describe(url: sa.URL) -> str:
    """The database's name for messages, without the password or the query, which may hold one."""
    if url.drivername == "sqlite":
        return str(url.database)
    return url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)


def _url(where: str) -> sa.URL:
    try:
        url = sa.make_url(where) if "://" in where else sa.URL.create("sqlite", database=where)
    except (sa.exc.ArgumentError, ValueError):
        raise RetapeError(f"--db is not a database URL. {_URL_HINT}") from None
    kind = url.get_backend_name()
    if kind in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if kind != "sqlite" or (url.database or ":memory:") == ":memory:":
        raise RetapeError(f"--db should be a SQLite file or a PostgreSQL database. {_URL_HINT}")
    return sa.URL.create("sqlite", database=url.database)


def _sqlite(url: sa.URL, set_up: bool) -> sa.Engine:
    with file_errors("write", url.database):
        Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(url, connect_args={"timeout": _LOCK_TIMEOUT_S}, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        # `begin` below starts each transaction. The driver would start one too late, and never for
        # DDL.
        connection.isolation_level = None
        if set_up:
            _use_wal(connection)
        for pragma in ("synchronous = FULL", "fullfsync = ON", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A transaction that takes the write lock only after a read fails instead of waiting.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _use_wal(connection: sqlite3.Connection) -> None:
    """Turns on write-ahead logging. Retries, as SQLite's timeout does not cover this lock."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _postgres(url: sa.URL) -> sa.Engine:
    try:
        return sa.create_engine(
            url.set(query={"connect_timeout": "10", **url.query}),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise RetapeError(
            "PostgreSQL needs its driver. In retape's clone, run: pipx install -f '.[postgres]'"
        ) from None


def _migrate(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    command.upgrade(_config(connection), "head")


def _config(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "retape.collector:migrations")
    return config
