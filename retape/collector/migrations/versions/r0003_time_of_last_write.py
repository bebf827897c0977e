"""Notes when each run was last written to, so that pruning can spare a run that is arriving."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("retape_runs", sa.Column("written_us", sa.BigInteger))
