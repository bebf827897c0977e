"""Carries what a replay excused into a later diff of its stored run."""

from collections.abc import Iterable
from itertools import islice
from typing import get_args

import attrs
from msgspec.structs import replace

from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.traces.steps import Excused, Run
from retape.replayer.diff.local_results import UncheckedDrift
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.noise.evidence import Traced
from retape.replayer.noise.folders import Folders, valid
from retape.replayer.noise.generated import Generated
from retape.replayer.noise.substitutions import Kind, Substitution
from retape.replayer.report import Finding

_MAX_SUBSTITUTIONS = 5000
_MAX_CHARS = 512


def of_replay(
    baseline: Run,
    run: Run,
    compared: Run,
    accepted: Iterable[Substitution],
    redactor: Redactor,
    findings: Iterable[Finding] = (),
) -> Excused:
    """`compared` is `run` with its noise reset to the recorded values."""
    kept = (
        (s.old, s.new, s.kind, s.persistent)
        for s in accepted
        if s.kind not in ("credential", "order") and len(s.old + s.new) <= _MAX_CHARS
        if all(redactor.text(text) == text for text in s[:2])
    )
    pairs = zip(run.steps, compared.steps, strict=True) if _same_steps(run, compared) else ()
    steps = {
        sent.step: (reset.args_sha or "", reset.output_sha)
        for sent, reset in pairs
        if (sent.args_sha, sent.output_sha) != (reset.args_sha, reset.output_sha)
    }
    unchecked = tuple(f.detail.tool for f in findings if isinstance(f.detail, UncheckedDrift))
    return Excused(baseline.id, tuple(islice(kept, _MAX_SUBSTITUTIONS)), steps, unchecked)


def unchecked_tools(old: Run, new: Run) -> list[str]:
    """The tools whose other results one run accepted, as a replay of the other."""
    return [
        tool
        for replay, other in ((new, old), (old, new))
        if replay.excused and replay.excused.baseline == other.id
        for tool in replay.excused.unchecked
    ]


def classifier(old: Run, new: Run) -> NoiseClassifier:
    """A classifier for two finished runs, which knows what each noted of its agent."""
    folders = [valid(run.outcome.folders) if run.outcome else {} for run in (old, new)]
    values = [run.outcome.generated if run.outcome else () for run in (old, new)]
    generated = Generated(values[0], lambda start: values[1][start:], from_traces=True)
    noise = NoiseClassifier(Traced(old), Traced(new), False, Folders(*folders), generated)
    for replay, other in ((new, old), (old, new)):
        if replay.excused and replay.excused.baseline == other.id:
            for before, after, name, persistent in replay.excused.substitutions:
                pair = (before, after) if replay is new else (after, before)
                kinds = (kind for kind in get_args(Kind.__value__) if kind == name)
                noise.accept(Substitution(*pair, kind, persistent) for kind in kinds)
    return noise


def with_recorded_values(run: Run, baseline: Run) -> Run:
    """`run`, in which each step that its replay matched up to noise has the baseline's values.

    A trace cuts long values short, so their noise cannot be found in it again.
    """
    if not (run.excused and run.excused.baseline == baseline.id):
        return run
    recorded = {(step.args_sha or "", step.output_sha): step for step in baseline.steps}
    steps = list(run.steps)
    for index, step in enumerate(steps):
        if equal := recorded.get(run.excused.steps.get(step.step, ("", ""))):
            fields = ("tool", "args", "args_sha", "output", "output_sha", "schema")
            steps[index] = replace(step, **{name: getattr(equal, name) for name in fields})
    return attrs.evolve(run, steps=steps)


def _same_steps(run: Run, other: Run) -> bool:
    return len(run.steps) == len(other.steps) and run.exchanges == other.exchanges
