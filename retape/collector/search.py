"""The text that a search for runs reads, and the condition that reads it.

The text is case-folded here and compared as bytes, so that SQLite and PostgreSQL give the same
answer in any language, and no character of a search has a special meaning.
"""

from collections.abc import Iterable

import sqlalchemy as sa

from retape.collector.schema import runs

_SEPARATOR = b"\xff"
"""UTF-8 never holds this byte, so a match cannot span two names."""
_NAME_CHARS = 1024
_TEXT_BYTES = 65536


def text(names: Iterable[str], stored: bytes | None = None) -> bytes:
    """The `stored` search text, with those of `names` that it lacks."""
    parts = stored.split(_SEPARATOR) if stored else []
    parts += (_folded(name[:_NAME_CHARS]) for name in names)
    return _SEPARATOR.join(dict.fromkeys(parts))[:_TEXT_BYTES]


def condition(wanted: str, dialect: str) -> sa.ColumnElement[bool]:
    """Whether `wanted` is part of a run's id, its label or one of its tools."""
    position = sa.func.instr if dialect == "sqlite" else sa.func.pg_catalog.position
    columns = runs.c.search_names, runs.c.search_tools
    part = sa.literal(_folded(wanted), sa.LargeBinary)
    return sa.or_(*(position(column, part) > 0 for column in columns))


def _folded(name: str) -> bytes:
    return name.casefold().encode(errors="surrogatepass")
