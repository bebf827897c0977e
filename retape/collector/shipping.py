"""Sends runs to a collector, and remembers those that have not arrived.

A run is noted in .retape/unsent before the first attempt, so no crash can make it forgotten.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

import attrs

from retape.cassettes.diagnostics import describe
from retape.cassettes.errors import file_errors
from retape.cassettes.files import outline
from retape.cassettes.settings import Settings
from retape.cassettes.traces.cost import without_cost
from retape.cassettes.traces.steps import Run
from retape.collector.client import Collector, NoVerdictsError
from retape.collector.contract import RefusedError
from retape.collector.redaction import StepRedactor
from retape.history import lookup, store, verdicts
from retape.history.folder import UNSENT

DEADLINE_S = 1.0
"""How long a command that has done its work waits for the collector."""


def connect(url: str, token: str) -> Collector:
    return Collector(url, token, os.environ)


def unsent() -> dict[str, str]:
    """The collector that each waiting run was meant for, by run id, oldest first."""
    found = {}
    for note in sorted(UNSENT.glob("*")):
        if store.has(note.name):
            with file_errors("read", note), suppress(FileNotFoundError):
                found[note.name] = note.read_text(errors="replace")
    return found


def send_stored(collector: Collector, run_id: str, warn: Callable[[str], None]) -> int:
    """Sends a run of .retape/runs, with its baseline and verdict. Returns the new steps' count."""
    try:
        stored = _send_with_verdict(collector, run_id, warn)
    except RefusedError:
        _forget(run_id)  # Sending it again would not help.
        raise
    _forget(run_id)
    return stored


def send_recording(collector: Collector, run: Run, label: str) -> tuple[str, int]:
    """Returns the id that the collector has for this content, and how many steps were new.

    The run's own id may be taken by another version of the same cassette.
    """
    try:
        return run.id, collector.send(run, label)
    except RefusedError as refusal:
        if refusal.status != 409:
            raise
    run = store.under_content_id(run)
    return run.id, collector.send(run, label)


def _send_with_verdict(collector: Collector, run_id: str, warn: Callable[[str], None]) -> int:
    about = store.about(run_id)
    if not (about and about["verdict"]):
        return collector.send(store.load(run_id), store.label(run_id))
    stored, baseline, findings = 0, about["baseline"], store.findings(run_id)
    if baseline and baseline not in collector.baselines and store.has(baseline):
        try:
            sent = send_recording(collector, store.load(baseline), store.label(baseline))
            collector.baselines[baseline], stored = sent
        except RefusedError as refusal:
            warn(f"the baseline of run {run_id} was not sent: {refusal}")
    stored += collector.send(store.load(run_id), store.label(run_id))
    remote = collector.baselines.get(baseline)
    fields = {
        "verdict": about["verdict"],
        "cause": about["cause"],
        "baseline": remote,
        "scenario": store.scenario(about["cassette"]),
        "findings": verdicts.with_run_renamed(findings, baseline, remote or baseline),
    }
    try:
        collector.annotate(run_id, fields)
    except NoVerdictsError as error:
        warn(str(error))
    return stored


def named(name: str, settings: Settings) -> list[str] | list[Run]:
    """What a user calls a run: the ids of stored runs, or else the runs in a file, redacted."""
    found = lookup.runs(name, settings)
    paths = () if name == "last" else (outline.locate(name), Path(name))
    if not any(os.path.exists(path) and not os.path.isdir(path) for path in paths):
        return [run.id for run in found]
    redactor = StepRedactor(settings.redact, os.environ)
    return [
        attrs.evolve(run, steps=[redactor.step(without_cost(step)) for step in run.steps])
        for run in found
    ]


@contextmanager
def background(
    collector: Collector, warn: Callable[[str], None]
) -> Iterator[Callable[[str], None]]:
    """Gives a function that takes a stored run's id, and neither waits nor raises.

    Leaving waits DEADLINE_S at most for what is still on its way.
    """
    waiting: SimpleQueue[str | None] = SimpleQueue()
    given_up = threading.Event()

    def say(text: str) -> None:
        if not given_up.is_set():
            with suppress(OSError):
                warn(text)

    def ship(run_id: str) -> None:
        try:
            UNSENT.mkdir(exist_ok=True)
            (UNSENT / run_id).write_text(collector.url)
        except OSError as error:
            say(f"cannot note run {run_id} in {UNSENT}: {error.strerror}.")
        waiting.put(run_id)

    def work() -> None:
        for run_id in iter(waiting.get, None):
            try:
                send_stored(collector, run_id, say)
            except Exception as fault:  # Whatever it is, the command's verdict is not about it.
                reason = describe(fault)
                later = " `retape push` sends it later." * os.path.exists(UNSENT / run_id)
                say(f"run {run_id} was not sent: {reason}{later}")

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    try:
        yield ship
    finally:
        waiting.put(None)
        worker.join(DEADLINE_S)
        if worker.is_alive():
            say(f"{collector.url} is slow, so retape did not wait. `retape push` sends the rest.")
        given_up.set()


def _forget(run_id: str) -> None:
    with suppress(OSError):  # At worst it is sent again.
        (UNSENT / run_id).unlink()
