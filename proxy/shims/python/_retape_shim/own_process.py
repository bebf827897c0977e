"""Begins and ends a run in a process that was there before it, such as pytest's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from . import clock, randomness, serve_tools
from .http_clients import disconnect
from .settings import pinned, setting


@contextmanager
def variables_set(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Sets the run's variables for the block. None removes one."""
    saved = {name: os.environ.get(name) for name in variables}
    try:
        pinned.update(variables)
        _apply(variables)
        yield
    finally:
        pinned.clear()
        _apply(saved)


def activate(after: ExitStack) -> None:
    """Does what the variables ask. Close `after` once they are restored, since TZ is one."""
    clock.activate()
    after.callback(clock.deactivate)
    randomness.activate()
    after.callback(randomness.deactivate)
    if setting("RETAPE_SHIM_FUNCTIONS"):
        from . import functions

        functions.activate()
        after.callback(functions.deactivate)
    after.callback(serve_tools())  # Undone first, since these hooks may lie over those above.


def report() -> None:
    """Logs what a run in another process must know before it judges the calls so far."""
    if setting("RETAPE_SHIM_FUNCTIONS"):
        from . import functions

        functions.report()


def _apply(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    disconnect()  # A pooled connection would keep going where the previous variables sent it.
