"""Runs the migrations in the transaction, and under the lock, that the caller holds."""

from alembic import context

from retape.collector.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
