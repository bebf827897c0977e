"""Finds the tokens at which two values differ, and says which are shaped like noise."""

import re
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate
from os.path import commonprefix
from typing import Literal, NamedTuple

from retape.cassettes import jsons
from retape.cassettes.exact_numbers import ExactNumber
from retape.cassettes.identifiers import UUID, ends_with_id_label
from retape.replayer.json_changes import Change
from retape.replayer.noise import clocks
from retape.replayer.text_changes import Block, blocks
from retape.startup import lazy_pattern

_NUMBER = r"\d+(?:\.\d+)?(?:e-?\d+)?"
_UNIT = r" ?(?:[nuµm]?s(?:ecs?|econds?)?|milliseconds?)\b"
TOKEN = lazy_pattern(
    rf"{clocks.READING.pattern}|\\[nrt]|{_NUMBER}(?:{_UNIT}|(?![\w-]))|[\w-]+|\s+|(?s:.)"
)
_DURATION_NAME = lazy_pattern(r"(?i)(took|elapsed|duration|latency|time|seconds|_m?s)[^\d]{0,8}$")
# Words that report how long something took. "timeout" and "duration" also name settings.
_MEASURED = lazy_pattern(
    r"(?i)(?<![a-z_-])(?<!max )(?<!maximum )(?<!target )"
    r"(took|(time[ _]?)?elapsed([ _]?time)?|latency|time[ _]?taken|duration(?=_?ms)"
    r"|(wall|cpu|run|execution|response)[ _]?time"
    r"|(passed|failed|finished|completed|done|built|compiled|ran \d+ \w+) in)"
    r"(_?(m?s|secs?|seconds))?[\s:=\\\"'(]{0,6}$"
)
_PID_OR_PORT_NAME = lazy_pattern(
    r"(?i)((?<![a-z])(p[pg]?ids?|process([ _]?(id|group))?|port)|localhost:|127\.0\.0\.1:|\(node:)"
    r"( is| was)?\W{0,6}$"
)
_TEMP_FOLDER = lazy_pattern(r"(?i)(^|/)(tmp|temp|var/folders)(/[^\s\"']*|\.)$")
LEARN_HINT = "If this value varies by itself, `retape learn` writes a rule for it."
BEFORE_CHARS = 200
_MAX_CHARS = 1_000_000
_MAX_ALIGNED_PAIRS = 40_000


class Shape(NamedTuple):
    """What several values that look like noise have in common."""

    pattern: str
    kind: Literal["id", "path", "clock", "process", "duration", "measurement"]
    """A "process" is a process id or a port. A "measurement" is a duration whose label says that
    it was measured."""
    unit: str = ""
    """The text at the end of each value, which `pattern` leaves out."""


PROCESS_ID = Shape(r"\d+", "process")


class VaryingToken(NamedTuple):
    """One token that differs, or a longer stretch where the tokens cannot be paired."""

    old: str
    new: str
    start: int
    before: str
    """The text before the token, in the old value."""
    after: str
    label: str
    """`before`, or the field's name if the token opens the value."""


def varying(change: Change) -> list[VaryingToken] | None:
    """The tokens that differ, or None unless both values are text or both are numbers."""
    kinds = {type(change.old), type(change.new)}
    old, new = str(change.old), str(change.new)
    is_number = kinds <= {int, float, ExactNumber}
    if (kinds != {str} and not is_number) or max(len(old), len(new)) > _MAX_CHARS:
        return None
    olds, news = ([match[0] for match in TOKEN.finditer(text)] for text in (old, new))
    offsets = list(accumulate(map(len, olds), initial=0))
    fields = () if isinstance(change.path, str) else change.path
    name = next((part for part in reversed(fields) if isinstance(part, str)), "")

    def token(block: Block) -> VaryingToken:
        start, end = offsets[block.old.start], offsets[block.old.stop]
        before, after = old[max(0, start - BEFORE_CHARS) : start], old[end : end + 40]
        value = "".join(news[block.new.start : block.new.stop])
        return VaryingToken(old[start:end], value, start, before, after, before or f"{name}:")

    if len(olds) == len(news):
        # In repetitive text, pairing by position is surer than a search for equal stretches.
        whole = Block(range(len(olds)), range(len(news)))
        found = list(map(token, _by_position(olds, news, whole)))
        if all(shape((t.old, t.new), t.label) for t in found):
            return found
    return [token(part) for block in blocks(olds, news) for part in _paired(olds, news, block)]


