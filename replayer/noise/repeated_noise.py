"""Leaves out of a comparison the messages whose noise an earlier turn has explained.

Each turn of a conversation resends every earlier message. If each tool result holds noise, to
classify them all again would make a run's cost grow with the square of its length.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from retape.replayer.json_changes import Change, Piece, changes
from retape.replayer.noise.rules import Applicable
from retape.replayer.noise.substitutions import NoiseChanges, Substitution, place_and_kinds


class _Explained(NamedTuple):
    places: frozenset[Hashable]
    """Where in the item the noise is, and of what kinds."""
    piece: Piece
    """Keeps the items alive, so that their ids stay valid."""


class RepeatedNoise:
    """The pairs of list items that differ only in accepted noise.

    Of the items that have the same kinds of noise at the same places, the first is still compared.
    So each step is reported under the same noise findings as if all were.
    """

    def __init__(self, accepted: Mapping[tuple[str, str], Substitution]) -> None:
        """`accepted` is the classifier's, and grows during the run."""
        self._accepted = accepted
        self._by_rules: dict[Hashable, dict[tuple[int, int], _Explained]] = {}

    def to_compare(self, pieces: Iterable[Piece], applicable: Applicable) -> Iterator[Piece]:
        """`pieces` without those that add nothing to an earlier one."""
        explained = self._explained(applicable)
        shown: set[Hashable] = set()
        for piece in pieces:
            path, before, after = piece
            known = explained.get((id(before), id(after)))
            if known and known.piece[0] == path and not applicable.selects_in_field(path[0]):
                if known.places in shown:
                    continue
                shown.add(known.places)
            yield piece

    def remember(
        self, pieces: Iterable[Piece], applicable: Applicable, noise: NoiseChanges
    ) -> None:
        """`noise` is what a comparison of `pieces` found. Call this before accepting it."""
        for piece in pieces if noise else ():
            path, before, after = piece
            # What a rule's path selects, such as the last message, may change with the next turn.
            if len(path) != 2 or applicable.selects_in_field(path[0]):
                continue
            found = list(changes(before, after, path))
            if all(self._is_settled(change, noise) for change in found):
                places = frozenset(place_and_kinds(change, noise[change]) for change in found)
                self._explained(applicable)[id(before), id(after)] = _Explained(places, piece)

    def _is_settled(self, change: Change, noise: NoiseChanges) -> bool:
        # A response is given the clock readings of its own request, so the request must list all.
        return change in noise and all(
            swap.kind != "clock" and self._accepted.get(swap[:2]) == swap for swap in noise[change]
        )

    def _explained(self, applicable: Applicable) -> dict[tuple[int, int], _Explained]:
        return self._by_rules.setdefault(tuple(map(id, applicable.rules)), {})
