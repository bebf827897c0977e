"""Finds the tokens that the patterns of rules allow to differ."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

from retape.cassettes.settings import Rule
from retape.replayer.noise import rules
from retape.replayer.noise.built_in_rules import BuiltInPattern
from retape.replayer.noise.substitutions import (
    Difference,
    Kind,
    Substitution,
    Token,
    is_distinctive,
)
from retape.startup import lazy_pattern

_UNIT = r"(?:[a-zµ%]{1,2}|[KMGT]i?B?|B|bytes|secs?|mins?)"
_QUANTITY = lazy_pattern(
    rf"\s*(?:\d{{1,9}}|\d{{1,3}}(?:,\d{{3}})+|\d*\.\d+)(?: ?{_UNIT}| [a-z]+)?\s*"
    r"|(?:\d{1,4}(?:\.\d+)? ?(?:h|m|min|s|ms) ?){2,4}"
)
_TIME = lazy_pattern(
    r"(?:[A-Z][a-z]{2} +){0,2}[\d,TZ/ +-]*[.:][\d.,:TZe/ +-]*[a-zµ ]{0,8}"
    r"|[A-Z][a-z]{2} +\d\d? +\d{4}"
)


def is_quantity(value: str) -> bool:
    """Whether `value` is a duration, a size or a count. It may recur by chance."""
    return len(value) < 64 and bool(_QUANTITY.fullmatch(value))


def tokens(path_rules: Iterable[Rule], difference: Difference) -> Iterator[Token]:
    old, new, at, shift, _ = difference
    for pattern, spans in _spans(old, *[rule.pattern for rule in path_rules if rule.pattern]):
        index = bisect_right(spans, (at, len(old)))
        for start, end in spans[max(0, index - 8) : index]:
            stop = _ends(pattern, new).get(start + shift) if at <= end else None
            if stop is not None:
                before, after = old[start:end], new[start + shift : stop]
                is_measured = is_quantity(before) or (len(before) < 64 and _TIME.fullmatch(before))
                persistent = is_distinctive(before) and not is_measured
                kind: Kind = "rule"
                if isinstance(pattern, BuiltInPattern):
                    is_id = pattern.spans(old)[start, end]
                    kind, persistent = "built-in", is_id and is_distinctive(before)
                yield Token(start, Substitution(before, after, kind, persistent))


# A text is scanned once for each pattern, however many differences and candidates it has.
@lru_cache(512, typed=True)
def _spans(text: str, *patterns: str) -> list[tuple[str, list[tuple[int, int]]]]:
    """Each pattern that occurs in `text`, with its places in order."""
    return [(p, spans) for p in patterns if (spans := sorted(rules.spans(p, text)))]


@lru_cache(256)
def _ends(pattern: str, text: str) -> dict[int, int]:
    return dict(rules.spans(pattern, text))