def _by_position(olds: list[str], news: list[str], block: Block) -> Iterator[Block]:
    for a, b in zip(block.old, block.new, strict=True):
        if olds[a] != news[b]:
            yield Block(range(a, a + 1), range(b, b + 1))


def _paired(olds: list[str], news: list[str], block: Block) -> Iterator[Block]:
    """Splits a block into single tokens, as far as they can be paired."""
    parts = [block]
    sizes = len(block.old), len(block.new)
    if sizes[0] != sizes[1] and sizes[0] * sizes[1] <= _MAX_ALIGNED_PAIRS:
        sides = [olds[at] for at in block.old], [news[at] for at in block.new]
        opcodes = SequenceMatcher(None, *sides, autojunk=False).get_opcodes()
        parts = [Block(block.old[a:b], block.new[c:d]) for _, a, b, c, d in opcodes]
    for part in parts:
        yield from _by_position(olds, news, part) if len(part.old) == len(part.new) else [part]


def shape(values: Sequence[str], label: str) -> Shape | None:
    """The shape of all `values`, which follow the text `label`; None if they are not like noise."""

    def all_match(pattern: str, texts: Sequence[str] = values) -> bool:
        return all(re.fullmatch(pattern, text) for text in texts)

    first = values[0]
    if all_match(f"(?i){UUID}"):
        return Shape(UUID.replace("a-f", "a-f" if first == first.lower() else "A-F"), "id")
    if (spelling := clocks.spelling(first)) and all(clocks.spelling(v) == spelling for v in values):
        if spelling.endswith("date"):
            return None  # Today's date needs no rule; another date is a real choice.
        words = re.sub(r"[A-Z][a-z]{2,}", "[A-Z][a-z]+", escape(first))
        return Shape(re.sub(r"\d+", r"\\d+", words), "clock")
    if all_match(f"{_NUMBER}(?:{_UNIT})?"):
        if all_match(r"\d+") and _PID_OR_PORT_NAME.search(label):
            return PROCESS_ID
        if all_match(r"\d{6,}") and ends_with_id_label(label):
            return Shape(r"\d+", "id")
        return _duration(values, label)
    if not all_match(r"[\w-]+"):
        return None
    prefix = _shared_prefix(values)
    tails = [value[len(prefix) :] for value in values]
    if _TEMP_FOLDER.search(label) or prefix == "tmp":
        return Shape(rf"{prefix}[\w-]+", "path")
    if all_match(UUID, tails):
        return Shape(prefix + UUID, "id")
    size, joined = len(tails[0]), "".join(tails)
    if size < 6 or any(len(tail) != size for tail in tails):
        return None
    if all_match("[0-9a-f]+", tails) and re.search(r"\d", joined):
        return Shape(f"{prefix}[0-9a-f]{{{size}}}", "id")
    mixed = re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", joined)
    return Shape(rf"{prefix}[\w-]{{{size}}}", "id") if size >= 8 and mixed else None


def _duration(values: Sequence[str], label: str) -> Shape | None:
    units = sorted({re.sub(f"^{_NUMBER}", "", value) for value in values})
    measured = _MEASURED.search(label)
    if not (measured or all(units) or _DURATION_NAME.search(label)):
        return None
    kind: Literal["measurement", "duration"] = "measurement" if measured else "duration"
    if len(units) == 1:
        return Shape(_NUMBER, kind, units[0])
    return Shape(f"{_NUMBER}(?:{'|'.join(reversed(units))})", kind)


def _shared_prefix(values: Sequence[str]) -> str:
    """The constant words at the start of an id. Letters shared by chance are not kept."""
    words = re.match(r"(?:[A-Za-z]+[-_])*", commonprefix(values))
    prefix = words[0] if words else ""
    return "tmp" if all(value.startswith("tmp") for value in values) else prefix


def escape(text: str) -> str:
    """Like `re.escape`, but escapes only what it must, since people read the learned rules."""
    return (
        re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
    )


def looks_like_noise(changes: list[Change]) -> bool:
    return bool(changes) and all(
        not isinstance(c.old, dict | list)
        and not isinstance(c.new, dict | list)
        and _has_noise_shapes(c.path, c.old, c.new)
        for c in changes[:20]
    )


# Each turn of a conversation repeats the changes of the turn before.
@lru_cache(256, typed=True)
def _has_noise_shapes(path: jsons.Path | str, old: Hashable, new: Hashable) -> bool:
    tokens = varying(Change(path, old, new)) or ()
    return bool(tokens) and all(shape((token.old, token.new), token.label) for token in tokens)
