"""The whole comparison of a run with its baseline: differences, bad patterns and noise."""

from collections.abc import Iterator

from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run
from retape.replayer.diff import excused
from retape.replayer.diff.differences import differences
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.findings import checks, patterns
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.report import Finding


def diff(
    old: Run,
    new: Run,
    settings: Settings,
    noise: NoiseClassifier | None = None,
    noted: NoiseFindings | None = None,
) -> list[Finding]:
    """Every finding about `new`, judged against the baseline `old`.

    A replay passes its matcher's `noise` classifier, and the inexact matches `noted` so far.
    """
    shown = noted = noted or NoiseFindings()
    if noise is None:
        noise = excused.classifier(old, new)
        if new.excused or old.excused:
            differences(old, new, settings.rules, noise, noted)  # Only to note the noise.
            old, new = (
                excused.with_recorded_values(old, new),
                excused.with_recorded_values(new, old),
            )
            noted = NoiseFindings()
    findings, roots = differences(old, new, settings.rules, noise, noted)
    return [*findings, *_patterns(old, new, settings, roots), *shown.findings()]


def _patterns(
    old: Run, new: Run, settings: Settings, roots: dict[int, Finding]
) -> Iterator[Finding]:
    """The bad patterns of both runs, each marked as new, known or fixed."""
    before = {
        o.identity: o
        for o in checks.check_run(old, patterns.calls(old, settings.rules), settings, None)
    }
    for finding, identity, size in checks.check_run(
        new, patterns.calls(new, settings.rules), settings, old
    ):
        known = before.pop(identity, None)
        finding.caused_by = None
        if known and size <= known.size:
            finding.state = "known"
        elif finding.pattern in ("repeat", "stale"):
            finding.caused_by = next(
                (roots[s.step] for s in finding.steps if s.step in roots), None
            )
        yield finding
    for finding, _, _ in before.values():
        finding.state, finding.caused_by = "fixed", None
        yield finding
