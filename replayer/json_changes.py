"""How two JSON values differ, and how alike they are."""

import re
from collections.abc import Container, Iterable, Iterator
from difflib import SequenceMatcher
from enum import Enum
from functools import lru_cache

import attrs

from retape.cassettes import jsons
from retape.cassettes.http.pieces import is_history, unshared
from retape.cassettes.model import Json
from retape.replayer import text_changes


class Absent(Enum):
    ABSENT = "absent"


ABSENT = Absent.ABSENT

type Piece = tuple[jsons.Path, Json, Json]
"""A field of two calls, or an item of a list such as a chat message: its path, and both values."""

_SHORT_CHARS = 80
_MOST_FRAGMENTS = 10


@attrs.frozen
class Change:
    path: jsons.Path | str
    """A path in the arguments or output, or a label such as "url" for another part of the call."""
    old: Json
    new: Json

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def where(self) -> str:
        return self.path if isinstance(self.path, str) else jsons.jsonpath(self.path)

    def fragments(self) -> tuple[list[tuple[Json, Json]], int]:
        """The old and new value, or for long text each place that changed; and how many places
        are left out."""
        old, new = self.old, self.new
        is_text = isinstance(old, str) and isinstance(new, str) and old != new
        if is_text and max(len(old), len(new)) > _SHORT_CHARS:
            return text_changes.fragments(old, new, _MOST_FRAGMENTS)
        return [(_truncated(old), _truncated(new))], 0

    def lines(self) -> list[str]:
        """One line for each fragment. The first names the path."""
        shown, more = self.fragments()
        lines = [" -> ".join(map(_spelled, pair)) for pair in shown]
        lines[0] = f"{self.where}: {lines[0]}"
        return lines + [f"and {more:,} more in this text"] * bool(more)

    def __str__(self) -> str:
        return "; ".join(self.lines())


def _spelled(value: Json) -> str:
    return "(absent)" if value is ABSENT else jsons.spell(value)


def changes(old: Json, new: Json, path: jsons.Path = ()) -> Iterator[Change]:
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key, ABSENT), new.get(key, ABSENT), (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, before, after in _differing_items(old, new):
            yield from changes(before, after, (*path, index))
    elif not jsons.same(old, new):
        yield Change(path, old, new)


def differing_pieces(
    old: dict[str, Json], new: dict[str, Json], known: Container[tuple[int, int]] = ()
) -> Iterator[Piece]:
    """The parts of two calls' arguments that are not one object. `known` has the `id()`s of pairs
    of list items to leave out."""
    for key in old | new:
        before, after = old.get(key, ABSENT), new.get(key, ABSENT)
        if is_history(before) and is_history(after) and len(before) == len(after):
            for index in unshared(before, after):
                a, b = before[index], after[index]
                if (id(a), id(b)) not in known:
                    yield (key, index), a, b
        elif before is not after:
            yield (key,), before, after


def changes_in(pieces: Iterable[Piece]) -> list[Change]:
    return [change for path, old, new in pieces for change in changes(old, new, path)]


def _unequal(old: list[Json], new: list[Json]) -> Iterator[int]:
    """The positions at which two lists hold unequal values, up to the end of the shorter."""
    return (at for at in unshared(old, new) if not jsons.same(old[at], new[at]))


def _equal_count(old: list[Json], new: list[Json]) -> int:
    """How many items at the start of both lists are equal."""
    return next(_unequal(old, new), min(len(old), len(new)))


def _differing_items(old: list[Json], new: list[Json]) -> Iterator[tuple[int, Json, Json]]:
    """Yields (index, old item, new item), aligned so that one inserted item is one change."""
    if len(old) == len(new):
        yield from ((at, old[at], new[at]) for at in _unequal(old, new))
        return
    head = _equal_count(old, new)
    tail = _equal_count(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    blocks = [(0, len(old), 0, len(new))]
    if 1 < len(old) * len(new) < 250_000:
        spellings = [jsons.spell(item) for item in old], [jsons.spell(item) for item in new]
        opcodes = SequenceMatcher(None, *spellings).get_opcodes()
        blocks = [(a, b, c, d) for tag, a, b, c, d in opcodes if tag != "equal"]
    for start, end, new_start, new_end in blocks:
        for offset in range(max(end - start, new_end - new_start)):
            before = old[start + offset] if start + offset < end else ABSENT
            after = new[new_start + offset] if new_start + offset < new_end else ABSENT
            yield head + offset + (start if after is ABSENT else new_start), before, after


def _truncated(value: Json) -> Json:
    if value is ABSENT:
        return value
    text = jsons.as_text(value)
    return value if len(text) <= 2 * _SHORT_CHARS else f"{text[: 2 * _SHORT_CHARS]}…"


@lru_cache(4096)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text))


def similarity(old: Json, new: Json, depth: int = 6) -> float:
    """From 0 for nothing in common to 1 for equal, looking `depth` levels down."""
    if old is new or old == new:
        return 1.0
    if depth == 0 or type(old) is not type(new):
        return 0.0
    if isinstance(old, dict):
        shared = old.keys() & new.keys()
        score = sum(0.2 + 0.8 * similarity(old[key], new[key], depth - 1) for key in shared)
        return score / (len(old) + len(new) - len(shared))
    if isinstance(old, list):
        # Scoring the last 8 differing items is enough: two conversations usually differ at the
        # end, or in a single early message.
        differing = [(old[at], new[at]) for at in unshared(old, new) if old[at] != new[at]]
        score = min(len(old), len(new)) - len(differing)
        return (score + sum(similarity(a, b, depth - 1) for a, b in differing[-8:])) / max(
            len(old), len(new)
        )
    if isinstance(old, str):
        left, right = (_words(t if len(t) < 2000 else t[:1000] + t[-1000:]) for t in (old, new))
        return 0.99 * (common := len(left & right)) / max(1, len(left) + len(right) - common)
    return 0.0
