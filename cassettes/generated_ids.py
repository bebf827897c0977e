"""Tells ids that a program generated from ids that someone chose, by their spelling."""

import re
from itertools import zip_longest
from os.path import commonprefix

from retape.cassettes.identifiers import UUID
from retape.startup import lazy_pattern

_PART = lazy_pattern(rf"(?i){UUID}|\d{{4}}-\d\d-\d\d[T _]\d\d[\d:.-]*Z?|\d{{10}}\.\d+|[a-z0-9]+")
_UUID = lazy_pattern(f"(?i){UUID}")
_TIME = lazy_pattern(r"(1[5-9]|2\d)\d{8}(\d{3,9}|\.\d+)?|20\d\d-?\d\d-?\d\d[T _]\d\d[\d:.-]*Z?")
_DATE = lazy_pattern(r"20\d\d[01]\d[0-3]\d")
_HEX = lazy_pattern(r"[0-9a-f]{6,}|[0-9A-F]{6,}")
_ENCODED = lazy_pattern(r"[\w+/=.-]{8,}", re.ASCII)
_WORD = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_UNPRONOUNCEABLE = lazy_pattern(r"(?i)[^aeiouy]{5}|^[^aeiouy]+$|q(?!u)|[jz][^aeiouy]|[^aeiouy]x")
_PLAIN_PART = lazy_pattern(r"\d+|[A-Z]?[a-z]{2,}|[A-Z]{3,}")
_LOST_VALUES = frozenset({"undefined", "unknown", "default"})
_LONGEST = 512
_COUNTER_STEP = 1000
"""Two numbers that lie this close together come from a counter, unless they are times."""


def is_generated(value: str) -> bool:
    """Whether some part of `value` is spelled like a random or time-based id."""
    return len(value) <= _LONGEST and any(map(_is_random, [value, *_PART.findall(value)]))


def is_labelled_uuid(value: str) -> bool:
    """Whether `value` is a UUID after words at most, as the keys that SDKs make up are."""
    return bool(re.fullmatch(f'(?i)"?[a-z_-]{{0,64}}{UUID}"?', value))


def both_generated(old: str, new: str) -> bool:
    """Whether two ids differ only in generated parts. A prefix such as `order-17-` must stay."""
    if max(len(old), len(new)) > _LONGEST or not _LOST_VALUES.isdisjoint((old, new)):
        return False
    pairs = list(zip_longest(_PART.findall(old), _PART.findall(new), fillvalue=""))
    first = next((at for at, (a, b) in enumerate(pairs) if a != b), None)
    if first is None:
        return False
    if _only_generated_parts_differ(pairs):
        return True
    if all(map(_PLAIN_PART.fullmatch, pairs[first])) and all(map(_is_chosen, pairs[first])):
        return False
    # The alphabets of nanoid and base64 include separators, which then fall anywhere.
    return (
        len(old) == len(new)
        and all(_ENCODED.fullmatch(text) and not _UUID.search(text) for text in (old, new))
        and (old + new) not in ((old + new).lower(), (old + new).upper())
        and sum(map(str.__ne__, old, new)) >= 6
        and not (_is_chosen(old) and _is_chosen(new))
        and all(re.search("[A-Z]", text) or not _is_chosen(text) for text in (old, new))
    )


def _only_generated_parts_differ(pairs: list[tuple[str, str]]) -> bool:
    """A short part counts as generated if it follows a generated one, as in `TIME-482`."""
    shortest = None
    for (old, new), following in zip_longest(pairs, pairs[1:], fillvalue=("", "")):
        if _DATE.fullmatch(old) and _DATE.fullmatch(new) and all(map(_is_random, following)):
            shortest = 6
        elif _TIME.fullmatch(old) and _TIME.fullmatch(new):
            shortest = 1
        elif old == new:
            shortest = None
        elif _is_random_pair(old, new):
            shortest = 4
        elif shortest is None or min(len(old), len(new)) < shortest or _are_words(old, new):
            return False
    return True


def _are_words(*parts: str) -> bool:
    return all(part.isalpha() and _is_chosen(part) for part in parts)


def _is_random_pair(old: str, new: str) -> bool:
    if _UUID.fullmatch(old) and _UUID.fullmatch(new):
        return True
    if old.isdecimal() and new.isdecimal():
        return min(len(old), len(new)) >= 6 and abs(int(old) - int(new)) > _COUNTER_STEP
    shared = len(commonprefix([old, new])) + len(commonprefix([old[::-1], new[::-1]]))
    if max(len(old), len(new)) - shared < 4:
        return False
    # A short random id may read as a word by chance. Its partner's length then vouches for it.
    return (any if len(old) == len(new) else all)(map(_is_random, (old, new)))


def _is_random(part: str) -> bool:
    if _UUID.fullmatch(part) or _TIME.fullmatch(part):
        return True
    return bool(_HEX.fullmatch(part)) or (
        len(part) >= 6 and part.isalnum() and not _is_chosen(part)
    )


def _is_chosen(text: str) -> bool:
    """Whether `text` reads as words with a number or two, as `refundOrder17` does."""
    words = _WORD.findall(text)
    odd = sum(len(word) < 3 or bool(_UNPRONOUNCEABLE.search(word)) for word in words)
    in_parts = len(_PART.findall(text)) > 2
    return odd <= in_parts and len(re.findall(r"\d+", text)) <= 2
