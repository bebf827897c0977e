"""Runs, their steps, and the tools that each used."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    def run() -> sa.Column[int]:
        owner = sa.ForeignKey("retape_runs.id", ondelete="CASCADE")
        return sa.Column("run", sa.BigInteger, owner, primary_key=True)

    op.create_table(
        "retape_runs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("run_id", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("started_us", sa.BigInteger, nullable=False),
        sa.Column("steps", sa.BigInteger, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sa.Column("ending", sa.LargeBinary),
    )
    op.create_index("retape_runs_by_time", "retape_runs", ["started_us", "id"])
    op.create_table(
        "retape_steps",
        run(),
        sa.Column("step", sa.BigInteger, primary_key=True),
        sa.Column("line", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "retape_tools",
        run(),
        sa.Column("tool_sha", sa.LargeBinary, primary_key=True),
        sa.Column("started_us", sa.BigInteger, nullable=False),
    )
    op.create_index("retape_tools_by_time", "retape_tools", ["tool_sha", "started_us", "run"])
