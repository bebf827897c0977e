"""Finds every place at which two texts differ, in time that grows with their length."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from retape.cassettes.jsons import shared_length
from retape.startup import lazy_pattern

_WORD = lazy_pattern(r"\w{1,60}|\s{1,60}|(?s:.)")
_CONTEXT_TOKENS = 4
_AGREEING_TOKENS = 2 * _CONTEXT_TOKENS
"""How many equal tokens in a row end a difference."""
_MARGIN_CHARS = 400
_FRAGMENT_CHARS = 160


class Block(NamedTuple):
    """A range of the old tokens, and the range of the new tokens that replaced it."""

    old: range
    new: range


def blocks(old: Sequence[str], new: Sequence[str]) -> Iterator[Block]:
    """The differing parts of two lists of tokens. All tokens outside the blocks are equal."""
    at_old = at_new = 0
    end_old, end_new = len(old), len(new)
    while at_old < end_old and at_new < end_new and old[at_old] == new[at_new]:
        at_old, at_new = at_old + 1, at_new + 1
    while at_old < end_old and at_new < end_new and old[end_old - 1] == new[end_new - 1]:
        end_old, end_new = end_old - 1, end_new - 1
    while at_old < end_old or at_new < end_new:
        stop_old, stop_new = _agreement(old, new, range(at_old, end_old), range(at_new, end_new))
        yield Block(range(at_old, stop_old), range(at_new, stop_new))
        at_old, at_new = stop_old, stop_new
        while at_old < end_old and at_new < end_new and old[at_old] == new[at_new]:
            at_old, at_new = at_old + 1, at_new + 1


def _agreement(
    old: Sequence[str], new: Sequence[str], in_old: range, in_new: range
) -> tuple[int, int]:
    """The nearest pair of positions from which the two lists agree again, or else their ends."""
    size = _AGREEING_TOKENS
    starts = [span[: max(0, len(span) - size + 1)] for span in (in_old, in_new)]
    seen_old: dict[int, int] = {}
    seen_new: dict[int, int] = {}
    for offset in range(max(map(len, starts)) if all(starts) else 0):
        if offset < len(starts[1]):
            at = starts[1][offset]
            seen_new.setdefault(key := hash(tuple(new[at : at + size])), at)
            if key in seen_old:
                return seen_old[key], at
        if offset < len(starts[0]):
            at = starts[0][offset]
            seen_old.setdefault(key := hash(tuple(old[at : at + size])), at)
            if key in seen_new:
                return at, seen_new[key]
    return in_old.stop, in_new.stop


def fragments(old: str, new: str, most: int) -> tuple[list[tuple[str, str]], int]:
    """The first `most` differences, each with a few words around it, and how many more there are.

    An ellipsis stands for text that is left out.
    """
    olds, news, cut_before, cut_after = _words(old, new)
    found = list(blocks(olds, news))

    def excerpt(words: list[str], span: range) -> str:
        start, stop = max(0, span.start - _CONTEXT_TOKENS), span.stop + _CONTEXT_TOKENS
        lead = "".join(words[start : span.start])
        text = "".join(words[span.start : stop])
        starts_late = cut_before or start > 0
        ends_early = cut_after or stop < len(words) or len(text) > _FRAGMENT_CHARS
        return "…" * starts_late + lead + text[:_FRAGMENT_CHARS] + "…" * ends_early

    shown = [(excerpt(olds, block.old), excerpt(news, block.new)) for block in found[:most]]
    return shown, len(found) - len(shown)


@lru_cache(1024)
def edits(old: str, new: str) -> frozenset[tuple[str, str]]:
    """The words that were replaced, with their replacements, wherever in the text they stand."""
    olds, news, _, _ = _words(old, new)
    return frozenset(
        ("".join(olds[a.start : a.stop]), "".join(news[b.start : b.stop]))
        for a, b in blocks(olds, news)
    )


def _words(old: str, new: str) -> tuple[list[str], list[str], bool, bool]:
    """Both texts as words, and whether a long equal start and a long equal end were left out."""
    head = shared_length(old, new)
    tail = shared_length(old[head:][::-1], new[head:][::-1])
    start, unread = max(0, head - _MARGIN_CHARS), max(0, tail - _MARGIN_CHARS)
    olds, news = (_WORD.findall(text, start, len(text) - unread) for text in (old, new))
    return olds, news, start > 0, unread > 0
