"""Recorded values as text of bounded length, with the words that differ picked out."""

import re
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

import msgspec

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.steps import Step
from retape.replayer.changes import ABSENT, Change, shared_length

_PAGE = 1_000_000
"""Characters of recorded values on one page, about."""
_WORD = re.compile(r"\w+|\s+|.")
_MOST_WORDS = 1500


class Span(NamedTuple):
    text: str
    role: Literal["same", "changed", "note"] = "same"


type Text = list[Span]


def allowance(values: int) -> int:
    """How many characters each of so many values on one page may have."""
    return max(200, min(8000, _PAGE // max(1, values)))


def shown(value: Json, limit: int) -> Text:
    return _absent(value) or _window(_spell(value), 0, limit)


def contrasted(old: Json, new: Json, limit: int) -> tuple[Text, Text]:
    """Both values from a little before their first difference, if they cannot be shown whole."""
    if _absent(old) or _absent(new):
        return shown(old, limit), shown(new, limit)
    quoted = isinstance(old, str) != isinstance(new, str)  # Or "1" would look like 1.
    texts = [jsons.spell(v) if quoted and isinstance(v, str) else _spell(v) for v in (old, new)]
    first = shared_length(*texts)
    late = texts[0] != texts[1] and first > limit // 2 and max(map(len, texts)) > limit
    start = first - limit // 4 if late else 0
    parts = [text[start : start + limit] for text in texts]
    marked = _marked(parts[0], parts[1])
    left, right = (_window(t, start, limit, m) for t, m in zip(texts, marked, strict=True))
    return left, right


def change(found: Change, limit: int) -> tuple[Text, Text]:
    left, right = contrasted(found.old, found.new, limit)
    if found.old is ABSENT or found.new is ABSENT:
        left, right = (
            [span._replace(role="changed") if span.role == "same" else span for span in side]
            for side in (left, right)
        )
    return left, right


def gist(step: Step) -> str:
    """A step in a line: what a model said or asked for, and what anything else was given."""
    if step.kind == "model" and isinstance(step.output, dict):
        if isinstance(said := step.output.get("text"), str) and said:
            return " ".join(said[:300].split())
        calls = step.output.get("tool_calls")
        if isinstance(calls, list) and calls:
            names = (str(call.get("name"))[:80] for call in calls[:20] if isinstance(call, dict))
            return f"asks for {', '.join(names)}"
    return jsons.spell(step.args)[:300] if step.args else ""


def _absent(value: Json) -> Text:
    if value is msgspec.UNSET:
        return [Span("not in the trace", "note")]
    return [Span("absent", "note")] if value is ABSENT else []


def _spell(value: Json) -> str:
    if isinstance(value, str):
        return value or '""'
    text = jsons.spell(value)
    try:
        return msgspec.json.format(text, indent=2)
    except (ValueError, msgspec.DecodeError):  # A lone surrogate, or NaN.
        return text


def _window(text: str, start: int, limit: int, spans: Text | None = None) -> Text:
    rest = len(text) - start - limit
    return [
        *[Span(f"{start:,} equal characters before this …\n", "note")] * bool(start),
        *(spans or [Span(text[start : start + limit])]),
        *[Span(f"\n… {rest:,} more characters", "note")] * (rest > 0),
    ]


def _marked(old: str, new: str) -> tuple[Text, Text]:
    """By lines, then by words within the lines that differ."""
    left: Text = []
    right: Text = []
    lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for same, before, after in _blocks(*lines):
        blocks = [(same, before, after)]
        if not same:
            blocks = _blocks(_WORD.findall(before), _WORD.findall(after))
        for equal, *texts in blocks:
            for side, text in zip((left, right), texts, strict=True):
                side.append(Span(str(text), "same" if equal else "changed"))
    return _joined(left), _joined(right)


def _blocks(old: list[str], new: list[str]) -> list[tuple[bool, str, str]]:
    # The matcher's cost grows faster than its input, so it gets only what lies between equal ends.
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    middle = [(False, "".join(left), "".join(right))]
    if len(left) + len(right) <= _MOST_WORDS:
        middle = [
            (tag == "equal", "".join(left[a:b]), "".join(right[c:d]))
            for tag, a, b, c, d in SequenceMatcher(None, left, right).get_opcodes()
        ]
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    return [(True, start, start), *middle, (True, end, end)]


def _joined(spans: Text) -> Text:
    groups = groupby((span for span in spans if span.text), key=lambda span: span.role)
    return [Span("".join(span.text for span in group), role) for role, group in groups]
