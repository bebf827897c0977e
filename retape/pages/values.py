"""Recorded values as text of bounded length, with the words that differ highlighted."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

import msgspec

from retape.cassettes import jsons
from retape.cassettes.jsons import shared_length
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Step
from retape.replayer import text_changes
from retape.replayer.json_changes import ABSENT, Change
from retape.reports.text import plain

_PAGE_CHARS = 1_000_000
"""Roughly how many characters of recorded values one page may hold."""
_WORD = re.compile(r"\w+|\s+|.")
_SENTENCE_END = re.compile(r"(?<=\n)|(?<=\\n|\. )")  # A prompt in JSON is one long line.
_MAX_DIFF_TOKENS = 1500
_FRAGMENT_CHARS = 200
_LINE_BREAK = re.compile(r"(\n\s*)")


class Span(NamedTuple):
    text: str
    role: Literal["same", "changed", "note"] = "same"


type Text = list[Span]


def chars_per_value(values: int) -> int:
    """The length limit for each value on a page that shows this many `values`."""
    return max(200, min(8000, _PAGE_CHARS // max(1, values)))


def shown(value: Json, limit: int | None = None) -> Text:
    if absent := _absent(value):
        return absent
    text = _text(value)
    return _with_notes([Span(text[:limit])], 0, 0 if limit is None else len(text) - limit)


def contrasted(old: Json, new: Json, limit: int) -> tuple[Text, Text]:
    """Both values with their differences marked.

    Long values start near the first difference, or are excerpts if the differences are far apart.
    """
    if _absent(old) or _absent(new):
        return shown(old, limit), shown(new, limit)
    quoted = isinstance(old, str) != isinstance(new, str)  # Quotes tell "1" from 1.
    texts = [jsons.spell(v) if quoted and isinstance(v, str) else _text(v) for v in (old, new)]
    first = shared_length(texts[0], texts[1])
    skips_start = texts[0] != texts[1] and first > limit // 2 and max(map(len, texts)) > limit
    start = first - limit // 4 if skips_start else 0
    # If only a shared ending would be cut off, both texts are cut at the same point of that ending.
    ending = shared_length(texts[0][::-1], texts[1][::-1])
    unshown = max(map(len, texts)) - start - limit
    cut_in_shared_ending = 0 < unshown <= min(ending, min(map(len, texts)) - first)
    if unshown > 0 and not cut_in_shared_ending:
        pairs, more = text_changes.fragments(texts[0], texts[1], max(2, limit // _FRAGMENT_CHARS))
        if len(pairs) > 1:
            return _fragments(pairs, more)
    ends = [len(text) - unshown if cut_in_shared_ending else start + limit for text in texts]
    left, right = _mark_differences(texts[0][start : ends[0]], texts[1][start : ends[1]])
    return _with_notes(left, start, len(texts[0]) - ends[0]), _with_notes(
        right, start, len(texts[1]) - ends[1]
    )


def change(found: Change, limit: int) -> tuple[Text, Text]:
    texts = [value for value in (found.old, found.new) if isinstance(value, str)]
    if len(texts) == 2 and texts[0] != texts[1] and max(map(len, texts)) > limit:
        return _fragments(*found.fragments())
    left, right = contrasted(found.old, found.new, limit)
    if found.old is ABSENT or found.new is ABSENT:
        left, right = (
            _merge_spans([Span(s.text, "changed") if s.role == "same" else s for s in side])
            for side in (left, right)
        )
    return left, right


def _fragments(pairs: list[tuple[str, str]], more: int) -> tuple[Text, Text]:
    """Each place at which two long texts differ, on a line of its own."""
    sides: tuple[Text, Text] = [], []
    for old, new in pairs:
        ends = [(text.startswith("…"), text.endswith("…")) for text in (old, new)]
        marked = _mark_differences(*(t.removeprefix("…").removesuffix("…") for t in (old, new)))
        for side, spans, (before, after) in zip(sides, marked, ends, strict=True):
            side += [Span("…" * before, "note"), *spans, Span("…" * after + "\n", "note")]
    rest = [Span(f"and {more:,} more in this text", "note")] * bool(more)
    left, right = ([span for span in side + rest if span.text] for side in sides)
    return left, right


def gist(step: Step) -> str:
    """A one-line summary: a model's text or tool calls, or any other step's arguments."""
    if step.kind == "model" and step.failed:
        return "no answer"
    if step.kind == "model" and isinstance(step.output, dict):
        if isinstance(said := step.output.get("text"), str) and said:
            return " ".join(said[:300].split())
        calls = step.output.get("tool_calls")
        if isinstance(calls, list) and calls:
            names = (str(call.get("name"))[:80] for call in calls[:20] if isinstance(call, dict))
            return f"asks for {', '.join(names)}"
    return jsons.spell(step.args)[:300] if step.args else ""


def gists(old: Step | None, new: Step | None, width: int) -> tuple[Text, Text]:
    """Both gists, marked before they are cut to `width`, so that a cut is not a difference."""
    before, after = (plain(gist(step)) if step else "" for step in (old, new))
    sides = _mark_differences(before, after) if old and new else ([Span(before)], [Span(after)])
    return _clipped(sides[0], width), _clipped(sides[1], width)


def _clipped(spans: Text, width: int) -> Text:
    kept: Text = []
    for span in spans:
        if len(span.text) > width:
            return [*kept, *[Span(span.text[:width], span.role)] * (width > 0), Span("…")]
        kept.append(span)
        width -= len(span.text)
    return kept


def _absent(value: Json) -> Text:
    if value is msgspec.UNSET:
        return [Span("not in the trace", "note")]
    return [Span("absent", "note")] if value is ABSENT else []


def _text(value: Json) -> str:
    if isinstance(value, str):
        return value or '""'
    text = jsons.spell(value)
    try:
        return msgspec.json.format(text, indent=2)
    except (ValueError, msgspec.DecodeError):  # A lone surrogate, or NaN.
        return text


def _with_notes(spans: Text, before: int, after: int) -> Text:
    """`spans` with notes of how many characters were cut `before` and `after` them."""
    return [
        *[Span(f"{before:,} equal characters before this …\n", "note")] * (before > 0),
        *spans,
        *[Span(f"\n… {after:,} more characters", "note")] * (after > 0),
    ]


def _mark_differences(old: str, new: str) -> tuple[Text, Text]:
    """Marks the differences: first by line and sentence, then by word in those that differ."""
    left: Text = []
    right: Text = []
    lines = _SENTENCE_END.split(old), _SENTENCE_END.split(new)
    for same, before, after in _blocks(*lines):
        blocks = [(same, before, after)]
        if not same:
            blocks = _blocks(_WORD.findall(before), _WORD.findall(after))
        for equal, *texts in blocks:
            for side, text in zip((left, right), texts, strict=True):
                side.append(Span(str(text), "same" if equal else "changed"))
    return _merge_spans(left), _merge_spans(right)


def _blocks(old: list[str], new: list[str]) -> list[tuple[bool, str, str]]:
    """The two texts split into blocks of (is equal, old text, new text)."""
    # SequenceMatcher is slower than linear, so the common prefix and suffix are removed first.
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(left) + len(right) <= _MAX_DIFF_TOKENS:
        middle = [
            (tag == "equal", "".join(left[a:b]), "".join(right[c:d]))
            for tag, a, b, c, d in SequenceMatcher(None, left, right).get_opcodes()
        ]
    else:
        middle = list(_coarse_blocks(left, right))
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    return [(True, start, start), *middle, (True, end, end)]


def _coarse_blocks(old: list[str], new: list[str]) -> Iterator[tuple[bool, str, str]]:
    """Like `_blocks`, in linear time. Differences that are close together become one block."""
    at = 0
    for before, after in text_changes.blocks(old, new):
        same, at = "".join(old[at : before.start]), before.stop
        yield True, same, same
        yield False, "".join(old[before.start : at]), "".join(new[after.start : after.stop])
    yield True, "".join(old[at:]), "".join(old[at:])


def _merge_spans(spans: Text) -> Text:
    """Merges spans into one for each changed phrase. Line breaks and indents stay unmarked."""
    spans = [span for span in spans if span.text]
    for at in range(1, len(spans) - 1):
        if spans[at].text == " " and spans[at - 1].role == spans[at + 1].role == "changed":
            spans[at] = Span(" ", "changed")
    joined = []
    for role, group in groupby(spans, key=lambda span: span.role):
        text = "".join(span.text for span in group)
        pieces = _LINE_BREAK.split(text) if role == "changed" and text.strip() else [text]
        joined += [
            Span(piece, "same" if n % 2 else role) for n, piece in enumerate(pieces) if piece
        ]
    return joined
