"""The tables as the latest migration leaves them.

Text from a trace is kept as UTF-8 bytes, since PostgreSQL's text cannot hold NUL.
"""

import sqlalchemy as sa

VERSION_TABLE = "retape_version"
metadata = sa.MetaData()


def _run_column() -> sa.Column[int]:
    owner = sa.ForeignKey("retape_runs.id", ondelete="CASCADE")
    return sa.Column("run", sa.BigInteger, owner, primary_key=True)


# Each batch updates the totals, so listing runs does not read their steps.
runs = sa.Table(
    "retape_runs",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("run_id", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("started_us", sa.BigInteger, nullable=False),
    sa.Column("steps", sa.BigInteger, nullable=False),
    sa.Column("tokens", sa.BigInteger, nullable=False),
    sa.Column("ending", sa.LargeBinary),
    sa.Column("verdict", sa.String(4)),
    sa.Column("label", sa.LargeBinary),
    sa.Column("cause", sa.LargeBinary),
    sa.Column("baseline", sa.LargeBinary),
    sa.Column("scenario", sa.LargeBinary),
    # The run's id and label, and its tools, in the form that retape.collector.search gives them.
    sa.Column("search_names", sa.LargeBinary),
    sa.Column("search_tools", sa.LargeBinary),
    # When the run was last sent or changed. Null for a run that an earlier release stored.
    sa.Column("written_us", sa.BigInteger),
    sa.Index("retape_runs_by_time", "started_us", "id"),
    sa.Index("retape_runs_by_verdict", "verdict", "started_us", "id"),
    sa.Index("retape_runs_by_scenario", "scenario", "started_us", "id", "verdict"),
)

# A run's findings are one JSON array. They have their own table, so that a search reads short rows.
findings = sa.Table(
    "retape_findings",
    metadata,
    _run_column(),
    sa.Column("findings", sa.LargeBinary, nullable=False),
)

steps = sa.Table(
    "retape_steps",
    metadata,
    _run_column(),
    sa.Column("step", sa.BigInteger, primary_key=True),
    sa.Column("line", sa.LargeBinary, nullable=False),
)

# The run's start time is copied here, so that one index can list a tool's runs in time order.
tools = sa.Table(
    "retape_tools",
    metadata,
    _run_column(),
    sa.Column("tool_sha", sa.LargeBinary, primary_key=True),
    sa.Column("started_us", sa.BigInteger, nullable=False),
    sa.Index("retape_tools_by_time", "tool_sha", "started_us", "run"),
)
