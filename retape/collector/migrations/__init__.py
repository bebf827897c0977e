"""Alembic's scripts, which `connection` applies at start."""
