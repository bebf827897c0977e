import uuid

import pytest

from tests.support.collector import postgres_server


@pytest.fixture(scope="session")
def new_postgresql_database():
    """Gives a function that makes an empty database on a shared server, and returns its URL."""
    import psycopg

    def create():
        name = f"runs_{uuid.uuid4().hex}"
        with psycopg.connect(f"{url}/postgres", autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    with postgres_server() as url:
        yield create
