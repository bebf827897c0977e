"""Pairs the random ids and temporary names of two runs, whole or cut short.

A cassette holds only the parts of such values that the agent sent. A replay knows its own values
whole, from the shim log.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from retape.cassettes import identifiers
from retape.replayer.noise.substitutions import Bindings, Difference, Substitution, Token
from retape.startup import lazy_pattern

SHORTEST_PART = 4
LONGEST_PART = 64
UUID = lazy_pattern(identifiers.UUID)

_MAX_CHANCE = 1 / 200
_INTEGER = lazy_pattern(r"[0-9]{33,39}")
# A recorded part may have taken in a few neighbours that continued the value by chance.
_TRIMS = sorted(((left, right) for left in range(3) for right in range(4)), key=sum)


def forms(value: str) -> list[str]:
    """The ways to write a whole value. Each position is the same way for every UUID."""
    if not UUID.fullmatch(value):
        return [value]
    digits = value.replace("-", "")
    return [value, digits, value.upper(), digits.upper(), str(int(digits, 16))]


def is_evidence(part: str, form: str, value_count: int) -> bool:
    """Whether `part` is unlikely to be in `form` by chance, when a run has this many values."""
    if part == form:
        return True
    alphabet = 36 if len(form) < 32 else 10 if form.isdecimal() else 16
    places = 2 if form.startswith(part) or form.endswith(part) else len(form)
    length = len(part.replace("-", ""))
    return length >= SHORTEST_PART and places * value_count <= _MAX_CHANCE * alphabet**length


def implied(substitution: Substitution) -> Iterator[Substitution]:
    """The other ways in which an answer may write a UUID that is bound whole."""
    old, new = map(_as_uuid, substitution[:2])
    if old and new:
        pairs = [*zip(forms(old), forms(new), strict=True), (old[:8], new[:8])]
        yield from (Substitution(a, b, "generated", persistent=True) for a, b in pairs)


class Generated:
    def __init__(
        self, old: Iterable[str], new: Callable[[int], Sequence[str]], from_traces: bool = False
    ) -> None:
        """`new` gives the new run's values so far, less as many as its argument says.

        With `from_traces`, both runs have ended, so a response may hold a value as a mere echo.
        """
        self._from_traces = from_traces
        self._parts = {part for part in old if SHORTEST_PART <= len(part) <= LONGEST_PART}
        self._lengths = sorted(set(map(len, self._parts)), reverse=True)
        self._read_values = new
        self._value_count = 0
        self._values: dict[str, str] = {}
        """Maps each form of each new value to the value."""
        self._lines = bytearray(b"\n")

    def tokens(
        self, difference: Difference, bindings: Bindings, issued: Callable[[str], bool]
    ) -> Iterator[Token]:
        """`issued` says whether the old run got a value from a response."""
        for start, part in self.parts_at(difference):
            for offset, before, after in _candidates(
                part, difference.new, start + difference.shift
            ):
                if form := self._form_holding(after):
                    if self._may_pair(part, before, after, form, bindings, issued):
                        found = Substitution(before, after, "generated", persistent=True)
                        yield Token(start + offset, found)
                    break

    def parts_at(self, difference: Difference) -> Iterator[tuple[int, str]]:
        """The old run's generated parts in which the difference lies, each with its start."""
        old, _, at, _, floor = difference
        for length in self._lengths:
            for start in range(max(floor, at - length + 1), at + 1):
                part = old[start : start + length]
                if len(part) == length and part in self._parts:
                    yield start, part

    def _form_holding(self, part: str) -> str | None:
        for value in self._read_values(self._value_count):
            self._value_count += 1
            for form in forms(value):
                self._values[form] = value
                self._lines += f"{form}\n".encode()
        if part in self._values:
            return part
        if not re.fullmatch(r"[\w-]+", part, re.ASCII):
            return None
        for wanted in (f"\n{part}", f"{part}\n", part):
            if (at := self._lines.rfind(wanted.encode())) >= 0:
                start, end = self._lines.rfind(b"\n", 0, at + 1), self._lines.find(b"\n", at + 1)
                form = self._lines[start + 1 : end].decode()
                return form if is_evidence(part, form, self._value_count) else None
        return None

    def _may_pair(
        self,
        part: str,
        old: str,
        new: str,
        form: str,
        bindings: Bindings,
        issued: Callable[[str], bool],
    ) -> bool:
        if known := bindings.get(old):
            return known.new == new
        if len(form) >= 32 and not _spelled_alike(old, new):
            return False
        # Parts of one old value must become the same parts of one new value, and the reverse.
        relatives = [known[:2] for p in self._families[part] if (known := bindings.get(p))]
        is_known = bool(relatives)
        for whole in forms(self._values[form]):
            for size in range(SHORTEST_PART, len(whole) + 1):
                for piece in (whole[:size], whole[-size:]):
                    if before := bindings.old_of(piece):
                        relatives.append((before, piece))
        if bindings.old_of(new) or not all(_agree((old, new), other) for other in relatives):
            return False
        return is_known or self._from_traces or not issued(old)

    @cached_property
    def _families(self) -> dict[str, list[str]]:
        """For each old part, the parts that come from the same value."""
        families: dict[str, list[str]] = {}
        by_start: dict[str, list[str]] = {}
        shortest = min(len(_plain(part)) for part in self._parts)
        for part in sorted(self._parts, key=lambda part: (-len(_plain(part)), part)):
            plain = _plain(part)
            longer = (p for p in by_start.get(plain[:shortest], ()) if plain in _plain(p))
            if root := next(longer, None):
                families[part] = families[root]
            else:
                families[part] = []
                for at in range(len(plain) - shortest + 1):
                    by_start.setdefault(plain[at : at + shortest], []).append(part)
            families[part].append(part)
        return families


def _candidates(part: str, new: str, start: int) -> Iterator[tuple[int, str, str]]:
    """Yields an offset in `part`, the old text from there, and the new text in its place."""
    if _INTEGER.fullmatch(part) and (number := _INTEGER.match(new, start)):
        yield 0, part, number[0]
    for left, right in _TRIMS:
        before = part[left : len(part) - right]
        after = new[start + left : start + len(part) - right]
        same_ends = new.startswith(part[:left] + after + part[len(part) - right :], start)
        if same_ends and len(before) == len(after) >= SHORTEST_PART:
            yield left, before, after


def _spelled_alike(old: str, new: str) -> bool:
    """Whether two parts of UUIDs have the same letter case, and their dashes in the same places."""
    both = old + new
    dashes = [[at for at, char in enumerate(text) if char == "-"] for text in (old, new)]
    return both in (both.lower(), both.upper()) and dashes[0] == dashes[1]


def _agree(one: tuple[str, str], other: tuple[str, str]) -> bool:
    """Whether the shorter pair lies at one place in the longer on both sides, or on neither."""
    pairs = ([_plain(text) for text in pair] for pair in (one, other))
    short, long = sorted(pairs, key=lambda pair: len(pair[0]))
    at = long[0].find(short[0])
    return long[1].startswith(short[1], at) if at >= 0 else short[1] not in long[1]


def _plain(part: str) -> str:
    return f"{int(part):032x}" if _INTEGER.fullmatch(part) else part.replace("-", "").lower()


def _as_uuid(text: str) -> str | None:
    digits = _plain(text)
    value = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
    return value if UUID.fullmatch(value) else None
