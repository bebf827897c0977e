"""Replaces text that may be split across the chunks of a stream."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from retape.cassettes.http import framing
from retape.startup import lazy_pattern

type Span = tuple[int, int, bytes]
"""Start, end and replacement."""

type Search = Callable[[bytes], Sequence[Span]]
"""Gives the spans to replace in some text, in order and without overlaps."""

# The fields in which providers stream text a few characters at a time.
_DELTA = lazy_pattern(
    rb'"(arguments|content|delta|input|partial_json|reasoning|reasoning_content|response|text'
    rb'|thinking)": ?"((?:[^"\\]++|\\.)*+)"'
)


def replace(parts: Sequence[bytes], search: Search) -> list[bytes]:
    """`parts` with what `search` finds replaced, in their bytes and in the text they stream."""

    def change(pieces: Sequence[bytes]) -> list[bytes]:
        # Deltas first: replacing the start of a split value would hide the rest of it.
        pieces = replace_in_deltas(pieces, search)
        return _splice(pieces, search(b"".join(pieces)))

    return framing.rewrite(parts, change)


def replace_in_deltas(parts: Sequence[bytes], search: Search) -> Sequence[bytes]:
    """`parts` with replacements in the text that their delta fields spell when joined."""
    return _splice(parts, _in_deltas(b"".join(parts), search)) if len(parts) > 1 else parts


def _in_deltas(body: bytes, search: Search) -> list[Span]:
    fields: dict[bytes, list[re.Match[bytes]]] = {}
    for match in _DELTA.finditer(body):
        fields.setdefault(match[1], []).append(match)
    spans: list[Span] = []
    for matches in fields.values():
        before = [match[2] for match in matches]
        after = _splice(before, search(b"".join(before)))
        spans += [
            (*match.span(2), new)
            for match, new in zip(matches, after, strict=True)
            if new != match[2]
        ]
    return sorted(spans)


def _splice(parts: Sequence[bytes], spans: Sequence[Span]) -> list[bytes]:
    """Applies `spans` to the joined parts. A replacement goes where its span starts."""
    if not spans:
        return list(parts)
    whole = b"".join(parts)
    ends = list(accumulate(map(len, parts)))
    out: list[list[bytes]] = [[] for _ in parts]

    def copy(start: int, stop: int) -> None:
        while start < stop:
            index = bisect_right(ends, start)
            out[index].append(whole[start : min(stop, ends[index])])
            start = ends[index]

    done = 0
    for start, end, replacement in spans:
        copy(done, start)
        out[bisect_right(ends, start)].append(replacement)
        done = end
    copy(done, len(whole))
    return [b"".join(pieces) for pieces in out]


def apart(spans: Iterable[Span]) -> list[Span]:
    """`spans` in order. Overlapping spans merge, and the first and longest gives the text."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not merged or span[0] >= merged[-1][1]:
            merged.append(span)
        elif span[1] > merged[-1][1]:
            merged[-1] = (merged[-1][0], span[1], merged[-1][2])
    return merged
