"""The whole comparison of a run with its baseline: differences, bad patterns and noise."""

from collections.abc import Iterator

from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run
from retape.replayer.diff import excused
from retape.replayer.diff.differences import Differences, differences
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.findings import checks, ending, header_findings, patterns
from retape.replayer.matching.tool_modes import ToolModes
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.report import Finding


def diff(
    old: Run,
    new: Run,
    settings: Settings,
    noise: NoiseClassifier | None = None,
    noted: NoiseFindings | None = None,
    unchecked: UncheckedResults | None = None,
    as_sent: Run | None = None,
) -> list[Finding]:
    """Every finding about `new`, judged against the baseline `old`.

    A replay passes its matcher's `noise` classifier, the inexact matches `noted` so far, its
    `unchecked` results, and the run `as_sent`, since `new` has the recorded values in their place.
    """
    shown = noted = noted or NoiseFindings()
    actual = old, as_sent or new
    is_replay = noise is not None  # Its matcher has compared the headers.
    if unchecked is None:
        modes = ToolModes(settings.replay.tools, settings.tools)
        unchecked = UncheckedResults(modes, lambda: actual[0], excused.unchecked_tools(old, new))
    else:  # Before a test's teardown, `old` is only a part of the matcher's baseline.
        unchecked = unchecked.against(old)
    if noise is None:
        noise = excused.classifier(old, new)
        if new.excused or old.excused:
            # This first comparison only notes the noise.
            differences(old, new, settings.rules, noise, noted, unchecked, actual)
            old, new = (
                excused.with_recorded_values(old, new),
                excused.with_recorded_values(new, old),
            )
            noted, unchecked = NoiseFindings(), unchecked.against(old)
    found = differences(old, new, settings.rules, noise, noted, unchecked, actual)
    if not is_replay:
        changed = header_findings.between(found.alignment, settings, noise)
        header_findings.add(found.findings, new, changed)
    endings = ending.findings(old, new, settings.rules, noise, found.findings)
    return [*found.findings, *endings, *_patterns(old, new, settings, found), *shown.findings()]


def _patterns(old: Run, new: Run, settings: Settings, found: Differences) -> Iterator[Finding]:
    """The bad patterns of both runs, each marked as new, known or fixed."""
    roots, unreached = found.roots, found.unreached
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
        # A run that never got to a pattern has not fixed it.
        if unreached and (not finding.steps or any(s.step in unreached for s in finding.steps)):
            continue
        finding.state, finding.caused_by = "fixed", None
        yield finding
