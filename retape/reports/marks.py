"""Marks the sections of a request that were added, dropped or rewritten since an earlier one."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from difflib import SequenceMatcher

import attrs

_MAX_PAIRS = 250_000
"""Above this many pairs of items, the search for equal items leaves out the most frequent."""


@attrs.frozen
class Section:
    heading: str
    lines: tuple[str, ...]
    """Each is indented or empty, which leaves the first column free for `-` and `+`."""
    identity: str = attrs.field(default="", eq=False)
    """A call's id. Two sections with different ids are never versions of each other."""

    @property
    def key(self) -> str:
        # A result's heading loses the tool's name when its call is dropped.
        is_result = self.identity and not self.heading.startswith("call")
        return f"result {self.identity}" if is_result else f"{self.heading} {self.identity}"


def marked(
    old: Sequence[Section], new: Sequence[Section], answered: Collection[Section] = ()
) -> Iterator[tuple[str, Section]]:
    """Each section with "", "added", "dropped" or "rewritten".

    `answered` is the answer to the old request. What follows it in the new request is an addition.
    """
    before, after = ([(s.key, s.lines) for s in side] for side in (old, new))
    for is_equal, gone, come in _ranges(before, after):
        if is_equal:
            yield from (("", section) for section in new[come])
        else:
            yield from _replaced(old[gone], new[come], answered)


def _replaced(
    old: Sequence[Section], new: Sequence[Section], answered: Collection[Section]
) -> Iterator[tuple[str, Section]]:
    places: dict[str, deque[int]] = defaultdict(deque)
    for index, section in enumerate(old):
        places[section.key].append(index)
    done, is_new_turn = 0, False
    for section in new:
        is_new_turn = is_new_turn or section in answered
        candidates = places[section.key]
        while candidates and candidates[0] < done:
            candidates.popleft()
        if is_new_turn:
            yield from (("dropped", gone) for gone in old[done:])
            done = len(old)
        if is_new_turn or not candidates:
            yield "added", section
            continue
        index = candidates.popleft()
        yield from (("dropped", gone) for gone in old[done:index])
        lines = tuple(_line_changes(old[index].lines, section.lines))
        yield "rewritten" * (lines != section.lines), attrs.evolve(section, lines=lines)
        done = index + 1
    yield from (("dropped", gone) for gone in old[done:])


def _line_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    for is_equal, gone, come in _ranges(old, new):
        if is_equal:
            yield from new[come]
        else:
            yield from (f"-{line[1:]}" for line in old[gone])
            yield from (f"+{line[1:]}" for line in new[come])


def _ranges(
    old: Sequence[Hashable], new: Sequence[Hashable]
) -> Iterator[tuple[bool, slice, slice]]:
    """Whether each stretch is equal, and where it lies in `old` and in `new`."""
    shortest = min(len(old), len(new))
    start = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    yield True, slice(start), slice(start)
    old, new = old[start:], new[start:]
    matcher = SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _MAX_PAIRS)
    for tag, a, b, c, d in matcher.get_opcodes():
        yield tag == "equal", slice(start + a, start + b), slice(start + c, start + d)
