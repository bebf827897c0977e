"""How two JSON values differ, and how alike they are."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from enum import Enum
from functools import lru_cache
from itertools import takewhile

import attrs

from retape.cassettes import jsons
from retape.cassettes.model import Json


class Absent(Enum):
    ABSENT = "absent"


ABSENT = Absent.ABSENT

_SHORT_CHARS = 80
_CONTEXT_WORDS = 2
_WORD = re.compile(r"\w+|\s+|.")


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

    def brief(self) -> tuple[Json, Json]:
        """Both values, with long text cut down to the words that changed."""
        old, new = self.old, self.new
        if isinstance(old, str) and isinstance(new, str) and max(len(old), len(new)) > _SHORT_CHARS:
            return _changed_words(old, new)
        return _truncated(old), _truncated(new)

    def __str__(self) -> str:
        old, new = ("(absent)" if v is ABSENT else jsons.spell(v) for v in self.brief())
        return f"{self.where}: {old} -> {new}"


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


def _differing_items(old: list[Json], new: list[Json]) -> Iterator[tuple[int, Json, Json]]:
    """Yields (index, old item, new item), aligned so that one inserted item is one change."""
    head = sum(takewhile(bool, map(jsons.same, old, new)))
    tail = sum(takewhile(bool, map(jsons.same, old[head:][::-1], new[head:][::-1])))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    blocks = [(0, len(old), 0, len(new))]
    if len(old) != len(new) and 1 < len(old) * len(new) < 250_000:
        spellings = [jsons.spell(item) for item in old], [jsons.spell(item) for item in new]
        opcodes = SequenceMatcher(None, *spellings).get_opcodes()
        blocks = [(a, b, c, d) for tag, a, b, c, d in opcodes if tag != "equal"]
    for start, end, new_start, new_end in blocks:
        for offset in range(max(end - start, new_end - new_start)):
            before = old[start + offset] if start + offset < end else ABSENT
            after = new[new_start + offset] if new_start + offset < new_end else ABSENT
            yield head + offset + (start if after is ABSENT else new_start), before, after


def shared_length(old: str, new: str, at_old: int = 0, at_new: int = 0) -> int:
    """The length of the common prefix of `old[at_old:]` and `new[at_new:]`."""
    length, stride = 0, 4096
    while stride:
        part = old[at_old + length : at_old + length + stride]
        if len(part) == stride and new.startswith(part, at_new + length):
            length += stride
        else:
            stride //= 4
    return length


def _truncated(value: Json) -> Json:
    if value is ABSENT:
        return value
    text = value if isinstance(value, str) else jsons.spell(value)
    return value if len(text) <= 2 * _SHORT_CHARS else f"{text[: 2 * _SHORT_CHARS]}…"


def _changed_words(old: str, new: str) -> tuple[str, str]:
    # Only 4000 characters, from just before the first difference, are compared, to bound the cost.
    start = max(0, shared_length(old, new) - 60)
    start += max(0, old[start : start + 20].find(" ")) if start else 0
    texts = old[start : start + 4000], new[start : start + 4000]
    words = [_WORD.findall(text) for text in texts]
    groups = list(SequenceMatcher(None, words[0], words[1]).get_grouped_opcodes(2 * _CONTEXT_WORDS))
    if len(groups) > 1 and len(old) - start > 4000 and groups[-1][-1][0] != "equal":
        groups.pop()  # The last difference comes from cutting the two texts at different words.

    def excerpt(side: int, whole: str) -> str:
        spans = [(g[0][3], g[-1][4]) if side else (g[0][1], g[-1][2]) for g in groups[:3]]
        text = " … ".join(_truncated("".join(words[side][a:b])) for a, b in spans)
        ends = spans[-1][1] == len(words[side]) and len(whole) - start <= 4000
        return "…" * bool(start or spans[0][0]) + text + "…" * (not ends)

    return excerpt(0, old), excerpt(1, new)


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
        differing = [(a, b) for a, b in zip(old, new, strict=False) if a is not b and a != b]
        score = min(len(old), len(new)) - len(differing)
        return (score + sum(similarity(a, b, depth - 1) for a, b in differing[-8:])) / max(
            len(old), len(new)
        )
    if isinstance(old, str):
        left, right = (_words(t if len(t) < 2000 else t[:1000] + t[-1000:]) for t in (old, new))
        return 0.99 * (common := len(left & right)) / max(1, len(left) + len(right) - common)
    return 0.0
