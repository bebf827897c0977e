"""What every source of noise yields: a token of the old run, paired with one of the new run."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from retape.replayer.json_changes import Change

type Kind = Literal["clock", "id", "rule", "built-in", "credential", "folder", "generated", "order"]


class Substitution(NamedTuple):
    """A token of the old run, and the token that the new run has in its place."""

    old: str
    new: str
    kind: Kind
    persistent: bool = False
    """Whether it holds for the rest of the run, and not only for this request's response."""


type NoiseChanges = dict[Change, list[Substitution]]
"""Changes that are noise, each with the substitutions that explain it."""


def substitutions_in(noise: NoiseChanges) -> list[Substitution]:
    return [swap for swaps in noise.values() for swap in swaps]


def place_and_kinds(
    change: Change, swaps: list[Substitution]
) -> tuple[tuple[str, ...], tuple[Kind, ...]]:
    """What the changes of one noise finding share: the path without its indexes, and the kinds."""
    place = tuple(part for part in change.path if isinstance(part, str))
    return place, tuple(sorted({swap.kind for swap in swaps}))


class Difference(NamedTuple):
    """Two texts that differ at `old[at]` and `new[at + shift]`, and agree from `floor` to there."""

    old: str
    new: str
    at: int
    shift: int
    floor: int


class Token(NamedTuple):
    start: int
    """Where the substitution begins in the old text."""
    substitution: Substitution

    @property
    def end(self) -> int:
        return self.start + len(self.substitution.old)


class Bindings:
    """Old values and their new values. Bindings with a parent hold the parent's too."""

    def __init__(self, parent: "Bindings | None" = None) -> None:
        self.own: dict[str, Substitution] = {}
        self._olds: dict[str, str] = {}
        self._lengths: set[int] = set()
        self._parent = parent
        self.history: list[Substitution] = []
        """The bindings in the order of their making, less those that the parent has alike."""

    def add(self, substitution: Substitution) -> None:
        bound = self.get(substitution.old)
        if bound is None or bound.new != substitution.new:
            self.history.append(substitution)
        known = self.own.get(substitution.old)
        if known is None or known.new != substitution.new:
            self.own[substitution.old] = substitution
        self._olds[substitution.new] = substitution.old
        self._lengths.add(len(substitution.old))

    def get(self, old: str) -> Substitution | None:
        return self.own.get(old) or (self._parent.get(old) if self._parent else None)

    def old_of(self, new: str) -> str | None:
        return self._olds.get(new) or (self._parent.old_of(new) if self._parent else None)

    def tokens(self, difference: Difference) -> Iterator[Token]:
        """The bound values at the difference, longest first."""
        old, new, at, shift, floor = difference
        for length in sorted(filter(_is_distinctive_length, self._lengths), reverse=True):
            starts = range(max(floor, at - length), at + 1)
            if len(self.own) < len(starts):
                found = (old.find(value, starts[0], at + length) for value in self.own)
                candidates: range | list[int] = [start for start in found if start in starts]
            else:
                candidates = starts
            for start in candidates:
                known = self.own.get(old[start : start + length])
                if known and new.startswith(known.new, start + shift):
                    kind: Kind = "generated" if known.kind == "generated" else "id"
                    yield Token(start, known._replace(kind=kind))
        if self._parent:
            yield from self._parent.tokens(difference)


def is_distinctive(value: str) -> bool:
    """Whether `value` is long enough that it is unlikely to appear by chance."""
    return _is_distinctive_length(len(value))


def _is_distinctive_length(length: int) -> bool:
    return length >= 6
