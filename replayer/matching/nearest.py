"""Finds the recorded call that is most like a given call."""

import heapq
from collections.abc import Callable, Sequence

from retape.cassettes.model import Json
from retape.replayer.json_changes import Change, changes, similarity

type Target = tuple[str, Json]
"""A tool and its arguments."""

_SHORTLIST_SIZE = 300


def likeness(old: Target, new: Target, depth: int = 6) -> float:
    """From 0 to 2. Calls of the same tool score at least 1; calls of different tools, at most 1."""
    if old[0] == new[0]:
        return 1 + similarity(old[1], new[1], depth)
    names = similarity(old[0], new[0]) if depth > 1 else _shared_segments(old[0], new[0])
    return 0.7 * names + 0.3 * similarity(old[1], new[1], depth)


def _shared_segments(old: str, new: str) -> float:
    left, right = old.split("/"), new.split("/")
    return sum(map(str.__eq__, left, right)) / max(len(left), len(right))


def nearest[T](wanted: Target, candidates: Sequence[T], target: Callable[[T], Target]) -> T | None:
    """The candidate most like `wanted`. The first wins a tie."""
    if len(candidates) > _SHORTLIST_SIZE:
        candidates = heapq.nlargest(
            _SHORTLIST_SIZE, candidates, key=lambda item: likeness(target(item), wanted, depth=1)
        )
    return max(candidates, key=lambda item: likeness(target(item), wanted), default=None)


def differences(old: Target, new: Target) -> list[Change]:
    name = "url" if " " in new[0] else "tool"
    return [Change(name, old[0], new[0])] * (old[0] != new[0]) + list(changes(old[1], new[1]))
