"""Runs marked tests with the engine in pytest's own process. The engine loads on first use."""

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.testing.shared.protocol import Request, Run

Error = RetapeError


def placeholder(name: str) -> str:
    return startup.placeholders.supplied(name)


def install_shim() -> None:
    startup.shim.install()


def open_run(request: Request) -> Run:
    return startup.marked_run.open_run(request)


def summary(results: list[str], colour: bool) -> list[str]:
    return startup.marked_run.summary_lines(results, colour)


def stop() -> None:
    """This backend has no process to end."""
