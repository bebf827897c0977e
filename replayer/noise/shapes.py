"""Finds the tokens at which two values differ, and says which are shaped like noise."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from retape.cassettes.identifiers import UUID, ends_with_id_label
from retape.replayer.json_changes import Change
from retape.replayer.noise import clocks

_NUMBER = r"\d+(?:\.\d+)?(?:e-?\d+)?"
_UNIT = r"[nuµm]?s(?:ecs?|econds?)?\b|milliseconds?\b"
_TOKEN = re.compile(
    rf"{clocks.READING.pattern}|\\[nrt]|{_NUMBER}(?=(?:{_UNIT})|(?![\w-]))|[\w-]+|\s+|(?s:.)"
)
_DURATION_NAME = re.compile(r"(?i)(took|elapsed|duration|latency|time|seconds|_m?s)[^\d]{0,8}$")
_PID_OR_PORT_NAME = re.compile(r"(?i)(\bpid|\bport|localhost:|127\.0\.0\.1:)\W{0,4}$")
_TEMP_FOLDER = re.compile(r"(?i)(^|/)(tmp|temp|var/folders)(/[^\s\"']*|\.)$")
LEARN_HINT = "If this value varies by itself, `retape learn` writes a rule for it."
_MAX_CHARS = 200_000


class VaryingToken(NamedTuple):
    first: str
    second: str
    before: str
    """The text before the token, in the first value."""
    after: str
    shape: str | None
    """A regular expression for tokens of this kind, or None if the token is not like noise."""
    is_id: bool = False


def varying(change: Change) -> list[VaryingToken] | None:
    """The tokens that differ, or None if the two values cannot be compared token by token."""
    kinds = {type(change.old), type(change.new)}
    old, new = str(change.old), str(change.new)
    if (kinds != {str} and not kinds <= {int, float}) or len(old) > _MAX_CHARS:
        return None
    olds, news = list(_TOKEN.finditer(old)), list(_TOKEN.finditer(new))
    if len(olds) != len(news):
        return None
    name = next((part for part in reversed(change.path) if isinstance(part, str)), "")
    return list(_varying(old, olds, news, "" if isinstance(change.path, str) else name))


def _varying(
    text: str, olds: list[re.Match[str]], news: list[re.Match[str]], name: str
) -> Iterator[VaryingToken]:
    for old, new in zip(olds, news, strict=True):
        if old[0] != new[0]:
            before, after = text[max(0, old.start() - 200) : old.start()], text[old.end() :][:40]
            shape, is_id = _shape(old[0], new[0], before or f"{name}:", after)
            yield VaryingToken(old[0], new[0], before, after, shape, is_id)


def _shape(a: str, b: str, before: str, after: str) -> tuple[str | None, bool]:
    """A regular expression for both tokens, or None; and whether the tokens are ids."""

    def both(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, a) and re.fullmatch(pattern, b))

    if both(f"(?i){UUID}"):
        return UUID.replace("a-f", "a-f" if a == a.lower() else "A-F"), True
    if (spelling := clocks.spelling(a)) and spelling == clocks.spelling(b):
        if spelling.endswith("date"):
            return None, False  # Today's date needs no rule; another date is a real choice.
        words = re.sub(r"[A-Z][a-z]{2,}", "[A-Z][a-z]+", escape(a))
        return re.sub(r"\d+", r"\\d+", words), False
    if both(_NUMBER):
        if re.match(rf" ?(?:{_UNIT})", after) or _DURATION_NAME.search(before):
            return _NUMBER, False
        if _PID_OR_PORT_NAME.search(before) or (both(r"\d{6,}") and ends_with_id_label(before)):
            return r"\d+", True
        if not both(r"\d{6,}") or not ends_with_id_label(before):
            return None, False
    if not both(r"[\w-]+"):
        return None, False
    prefix = _shared_prefix(a, b)
    tails = a[len(prefix) :], b[len(prefix) :]
    if _TEMP_FOLDER.search(before) or prefix == "tmp":
        return rf"{prefix}[\w-]+", True
    if all(re.fullmatch(UUID, tail) for tail in tails):
        return prefix + UUID, True
    size = len(tails[0])
    if size != len(tails[1]) or size < 6:
        return None, False
    if all(re.fullmatch(r"[0-9a-f]+", tail) for tail in tails) and re.search(r"\d", a + b):
        return f"{prefix}[0-9a-f]{{{size}}}", True
    mixed = re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", "".join(tails))
    return (rf"{prefix}[\w-]{{{size}}}", True) if size >= 8 and mixed else (None, False)


def _shared_prefix(a: str, b: str) -> str:
    """The constant words at the start of an id. Letters shared by chance are not kept."""
    words = re.match(r"(?:[A-Za-z]+[-_])*", a)
    prefix = words[0] if words else ""
    while not b.startswith(prefix):
        prefix = re.sub(r"[A-Za-z]+[-_]$", "", prefix)
    return "tmp" if a.startswith("tmp") and b.startswith("tmp") else prefix


def escape(text: str) -> str:
    """Like `re.escape`, but escapes only what it must, since people read the learned rules."""
    return (
        re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
    )


def looks_like_noise(changes: list[Change]) -> bool:
    found = [varying(change) for change in changes[:20]]
    return bool(found) and all(tokens and all(token.shape for token in tokens) for tokens in found)
