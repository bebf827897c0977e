"""Runs the migrations in the transaction, and under the lock, that the caller holds."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="retape_version",
    transactional_ddl=True,
)
context.run_migrations()
