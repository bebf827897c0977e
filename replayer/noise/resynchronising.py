"""Finds where two texts agree again after a real difference, so that later noise is still found."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import accumulate

from retape.startup import lazy_pattern

_WINDOW_CHARS = 1000
_LINE_END = lazy_pattern(r"\n|\\n")
# A word's key includes the next character. Spaces are everywhere, so only those before possible
# noise have a key.
_KEY_AND_TOKEN = lazy_pattern(r"(?s)(?=([^\W_]\w*.?|\w+|\s++(?=[\d/])|\S|))(\w+|\s+|.)")
_MAY_VARY = lazy_pattern(r"[\d/]")


class Resynchroniser:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new
        self._old_starts, self._old_keys = _lines(old)
        self._new_starts, self._new_keys = _lines(new)
        self._new_lines = _positions(self._new_keys)

    def after(self, at_old: int, at_new: int) -> tuple[int, int]:
        """Where to go on from a difference at these positions. At least one of them is later."""
        line_old = bisect_right(self._old_starts, at_old) - 1
        line_new = bisect_right(self._new_starts, at_new) - 1
        # A line that was added or dropped leaves the current line of the other text to be paired.
        added = (len(self._new_starts) - line_new) - (len(self._old_starts) - line_old)
        is_alike = self._old_keys[line_old] == self._new_keys[line_new]
        skips = [(1, 1)] if is_alike or not added else [(1, 1), (0, 1), (1, 0)]
        pairs = [
            _nearest(self._old_keys, self._new_lines, line_old + a, line_new + b) for a, b in skips
        ]
        ends = len(self._old), len(self._new)
        if found := [pair for pair in pairs if pair]:
            lines = min(found, key=sum)
            ends = self._old_starts[lines[0]], self._new_starts[lines[1]]
        old = self._old[at_old : min(ends[0], at_old + _WINDOW_CHARS)]
        new = self._new[at_new : min(ends[1], at_new + _WINDOW_CHARS)]
        (old_starts, old_keys), (new_starts, new_keys) = _phrases(old), _phrases(new)
        if (pair := _nearest(old_keys, _positions(new_keys), 0, 0)) and any(pair):
            return at_old + old_starts[pair[0]], at_new + new_starts[pair[1]]
        return ends


def _lines(text: str) -> tuple[list[int], list[Hashable]]:
    """Where each line starts, and its words, with those that may be noise left blank."""
    starts = [0, *(match.end() for match in _LINE_END.finditer(text))]
    return starts, [
        _remembered_key(line) if len(line) < _WINDOW_CHARS else _line_key(line)
        for line in _LINE_END.split(text)
    ]


def _line_key(line: str) -> Hashable:
    return tuple("" if _MAY_VARY.search(word) else word for word in line.split())


# A prompt with a clock reading is a new text in each turn, but nearly all its lines are not new.
_remembered_key = lru_cache(4096)(_line_key)


def _phrases(text: str) -> tuple[list[int], list[Hashable]]:
    """Where each token starts, and its key."""
    found = _KEY_AND_TOKEN.findall(text)
    starts = accumulate((len(token) for _, token in found), initial=0)
    return list(starts), [key for key, _ in found]


def _positions(keys: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    positions: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        if key:
            positions.setdefault(key, []).append(index)
    return positions


def _nearest(
    old: Sequence[Hashable], new: dict[Hashable, list[int]], first_old: int, first_new: int
) -> tuple[int, int] | None:
    """The pair of equal keys, from these indexes on, that skips the fewest keys."""
    best = None
    for index in range(first_old, len(old)):
        if best and index + first_new >= sum(best):
            break
        places = new.get(old[index], [])
        at = bisect_left(places, first_new)
        if at < len(places) and (best is None or index + places[at] < sum(best)):
            best = index, places[at]
    return best
