"""Marks the findings about a changed, added or missing tool call, which no report folds away."""

from collections.abc import Iterable

from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.cassettes.traces.steps import Step
from retape.replayer.diff.alignment import Alignment
from retape.replayer.report import Finding


def mark(found: Iterable[tuple[Step, Finding]], alignment: Alignment, unreached: set[int]) -> None:
    """Sets `Finding.call`. `found` has each finding with the step that it was found at."""
    cut_off = _cut_off(alignment, unreached) if alignment.new.has_misses else set()
    missed = set()
    for step, finding in found:
        if step.kind == "model" or is_housekeeping(step):
            continue
        root = finding.caused_by or finding
        if finding.pattern == "missing":
            # No model asked for such a call, so only its root cause ties it to a miss.
            after_miss = step.call_id is None and any(s.source == "miss" for s in root.steps)
            if after_miss or step.step in cut_off or root.pattern == "outcome":
                continue
        elif finding.pattern not in ("changed", "added", "mutation"):
            continue
        elif step.source == "miss":
            if (key := (finding.pattern, step.tool, step.args_sha)) in missed:
                continue  # The agent tried the same call again.
            missed.add(key)
        finding.call = step


def _cut_off(alignment: Alignment, unreached: set[int]) -> set[int]:
    """The baseline's steps that missed, or that a miss kept the agent from reaching."""
    partners = alignment.partners
    found: set[int] = set()
    for step in alignment.old.steps:
        if partner := partners.get(step.step):
            is_cut_off = partner.source == "miss"
        elif step.call_id is not None and step.parents and step.parents[0] in partners:
            # A model that answered and did not ask for the tool has chosen otherwise.
            is_cut_off = step.parents[0] in found
        else:
            is_cut_off = step.step in unreached or not found.isdisjoint(step.parents)
        if is_cut_off:
            found.add(step.step)
    return found
