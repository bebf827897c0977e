"""Runs marked tests for a pytest process that has no retape of its own.

Each message is one line of JSON. The worker first sends its greeting. It then answers each
`{"id", "method", "arguments"}` with `{"id", "value"}` or `{"id", "error"}`.
"""

import json
import os
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import attrs

from retape import __version__
from retape.cassettes import placeholders
from retape.cassettes.diagnostics import describe, is_debugging
from retape.cassettes.errors import RetapeError
from retape.proxy.shims.python import _retape_shim
from retape.reports.text import plain
from retape.runner.in_process import RemoteAgent
from retape.testing import marked_run
from retape.testing.shared import protocol


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """Returns at an empty line, or when pytest's process has ended."""

    def send(**message: object) -> None:
        replies.write(json.dumps(message, default=_fields).encode() + b"\n")
        replies.flush()

    worker = _Worker()
    send(protocol=protocol.VERSION, version=__version__, shim=_retape_shim.__file__)
    try:
        while (line := requests.readline()).endswith(b"}\n"):
            request = _request(line)
            try:
                value = getattr(worker, request["method"])(**request["arguments"])
                send(id=request["id"], value=value)
            except Exception as error:
                frames = traceback.format_tb(error.__traceback__) * is_debugging(os.environ)
                send(id=request["id"], error="\n".join([plain(describe(error)), *frames]))
    finally:
        worker.abandon()


def _request(line: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(request := json.loads(line), dict) and "id" in request:
            return request
    raise RetapeError("the pytest worker got a line that is not a request of pytest-retape.")


def _fields(value: Any) -> object:
    return attrs.asdict(value, recurse=False)


class _Worker:
    """The methods that a request may name. One run is open at a time."""

    def __init__(self) -> None:
        self._run: protocol.Run
        self._number = 0
        self._is_open = False

    def placeholder(self, name: str) -> str:
        return placeholders.supplied(name)

    def summary(self, results: list[str], colour: bool) -> list[str]:
        return marked_run.summary_lines(results, colour)

    def open(
        self, request: protocol.Request, pid: int, folder: str, environ: Mapping[str, str]
    ) -> dict[str, object]:
        """Takes on the test's folder and environment, from which a run is set up."""
        self.abandon()
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environ)
        time.tzset()
        agent = RemoteAgent(pid)
        self._run = marked_run.open_run(request, agent)
        self._number += 1
        self._is_open = True
        return {"number": self._number, "variables": agent.variables, "shims": agent.shims}

    def trace(self, number: int, name: str, arguments: list[str]) -> object:
        """An attribute of the run's `Trace`, or what that method returns."""
        if number != self._number:
            raise RetapeError("a test's retape_trace cannot be read once the next test has begun.")
        value = getattr(self._run.trace, name)
        return value(*arguments) if callable(value) else value

    def review(self, environ: Mapping[str, str]) -> protocol.Failure | None:
        return self._run.review(environ)

    def close(self, environ: Mapping[str, str], discard: bool) -> None:
        self._is_open = False
        self._run.close(environ, discard)

    def finish(self, failed: bool, skipped: bool) -> protocol.Ending:
        return self._run.finish(failed, skipped)

    def abandon(self) -> None:
        """Drops a run that pytest left open, because it was interrupted or killed."""
        if self._is_open:
            self.close({}, discard=True)
