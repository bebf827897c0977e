"""Loads the runs that a command-line argument names."""

import os
import sys
from collections.abc import Container
from functools import cache
from pathlib import Path

import attrs
from msgspec.structs import replace

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import lines, outline, reader
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run
from retape.cassettes.traces.tools import Tools
from retape.cassettes.traces.trace import trace
from retape.history import store


def runs(name: str, settings: Settings) -> list[Run]:
    """The runs that a name, a cassette or trace file, a run id or `last` stands for."""
    if name == "last":
        return latest(1, settings)
    for path in (outline.locate(name), Path(name)):
        if os.path.exists(path) and not os.path.isdir(path):
            return _in_file(path, settings)
    if run_id := store.find(name):
        return [with_stated_effects(store.load(run_id), settings)]
    return _in_file(outline.existing(name), settings)


def latest(wanted: int, settings: Settings) -> list[Run]:
    """The latest runs, oldest first."""
    found = store.listing()[:wanted]
    if len(found) < wanted:
        raise RetapeError(
            f"{store.FOLDER} holds {'only one run' if found else 'no runs'}. "
            "Make one with `retape record` or `retape replay`, or name a cassette or trace."
        )
    return [with_stated_effects(store.load(about["run_id"]), settings) for about in reversed(found)]


def latest_pair(settings: Settings) -> list[Run]:
    """The latest run and, before it, its baseline or else the previous run of its cassette."""
    found = store.listing()
    if found and (baseline := found[0]["baseline"]):
        if not store.has(baseline):
            raise RetapeError(
                f"run {baseline}, the baseline of the latest run, is no longer in {store.FOLDER}. "
                "Replay again, or name two runs."
            )
        ids = [baseline, found[0]["run_id"]]
    else:
        names = [store.scenario(about["cassette"]) for about in found]
        if not names or names[0] not in names[1:]:
            return latest(2, settings)
        ids = [found[names.index(names[0], 1)]["run_id"], found[0]["run_id"]]
    return [with_stated_effects(store.load(run_id), settings) for run_id in ids]


def tied_to_baseline(run: Run, among: Container[str] | None = None) -> Run:
    """A stored replay, with the noise that it accepted applying to its stored baseline in place of
    its cassette. With `among`, only if the baseline's id is one of those."""
    about = store.about(run.id) if run.excused else None
    baseline = about and about["baseline"]
    if not (run.excused and baseline) or (among is not None and baseline not in among):
        return run
    return attrs.evolve(run, excused=replace(run.excused, baseline=str(baseline)))


def _in_file(path: Path, settings: Settings) -> list[Run]:
    path = lines.rereadable(path)
    if outline.is_cassette(path):
        return [trace(reader.read(path), Canonicalizer(settings.match), settings)]
    found = store.read_trace(path, lambda text: print(f"warning: {text}", file=sys.stderr))
    if not found:
        raise RetapeError(f"{path} is empty: line 1 should be a step or a header. Record it again.")
    return [with_stated_effects(run, settings) for run in found]


def with_stated_effects(run: Run, settings: Settings) -> Run:
    """The run with each tool's effect (read or write) taken from the settings, where they state
    it."""
    if not settings.tools:
        return run
    effect = cache(Tools(settings.tools).stated_effect)
    steps = [replace(step, effect=effect(step.tool) or step.effect) for step in run.steps]
    return attrs.evolve(run, steps=steps)
