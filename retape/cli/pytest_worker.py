"""`retape pytest-worker`."""

import os

import click

from retape import startup
from retape.testing.worker import serve


@click.command("pytest-worker", hidden=True)
def pytest_worker() -> None:
    """Run marked tests for the pytest-retape plugin, which starts this command."""
    startup.collect_garbage_often()
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # Whatever else is printed must stay out of the replies.
        serve(requests, replies)
