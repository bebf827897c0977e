"""Decides which runs `retape prune` removes, for a project's folder and a collector alike."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import attrs

type Reason = Literal["baseline", "unsent", "unfinished"]

QUIET_S = 3600
"""A run that has no ending is taken to be abandoned once nothing was written for this long."""


@attrs.frozen
class Rule:
    """A run stays if it is among the `keep` newest, or if its time is `since` or later."""

    keep: int = 0
    since: float = float("inf")


@attrs.frozen
class StoredRun:
    id: str
    time: float
    """Seconds since the epoch. Lists of runs are ordered by this time."""
    label: str
    baseline: str | None = None
    protected: Reason | None = None
    """Why no rule may remove the run."""
    is_listed: bool = True
    """False for what a crash left of a run. It does not take one of the `Rule.keep` places."""


@attrs.frozen
class Selection:
    removed: list[StoredRun]
    """Newest first."""
    kept: list[StoredRun]
    spared: Counter[Reason]
    """How many of the kept runs the rule alone would have removed, by why they stay."""


def select(newest_first: Iterable[StoredRun], rule: Rule) -> Selection:
    runs = {run.id: run for run in newest_first}
    staying: list[StoredRun] = []
    spared: Counter[Reason] = Counter()
    newer = 0
    for run in runs.values():
        if newer < rule.keep or run.time >= rule.since:
            staying.append(run)
        elif run.protected:
            staying.append(run)
            spared[run.protected] += 1
        newer += run.is_listed
    kept = {run.id for run in staying}
    for run in staying:  # The list grows, since a baseline may have a baseline of its own.
        if run.baseline in runs and run.baseline not in kept:
            kept.add(run.baseline)
            staying.append(runs[run.baseline])
            spared["baseline"] += 1
    return Selection([run for run in runs.values() if run.id not in kept], staying, spared)


def removal_order(runs: list[StoredRun]) -> list[StoredRun]:
    """Baselines come last, so that an interrupted removal leaves no replay without its own."""
    baselines = {run.baseline for run in runs}
    return sorted(runs, key=lambda run: run.id in baselines)
