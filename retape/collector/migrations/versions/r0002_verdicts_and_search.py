"""Each run's verdict and findings, and the text that a search reads."""

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NEW_TEXT = ("label", "cause", "baseline", "scenario", "search_names", "search_tools")
_RUNS_AT_ONCE = 500


class _Step(msgspec.Struct):
    tool: str


class _Ending(msgspec.Struct):
    label: str = ""


def upgrade() -> None:
    op.add_column("retape_runs", sa.Column("verdict", sa.String(4)))
    for name in _NEW_TEXT:
        op.add_column("retape_runs", sa.Column(name, sa.LargeBinary))
    owner = sa.ForeignKey("retape_runs.id", ondelete="CASCADE")
    op.create_table(
        "retape_findings",
        sa.Column("run", sa.BigInteger, owner, primary_key=True),
        sa.Column("findings", sa.LargeBinary, nullable=False),
    )
    _fill_labels_and_search_text(op.get_bind())
    op.create_index("retape_runs_by_verdict", "retape_runs", ["verdict", "started_us", "id"])
    op.create_index(
        "retape_runs_by_scenario", "retape_runs", ["scenario", "started_us", "id", "verdict"]
    )


def _fill_labels_and_search_text(connection: sa.Connection) -> None:
    runs = sa.table("retape_runs", *map(sa.column, ("id", "run_id", "ending", *_NEW_TEXT)))
    steps = sa.table("retape_steps", sa.column("run"), sa.column("line"))
    first_runs = sa.select(runs.c.id, runs.c.run_id, runs.c.ending)
    first_runs = first_runs.order_by(runs.c.id).limit(_RUNS_AT_ONCE)
    last = 0
    while rows := connection.execute(first_runs.where(runs.c.id > last)).all():
        last = rows[-1].id
        tools: dict[int, set[str]] = {row.id: set() for row in rows}
        lines = sa.select(steps).where(steps.c.run.between(rows[0].id, last))
        for run, line in connection.execute(lines.execution_options(yield_per=200)):
            tools[run].add(msgspec.json.decode(line, type=_Step).tool)
        values = []
        for row in rows:
            label = msgspec.json.decode(row.ending or b"{}", type=_Ending).label
            values.append(
                {
                    "key": row.id,
                    "label": label.encode(),
                    "search_names": _search_text([row.run_id.decode(), label]),
                    "search_tools": _search_text(sorted(tools[row.id])),
                }
            )
        connection.execute(runs.update().where(runs.c.id == sa.bindparam("key")), values)


def _search_text(names: list[str]) -> bytes:
    """What retape.collector.search stored when this migration was written."""
    return b"\xff".join(name[:1024].casefold().encode() for name in names)[:65536]
