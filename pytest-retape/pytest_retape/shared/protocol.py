"""What a marked test asks of retape. Every argument and result is JSON, so it can cross a pipe."""

import json
from collections.abc import Mapping
from typing import Any, Protocol, TypedDict

VERSION = 1
"""Raise it with any change to this file, the worker's messages or the shim's `own_process`."""


class Request(TypedDict):
    name: str
    """The test, as pytest's command line names it."""
    cassette: str
    settings_folder: str
    runs_folder: str
    mode: str
    """record, replay, update or accept."""
    writes: bool
    options: dict[str, Any]
    """The marker's keyword arguments, without `name`."""


class Failure(TypedDict):
    headline: str
    """One line that names the first difference, and quotes no value."""
    report: str
    missed: bool
    """Whether a call got no answer, which makes the agent's client raise an exception."""


class Ending(TypedDict):
    failure: Failure | None
    error: str
    """What went wrong in retape itself, if anything did."""
    result: str
    """The test's entry for the summary. Only retape reads it."""
    debug: list[str]


def error_result(request: Request, message: str) -> str:
    """The summary's entry for a test that retape could not run."""
    fields = {"name": request["name"], "cassette": request["cassette"], "message": message}
    return json.dumps({**fields, "status": "error"})


class Run(Protocol):
    """An open recording or replay. The methods are called in this order."""

    trace: Any

    def review(self, environ: Mapping[str, str]) -> Failure | None:
        """Ends the test's body, and judges the calls so far."""

    def close(self, environ: Mapping[str, str], discard: bool) -> None:
        """Stops answering calls. With `discard`, a recording is dropped."""

    def finish(self, failed: bool, skipped: bool) -> Ending:
        """Writes the cassette if the mode asks for that, and stores the trace."""
