"""Records or replays one test marked `@pytest.mark.retape`, including its fixtures."""

import os
import shlex
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytest

from retape import config
from retape.cassettes.errors import RetapeError
from retape.replayer import report
from retape.reports.text import plain
from retape.results import Report, Trace
from retape.runner import in_process, replaying
from retape.runner.recording import Recording
from retape.runner.setup import Options, Setup
from retape.testing import names

_OPTIONS = ("name", "loose", "strict", "fail_on", "clock", "random", "tools")
_CUT_SHORT = (pytest.skip.Exception, pytest.exit.Exception, KeyboardInterrupt)


@contextmanager
def _failing_the_test() -> Iterator[None]:
    """Shows a RetapeError as the test's failure, with no traceback."""
    try:
        yield
    except RetapeError as error:
        raise pytest.fail.Exception(f"retape: {plain(str(error))}", pytrace=False) from None


class MarkedTest:
    def __init__(self, item: pytest.Item, marker: pytest.Mark, mode: str) -> None:
        self._item, self._options = item, marker.kwargs
        self._fail_on = marker.kwargs.get("fail_on", "fatal")
        if set(marker.kwargs) - set(_OPTIONS) or self._fail_on not in report.RANK:
            levels = ", ".join(report.RANK)
            message = f"@pytest.mark.retape takes {', '.join(_OPTIONS)}; fail_on is one of {levels}"
            pytest.fail(message, pytrace=False)
        self._path = names.cassette(item, marker)
        self._records = mode == "record" or (mode == "new" and not self._path.exists())
        self._stack = ExitStack()
        self._called = self._skipped = self._failed = False
        self._cleanup_from = 0
        self._review_before_teardown: tuple[int, report.Report] | None = None
        """The number of calls played when the test's body ended, and the report at that point."""
        self._session: Recording | replaying.Replay

    def __enter__(self) -> "MarkedTest":
        given = self._options.get
        path = self._path if self._records or self._path.exists() else None
        with _failing_the_test():
            settings = config.load(self._item.path.parent)
            # Runs are stored in the folder where pytest started, even if a test changes folder.
            folder = self._item.config.invocation_params.dir
            options = in_process.replay_options(
                bool(given("loose")),
                given("strict"),
                given("clock"),
                given("random"),
                given("tools"),
            )
            setup = Setup(
                path, Options(record=True) if self._records else options, settings, folder
            )
            if self._records:
                self._session = self._stack.enter_context(in_process.recording(setup))
            else:
                self._session = self._stack.enter_context(in_process.replaying(setup))
        self.trace = Trace(self._session.trace)
        return self

    def before_call(self) -> None:
        if not (self._records or self._path.exists()):
            test = shlex.quote(
                f"{os.path.relpath(self._item.path)}::{names.within_module(self._item)}"
            )
            message = f"retape: {os.path.relpath(self._path)} not found. To record it, run:"
            pytest.fail(f"{message}\n  pytest {test} --retape=record", pytrace=False)

    def after_call(self, error: BaseException | None) -> None:
        """A finding fails the test here; at teardown, pytest would call it an error."""
        self._called = True
        self._skipped = isinstance(error, _CUT_SHORT)
        session = self._session
        if isinstance(session, Recording):
            session.learn(os.environ)
            self._cleanup_from = session.writer.next_order()
            return
        if self._skipped:
            return
        report = session.review(None, self._fail_on, before_cleanup=True)
        self._review_before_teardown = len(session.player.played), report
        if report.passed:
            return
        if error is None:
            pytest.fail(str(Report(report)), pytrace=False)
        error.add_note(str(Report(report)))

    def reported(self, report: pytest.TestReport) -> None:
        """Notes the outcome from pytest's report, as unittest cases and subtests raise nothing."""
        expected = hasattr(report, "wasxfail")
        self._failed |= report.failed or (report.skipped and expected)
        self._skipped = report.skipped and not expected
        if (
            report.failed
            and self._review_before_teardown
            and not self._review_before_teardown[1].passed
        ):
            text = str(Report(self._review_before_teardown[1]))
            if text.splitlines()[-1] not in report.longreprtext:
                report.sections.append(("retape", text))

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        # The recording is discarded here because an interrupted pytest session finalizes fixtures
        # but calls no teardown hook.
        if isinstance(self._session, Recording) and (self._skipped or not self._called):
            self._session.writer.discard()

    def after_teardown(self, failed: bool) -> None:
        self._failed |= failed
        session = self._session
        in_process.show(session.notices())
        with _failing_the_test():
            if isinstance(session, Recording):
                self._save(session)
            elif self._path.exists() and not self._skipped:
                self._finish_replay(session)

    def _save(self, recording: Recording) -> None:
        if self._skipped or not self._called:
            return
        saved, _ = recording.finish(int(self._failed), cleanup_from=self._cleanup_from)
        if saved != self._path:
            reason = "lost a call" if recording.writer.lost else "made no call"
            reason = "failed" if self._failed else reason
            text = f"retape: kept {self._path}, because the test {reason}; its run is in {saved}"
            warnings.warn(text, stacklevel=1)
        recording.raise_own_error()

    def _finish_replay(self, replay: replaying.Replay) -> None:
        cleans_up = replay.player.cassette.outcome.cleanup_from is not None
        changed = cleans_up or replay.setup.diagnostics.first_error
        if (
            self._review_before_teardown is None
            or self._review_before_teardown[0] != len(replay.player.played)
            or changed
        ):
            report = replay.review(None, self._fail_on)
        else:
            report = self._review_before_teardown[1]
        replay.store_trace()
        if not (self._failed or report.passed):
            pytest.fail(str(Report(report)), pytrace=False)
