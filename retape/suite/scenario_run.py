"""Replays, records or revises one scenario. It changes the process, so it runs in a worker."""

import os
import threading
import time
from typing import Literal, NamedTuple

import attrs

from retape import startup
from retape.cassettes.diagnostics import describe, is_debugging
from retape.cassettes.files import outline
from retape.cassettes.redaction.redactor import Redactor
from retape.runner import child_process, revising
from retape.runner.scenarios import Scenario
from retape.runner.session import Session
from retape.runner.setup import Options
from retape.suite import result
from retape.suite.agent_output import AgentOutput
from retape.suite.result import Result, Status

type Mode = Literal["replay", "record", "record-missing", "update", "accept"]


class Request(NamedTuple):
    """What to do with each scenario."""

    mode: Mode = "replay"
    options: Options = Options()
    writes: bool = False
    fail_on: str = "fatal"
    keep_output: bool = False

    def records(self, scenario: Scenario) -> bool:
        is_new = self.mode == "record-missing" and not os.path.lexists(scenario.cassette)
        return is_new or self.mode == "record"


def without_report(scenario: Scenario, status: Status, message: str = "") -> Result:
    return Result(scenario.name, str(outline.locate(scenario.name)), status, message)


class ScenarioRun:
    def __init__(self, scenario: Scenario, request: Request, interrupted: threading.Event) -> None:
        self._scenario, self._request, self._interrupted = scenario, request, interrupted
        self._cassette = str(outline.locate(scenario.name))
        self._capture: AgentOutput | None = None
        self._output = ""

    def result(self) -> Result:
        """An error becomes a result too, so that it stops no other scenario."""
        started = time.monotonic()
        try:
            found = self._run()
        except Exception as error:
            redact = Redactor(self._scenario.settings.redact, os.environ).text
            found = without_report(self._scenario, "error", redact(describe(error)))
            if is_debugging(os.environ):
                self._output = "".join(startup.traceback.format_tb(error.__traceback__))
        if self._interrupted.is_set() and found.status in ("failed", "error", "passed"):
            found = without_report(self._scenario, "interrupted")
        return attrs.evolve(found, output=self._output, seconds=time.monotonic() - started)

    def _run(self) -> Result:
        request = self._request
        if request.records(self._scenario):
            return self._record()
        if not os.path.lexists(self._scenario.cassette):
            return without_report(self._scenario, "missing")
        if request.mode == "accept":
            return self._revise("accept")
        if request.mode == "update":
            found = self._result_of(self._replay(request.options))
            return found if found.ok or self._interrupted.is_set() else self._revise("update")
        # A miss would end the agent at the first edited prompt, and hide a changed tool call.
        replayed = self._replay(request.options._replace(loose=True))
        hits = [played.hit for played in replayed.session.player.played if played.hit]
        if replayed.report.passed and any(hit.recording.loosely_matched for hit in hits):
            replayed = self._replay(request.options)  # A pass never rests on a loose match.
        return self._result_of(replayed)

    def _replay(self, options: Options) -> child_process.Replayed:
        setup = self._scenario.enter(options)
        self._start_capture()
        replayed = child_process.replay(setup, self._scenario.command, self._request.fail_on)
        self._finish_capture(replayed.session)
        return replayed

    def _revise(self, mode: revising.Mode) -> Result:
        replayed = self._replay(revising.options(mode, self._request.options, self._request.writes))
        if self._interrupted.is_set():
            return without_report(self._scenario, "interrupted")
        return self._result_of(replayed, revising.revise(replayed.session, replayed.report, mode))

    def _result_of(
        self, replayed: child_process.Replayed, revision: revising.Revision | None = None
    ) -> Result:
        return result.of_replay(
            self._scenario.name,
            self._cassette,
            replayed.report,
            replayed.session.notices(),
            revision.to_json() if revision else None,
        )

    def _record(self) -> Result:
        setup = self._scenario.enter(Options(record=True, scratch=self._request.options.scratch))
        self._start_capture()
        recording, (saved, _), status = child_process.record(
            setup, self._scenario.command, is_interrupted=self._interrupted.is_set
        )
        self._finish_capture(recording)
        was_kept = saved != setup.cassette
        if error := setup.diagnostics.first_error:
            found = without_report(self._scenario, "error", recording.redactor.text(error))
        elif status or was_kept:
            reason = recording.shortcoming(status)
            effect = "The old cassette is kept" if was_kept else "The cassette holds that failure"
            found = without_report(self._scenario, "failed", f"the agent {reason}. {effect}.")
        else:
            found = without_report(self._scenario, "recorded")
        warnings = tuple(text for level, text in recording.notices() if level == "warning")
        return attrs.evolve(found, warnings=warnings)

    def _start_capture(self) -> None:
        self._capture = AgentOutput() if self._request.keep_output else None

    def _finish_capture(self, session: Session) -> None:
        if self._capture:
            self._output = self._capture.finish(session.redactor.text)
