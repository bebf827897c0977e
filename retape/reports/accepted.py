"""Tells the user that a cassette holds answers which `--accept` kept for edited requests."""

from collections.abc import Iterator

from retape.cassettes.traces.steps import Run
from retape.reports.text import count

_MAX_NAMED = 10


def notes(run: Run) -> Iterator[str]:
    """One line, if `run` is the trace of a cassette with accepted answers."""
    exchanges = run.cassette.exchanges if run.cassette else ()
    steps = [n for n, index in run.exchanges.items() if exchanges and exchanges[index].accepted]
    if steps:
        named = ", ".join(map(str, steps[:_MAX_NAMED])) + ", …" * (len(steps) > _MAX_NAMED)
        yield (
            f"{count(len(steps), 'accepted answer')} (step {named}): the model gave each to an "
            "earlier text of its request. Record again to see what it says now."
        )
