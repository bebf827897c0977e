"""Follows one test marked `@pytest.mark.retape` through its fixtures, its body and its reports."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pytest

from .. import backend
from . import names, protocol, summary
from .protocol import Failure, Request, Run

_CUT_SHORT = (pytest.skip.Exception, pytest.exit.Exception, KeyboardInterrupt)


class MarkedTest:
    def __init__(self, item: pytest.Item, marker: pytest.Mark, mode: str) -> None:
        self._item = item
        self._path = names.cassette(item, marker)
        if mode == "new":
            mode = "replay" if self._path.exists() else "record"
        self._is_missing = mode != "record" and not self._path.exists()
        # The folder where pytest started is used throughout, even if a test changes folder.
        self._folder = item.config.invocation_params.dir
        self._request = Request(
            name=f"{os.path.relpath(item.path, self._folder)}::{names.within_module(item)}",
            cassette=str(self._path),
            settings_folder=str(item.path.parent),
            runs_folder=str(self._folder),
            mode=mode,
            writes=item.config.option.retape_writes,
            options={name: value for name, value in marker.kwargs.items() if name != "name"},
        )
        self._called = self._skipped = self._failed = self._failed_as_expected = False
        self._failure: Failure | None = None
        self._raised: BaseException | None = None
        """The exception with which this class failed the test."""
        self.run: Run

    @contextmanager
    def _failing_on_error(self) -> Iterator[None]:
        """Shows an error that retape reports as the test's failure, with no traceback."""
        try:
            yield
        except backend.Error as error:
            summary.note(self._item, protocol.error_result(self._request, str(error)))
            raise pytest.fail.Exception(f"retape: {error}", pytrace=False) from None

    def __enter__(self) -> "MarkedTest":
        with self._failing_on_error():
            self.run = backend.open_run(self._request)
        return self

    def before_call(self) -> None:
        if self._is_missing:
            path, test = os.path.relpath(self._path, self._folder), self._request["name"]
            command = f"pytest {shlex.quote(test)} --retape=record"
            pytest.fail(f"retape: {path} not found. To record it, run:\n  {command}", pytrace=False)

    def after_call(self, error: BaseException | None) -> None:
        """A finding fails the test here; at teardown, pytest would call it an error."""
        self._called = True
        self._skipped = isinstance(error, _CUT_SHORT)
        if self._skipped:
            return
        with self._failing_on_error():
            self._failure = self.run.review(os.environ)
        if error is None:
            self._fail_on_findings()

    def _fail_on_findings(self) -> None:
        if self._failure:
            self._raised = pytest.fail.Exception(self._failure["report"], pytrace=False)
            raise self._raised

    def reported(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """Notes the outcome from pytest's report, as unittest cases and subtests raise nothing."""
        expected = hasattr(report, "wasxfail")
        self._failed_as_expected |= report.skipped and expected
        self._failed |= report.failed or self._failed_as_expected
        self._skipped = report.skipped and not expected
        if report.failed and report.when == "setup" and not self._is_missing:
            with suppress(backend.Error):  # `after_teardown` meets the same error, and reports it.
                failure = self.run.review(os.environ)
                self._failure = failure if failure and failure["missed"] else None
        if report.failed and self._failure:
            summary.explain(self._item, report, self._failure, error, error is self._raised)

    def __exit__(self, *_: object) -> None:
        # A recording is discarded here because an interrupted pytest session finalizes fixtures
        # but calls no teardown hook.
        with self._failing_on_error():
            self.run.close(os.environ, discard=self._skipped or not self._called)

    def after_teardown(self, failed: bool) -> None:
        self._failed |= failed
        with self._failing_on_error():
            ending = self.run.finish(self._failed, self._skipped)
        self._failure = ending["failure"]
        if ending["result"] and not self._failed_as_expected:
            summary.note(self._item, ending["result"])
        for line in ending["debug"]:
            print(f"retape: debug: {line}", file=sys.stderr)
        if ending["error"]:
            pytest.fail(f"retape: {ending['error']}", pytrace=False)
        if not self._failed:
            self._fail_on_findings()
