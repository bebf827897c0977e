"""The recording or replay of one marked test, in pytest's process or in its worker."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import attrs
import click

from retape import config, startup
from retape.cassettes.diagnostics import Notice
from retape.cassettes.errors import RetapeError
from retape.replayer.report import RANK, Report
from retape.reports import terminal
from retape.reports.text import notice_lines, plain
from retape.results import Trace
from retape.runner import in_process
from retape.runner.in_process import RemoteAgent
from retape.runner.setup import Options, Setup
from retape.suite import result, summary
from retape.suite.result import Result
from retape.testing.shared.protocol import Ending, Failure, Request, Run

_OPTIONS = ("name", "loose", "strict", "fail_on", "clock", "random", "tools")
_REVISING: "dict[str, startup.revising.Mode]" = {"update": "update", "accept": "accept"}
_FLAG = re.compile(r"(?<= )--(accept|update|writes)\b")
_WORDING = summary.PYTEST._replace(record="pytest --retape=new")


@contextmanager
def _plain_errors() -> Iterator[None]:
    """An error may quote a cassette, and the plugin prints it as it is."""
    try:
        yield
    except RetapeError as error:
        raise RetapeError(plain(str(error))) from None


@_plain_errors()
def open_run(request: Request, remote: RemoteAgent | None = None) -> Run:
    given = request["options"]
    if set(given) - set(_OPTIONS) or str(given.get("fail_on", "fatal")) not in RANK:
        raise RetapeError(
            f"@pytest.mark.retape takes {', '.join(_OPTIONS)}; fail_on is one of {', '.join(RANK)}"
        )
    get = given.get
    options = in_process.replay_options(
        bool(get("loose")), get("strict"), get("clock"), get("random"), get("tools")
    )
    if request["mode"] == "record":
        return _Recording(request, remote)
    return _Replay(request, options, remote)


def summary_lines(results: Sequence[str], colour: bool) -> list[str]:
    lines = summary.lines([Result.from_json(json.loads(text)) for text in results], _WORDING)
    return [line if colour else click.unstyle(line) for line in lines]


def _setup(request: Request, cassette: Path | None, options: Options) -> Setup:
    settings = config.load(Path(request["settings_folder"]))
    return Setup(cassette, options, settings, Path(request["runs_folder"]))


def _result(request: Request, status: result.Status, **fields: Any) -> Result:
    cassette = os.path.relpath(request["cassette"], request["runs_folder"])
    return Result(request["name"], cassette, status, **fields)


def _ending(
    entry: Result | None, notices: Sequence[Notice], failure: Failure | None = None, error: str = ""
) -> Ending:
    """A test that was skipped has no `entry` in the summary."""
    warnings = tuple(text for level, text in notices if level != "debug")
    entry = entry and attrs.evolve(entry, warnings=warnings + entry.warnings)
    debug = [line for n in notices if n.level == "debug" for line in notice_lines(*n)]
    text = json.dumps(entry.to_json()) if entry else ""
    return Ending(failure=failure, error=error, result=text, debug=debug)


class _Recording:
    def __init__(self, request: Request, remote: RemoteAgent | None) -> None:
        self._request, self._path = request, Path(request["cassette"])
        setup = _setup(request, self._path, Options(record=True))
        self._stack = ExitStack()
        self._session = self._stack.enter_context(in_process.recording(setup, remote))
        self._cleanup_from = 0
        self._discarded = False
        self.trace = Trace(self._session.trace)

    def review(self, environ: Mapping[str, str]) -> None:
        self._session.learn(environ)
        self._cleanup_from = self._session.writer.next_order()

    def close(self, environ: Mapping[str, str], discard: bool) -> None:
        with self._stack:
            self._session.learn(environ)
        self._discarded = discard
        if discard:
            self._session.writer.discard()

    def finish(self, failed: bool, skipped: bool) -> Ending:
        session, error = self._session, ""
        entry = _result(self._request, "recorded")
        if failed:
            entry = attrs.evolve(entry, status="failed", message="failed while it was recorded.")
        try:
            if not self._discarded:
                self._save(failed)
        except RetapeError as raised:
            error = plain(str(raised))
            entry = attrs.evolve(entry, status="error", message=error)
        return _ending(None if skipped else entry, session.notices(), error=error)

    def _save(self, failed: bool) -> None:
        session, folder = self._session, self._request["runs_folder"]
        saved, _ = session.finish(int(failed), cleanup_from=self._cleanup_from)
        if saved != self._path:
            reason = "failed" if failed else session.shortcoming()
            kept, aside = (os.path.relpath(path, folder) for path in (self._path, saved))
            session.setup.diagnostics.warn(
                f"kept {kept}, because the test {reason}; its run is in {aside}"
            )
        session.raise_own_error()


class _Replay:
    """A plain replay, an update or an accept. With no cassette, every call misses."""

    def __init__(self, request: Request, options: Options, remote: RemoteAgent | None) -> None:
        self._request = request
        self._fail_on = request["options"].get("fail_on", "fatal")
        self._path = path if (path := Path(request["cassette"])).exists() else None
        self._revising = _REVISING.get(request["mode"]) if self._path else None
        if self._revising:
            options = startup.revising.options(self._revising, options, request["writes"])
        self._stack = ExitStack()
        setup = _setup(request, self._path, options)
        self._session = self._stack.enter_context(in_process.replaying(setup, remote))
        self._report: Report | None = None
        self._reviewed_calls = 0
        """How many calls had been played when `_report` was made."""
        self.trace = Trace(self._session.trace)

    @_plain_errors()
    def review(self, environ: Mapping[str, str]) -> Failure | None:
        report = self._report = self._session.review(None, self._fail_on, before_cleanup=True)
        self._reviewed_calls = len(self._session.player.played)
        missed = self._missed(since=0)
        # Differences are what a revision is for. `finish` says whether it is refused.
        if report.passed or (self._revising and not missed):
            return None
        return _failure(report, missed)

    def close(self, environ: Mapping[str, str], discard: bool) -> None:
        self._stack.close()

    @_plain_errors()
    def finish(self, failed: bool, skipped: bool) -> Ending:
        session = self._session
        if skipped or not self._path:
            entry = None if skipped else _result(self._request, "missing")
            return _ending(entry, session.notices())
        report = self._final_report()
        fails_by_itself = failed and report.passed
        objection = "the calls match the cassette, but the test failed"
        session.store_trace(attrs.evolve(report, objection=objection) if fails_by_itself else None)
        revision = None
        if self._revising:
            revision = startup.revising.revise(session, report, self._revising, failed).to_json()
            revision["refusal"] = _with_pytest_flags(revision["refusal"])
        entry = result.of_replay(self._request["name"], session.name, report, revision=revision)
        failure = None
        if not entry.ok:
            failure = _failure(report, self._missed(self._reviewed_calls), entry.message)
        elif failed:
            message = "the calls match the cassette, but the test failed. pytest says why above."
            entry = attrs.evolve(entry, status="failed", message=message)
        return _ending(entry, session.notices(), failure)

    def _final_report(self) -> Report:
        """The report from the end of the test's body serves, unless its teardown matters."""
        session = self._session
        if (
            self._report is None
            or self._revising
            or self._reviewed_calls != len(session.player.played)
            or session.player.cassette.outcome.cleanup_from is not None
            or session.setup.diagnostics.first_error
        ):
            return session.review(None, self._fail_on)
        return self._report

    def _missed(self, since: int) -> bool:
        return any(played.source == "miss" for played in self._session.player.played[since:])


def _with_pytest_flags(advice: str) -> str:
    """`advice` names the flags of `retape test`, which pytest spells otherwise."""
    return _FLAG.sub(lambda flag: f"--retape{'-' if flag[1] == 'writes' else '='}{flag[1]}", advice)


def _failure(report: Report, missed: bool, refusal: str = "") -> Failure:
    lines = [click.unstyle(line) for line in terminal.lines(report)]
    headline = terminal.summary(report)
    if finding := next(filter(report.gates, report.findings), None):
        places = [plain(change.where, 120) for change in finding.changes[:1]]
        headline = "  ".join([click.unstyle(terminal.title(finding)), *places])
    if refusal:
        headline = f"refused: {plain(refusal)}"
        lines.append(headline)
    return Failure(headline=headline, report="\n".join(lines), missed=missed)
