"""The functions of the Python API."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from retape import config
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces import rereading
from retape.cassettes.traces.steps import Run
from retape.history import lookup
from retape.replayer import report
from retape.replayer.findings import checks
from retape.reports.comparison import compare
from retape.reports.scrubbing import scrub
from retape.results import ReplayError, Report, Session, Trace
from retape.runner import in_process
from retape.runner.setup import Options, Setup

type Name = str | os.PathLike[str]
type FailOn = Literal["expected", "suspicious", "fatal", "never"]


@contextmanager
def record(name: Name, *, force: bool = False) -> Iterator[Session]:
    """Records the calls that this process, and those it starts, make during the block.

    A block that raises or makes no call replaces a good cassette only with `force`.
    """
    path = outline.locate(os.fspath(name)).absolute()
    setup = Setup(path, Options(record=True))
    recording, status = None, 1
    try:
        with in_process.recording(setup) as recording:
            try:
                yield Session(Trace(recording.trace))
            except SystemExit as end:
                status = int(bool(end.code))
                raise
            status = 0
    finally:
        if recording:
            saved, _ = recording.finish(status, force)
            if saved != path:
                setup.diagnostics.warn(f"kept {path}; this run is in {saved}")
            in_process.show(recording.notices(), stacklevel=3)
            if not status:
                recording.raise_own_error()


@contextmanager
def replay(
    name: Name,
    *,
    loose: bool = False,
    strict: bool = False,
    fail_on: FailOn = "fatal",
    clock: Literal["recorded", "now"] | None = None,
    random: Literal["recorded", "fresh"] | None = None,
    tools: Literal["run", "recorded", "unchecked"] | None = None,
) -> Iterator[Session]:
    """Answers the block's calls from a cassette, offline.

    Raises ReplayError at its end for a finding at or above `fail_on`, even when the block
    swallowed the miss or exited with status 0. Any other exception from the block passes through,
    with the report as a note. `[replay]` in the settings gives the defaults of `clock`,
    `random` and `tools`, and can turn `strict` on.
    """
    _check_level(fail_on)
    path = outline.existing(os.fspath(name))
    options = in_process.replay_options(loose, strict or None, clock, random, tools)
    with in_process.replaying(Setup(path, options)) as playing:
        session = Session(Trace(playing.trace))
        try:
            yield session
        except BaseException as error:
            report = session._report = Report(playing.finish(None, fail_on))
            if playing.setup.diagnostics.debugging:
                in_process.show(playing.notices(), stacklevel=3)
            if not report.passed:
                if isinstance(error, SystemExit) and not error.code:
                    raise ReplayError(report) from None
                error.add_note(str(report))
            raise
        report = session._report = Report(playing.finish(None, fail_on))
    in_process.show(playing.notices(), stacklevel=3)
    if not report.passed:
        raise ReplayError(report)


def load(run: Name) -> Trace:
    """A cassette's name, a cassette or trace file (its last run), a run id, or "last"."""
    found = _runs(run, config.load())[-1]
    return Trace(lambda: found)


def diff(a: Name | Trace, b: Name | Trace, *, fail_on: FailOn = "fatal") -> Report:
    """Compares run `b` with its baseline `a`."""
    _check_level(fail_on)
    settings = config.load()
    old, new = rereading.comparable(*(_runs(run, settings)[-1] for run in (a, b)))
    return _scrubbed(compare(old, new, settings, fail_on).requiring_steps(), settings)


def check(*runs: Name | Trace, fail_on: FailOn = "suspicious") -> Report:
    """Looks for bad patterns and broken invariants, within each run and across them."""
    _check_level(fail_on)
    settings = config.load()
    loaded = [one for run in runs or ["last"] for one in _runs(run, settings)]
    found = checks.check(loaded, settings)
    checked = report.report(found, loaded, fail_on, settings.severity, gate_all=True)
    return _scrubbed(checked.requiring_steps(), settings)


def _scrubbed(report: report.Report, settings: Settings) -> Report:
    scrub(report, Redactor(settings.redact, os.environ))
    return Report(report)


def _runs(run: Name | Trace, settings: Settings) -> list[Run]:
    return [run._run()] if isinstance(run, Trace) else lookup.runs(os.fspath(run), settings)


def _check_level(fail_on: str) -> None:
    if fail_on not in report.RANK:
        raise RetapeError(f"fail_on is {fail_on!r}. Use one of {', '.join(report.RANK)}.")
