"""Decides whether a difference is only a value that the agent makes up anew on each run.

A difference is noise only on evidence, and token by token: all the text around the tokens must be
equal. A value that came from a response is never noise; sending the wrong one is a bug.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from urllib.parse import unquote

from retape.cassettes.identifiers import REQUEST_ID_NAME
from retape.cassettes.placeholders import ANONYMOUS, MARK
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import Change, shared_length
from retape.replayer.noise import clocks, rules
from retape.replayer.noise.evidence import Evidence

ID_FIELD = re.compile(rf"(?i)(?:\?|header:|x-|x_|client[-_]?|amzn-|ms-)*(?:{REQUEST_ID_NAME})")
ID_IN_TEXT = re.compile(
    # In prose, "pull request id a1b2c3" and "request id 100234" name things that exist already.
    r"(?i)(?<![a-z_])(?<!pull[ -])(?<!merge[ -])(?![a-z]+ id(?: is|:)? \d+(?![\w-]))"
    rf"(?:x[-_])?(?:{REQUEST_ID_NAME})\\*[\"']?(?: ?[:=] ?| is | )\\*[\"']?"
    r"((?=[\w-]{0,64}\d)[\w-]{6,})"
)
_CREDENTIAL = re.compile(r"[^\s\"'&]{1,4096}")
_NO_VALUE = frozenset({"", "none", "null", "nil", "undefined", "nan", "[object object]"})
_WINDOW = 160


class Swap(NamedTuple):
    old: str
    new: str
    kind: Literal["clock", "id", "rule", "credential"]
    lasting: bool = False
    """Bound for the rest of the run, not only for this request's own response."""


type Noted = dict[Change, list[Swap]]
"""Changes that are noise, each with the swaps that explain it."""

type _Token = tuple[int, int, int, Swap]
"""A swap, with where it starts in the old text, and where it ends in the old and the new."""


class NoiseClassifier:
    def __init__(self, old: Evidence, new: Evidence, strict: bool = False) -> None:
        self._old, self._new = old, new
        self._strict = strict
        self.bound: dict[str, str] = {}
        """The new value for each old one that lasts."""
        self._taken: set[str] = set()
        self._accepted: set[tuple[str, str]] = set()

    def split(
        self, changes: Sequence[Change], applicable: rules.Applicable, all_or_none: bool = False
    ) -> tuple[list[Change], Noted]:
        """The real changes, and the swaps behind each of the others. Nothing is bound yet."""
        explained: Noted = {}
        trial: dict[str, str] = {}
        real = []
        # Id fields first, since the same request may quote an id elsewhere too.
        for change in sorted(changes, key=lambda change: not _is_id_field(change)):
            swaps = self._explain(change, list(applicable.at(change.path)), trial)
            if swaps is None:
                real.append(change)
                if all_or_none and not applicable.any:
                    return real, {}
            else:
                explained[change] = swaps
        for change in real if trial else ():
            if swaps := self._explain(change, list(applicable.at(change.path)), trial):
                explained[change] = swaps
        return [change for change in changes if change not in explained], explained

    def between(self, other: "NoiseClassifier") -> "NoiseClassifier":
        """For comparing this replay with another of the same cassette."""
        return NoiseClassifier(self._new, other._new, self._strict)

    def explains(self, old: str, new: str) -> bool:
        return (old, new) in self._accepted or bool(not self._strict and self._clock(old, new, {}))

    def only_echoes(self, change: Change) -> bool:
        """Whether a change to an output does no more than repeat values already accepted."""
        swaps = self._explain(change, [], {}) if self._accepted else None
        return swaps is not None and all((s.old, s.new) in self._accepted for s in swaps)

    def accept(self, swaps: Sequence[Swap]) -> None:
        for swap in swaps:
            self._accepted.add((swap.old, swap.new))
            if swap.lasting:
                self.bound[swap.old] = swap.new
                self._taken.add(swap.new)

    def made_up_id(self, old: str, new: str, trial: dict[str, str]) -> Swap | None:
        lost = old.lower() in _NO_VALUE or new.lower() in _NO_VALUE
        if self._strict or lost or not self._may_bind(old, new, trial):
            return None
        return Swap(old, new, "id", lasting=True)

    def _may_bind(self, old: str, new: str, trial: dict[str, str]) -> bool:
        known = trial.get(old) or self.bound.get(old)
        if known is not None:
            return known == new
        if new in self._taken or new in trial.values() or MARK in old + new:
            return False
        return not (self._old.issued(old) or self._new.issued(new))

    def _explain(self, change: Change, own: list[Rule], trial: dict[str, str]) -> list[Swap] | None:
        old, new = str(change.old), str(change.new)
        if any(rule.pattern is None for rule in own):
            lasting = type(change.old) is type(change.new) is str and is_distinctive(old)
            return [Swap(old, new, "rule", lasting)]
        kinds = {type(change.old), type(change.new)}
        if kinds != {str} and not kinds <= {int, float}:
            return None
        if _is_id_field(change) and (swap := self.made_up_id(old, new, trial)):
            trial[old] = new
            return [swap]

        swaps: list[Swap] = []
        at_old = at_new = 0
        while True:
            same = shared_length(old, new, at_old, at_new)
            if at_old + same == len(old) and at_new + same == len(new):
                return swaps
            tokens = self._tokens(old, new, at_old + same, at_new - at_old, own, trial)
            token = next((t for t in tokens if t[0] >= at_old and t[3].old != t[3].new), None)
            if token is None and change.path == "url":
                # An escaped slash or percent sign stays escaped, as it means another path.
                plain = [unquote(re.sub("%(?=2F|25)", "%25", text)) for text in (old, new)]
                if plain[0] != old and plain[0] != plain[1]:
                    return self._explain(Change("url", *plain), own, trial)
            if token is None:
                return None
            _, at_old, at_new, swap = token
            swaps.append(swap)
            if swap.lasting:
                trial[swap.old] = swap.new

    def _tokens(
        self, old: str, new: str, at: int, shift: int, own: list[Rule], trial: dict[str, str]
    ) -> Iterator[_Token]:
        """The noise that could account for a difference at `at`, which is `at + shift` in `new`."""

        def both(
            olds: Iterator[tuple[int, int]], news: Iterator[tuple[int, int]]
        ) -> Iterator[tuple[int, int, int, str, str]]:
            ends = dict(news)
            for start, end in olds:
                if start <= at <= end and (stop := ends.get(start + shift)) is not None:
                    yield start, end, stop, old[start:end], new[start + shift : stop]

        def near(
            pattern: re.Pattern[str], text: str, at: int, group: int
        ) -> Iterator[tuple[int, int]]:
            found = pattern.finditer(text, max(0, at - _WINDOW), at + _WINDOW)
            return (match.span(group) for match in found)

        start = old.find(ANONYMOUS, max(0, at - len(ANONYMOUS) + 1), at + len(ANONYMOUS))
        if start >= 0 and (match := _CREDENTIAL.match(new, start + shift)):
            end = start + len(ANONYMOUS)
            follows = _CREDENTIAL.match(old, end)
            value = match[0].rpartition(follows[0][:8])[0] if follows else match[0]
            if value:
                yield start, end, start + shift + len(value), Swap(ANONYMOUS, value, "credential")

        for known in (trial, self.bound):
            for before, after in reversed(known.items()):
                start = old.find(before, max(0, at - len(before)), at + len(before))
                if start >= 0 and is_distinctive(before) and new.startswith(after, start + shift):
                    swap = Swap(before, after, "id", lasting=True)
                    yield start, start + len(before), start + shift + len(after), swap

        for pattern in (rule.pattern for rule in own if rule.pattern):
            for start, end, stop, a, b in both(
                rules.spans(pattern, old), rules.spans(pattern, new)
            ):
                lasting = is_distinctive(a) and not _MEASURE.fullmatch(a)
                if not lasting or self._may_bind(a, b, trial):
                    yield start, end, stop, Swap(a, b, "rule", lasting)

        if self._strict:
            return
        readings = near(clocks.READING, old, at, 0), near(clocks.READING, new, at + shift, 0)
        for start, end, stop, a, b in both(*readings):
            if clock := self._clock(a, b, trial):
                yield start, end, stop, clock
        ids = near(ID_IN_TEXT, old, at, 1), near(ID_IN_TEXT, new, at + shift, 1)
        for start, end, stop, a, b in both(*ids):
            if made_up := self.made_up_id(a, b, trial):
                yield start, end, stop, made_up

    def _clock(self, old: str, new: str, trial: dict[str, str]) -> Swap | None:
        if (old, new) in self._accepted:
            return Swap(old, new, "clock")
        spelling = clocks.spelling(old)
        if spelling != clocks.spelling(new):
            return None
        if not (self._old.span.holds(old) and self._new.span.holds(new)):
            return None
        if spelling == "uuid":
            return Swap(old, new, "id", lasting=True) if self._may_bind(old, new, trial) else None
        # A date or a whole second may be in an earlier response by chance. A finer one is quoted.
        issued = self._old.issued(old), self._new.issued(new)
        if all(issued) or (any(issued) and _FINE.search(old if issued[0] else new)):
            return None
        return Swap(old, new, "clock")


_FINE = re.compile(r":\d\d[.,]\d{3}|^1\d{9}\.?\d{3}")
_MEASURE = re.compile(r"[\d.,:TZ/ +-]*[.:][\d.,:TZe/ +-]*[a-zµ ]{0,8}|\d{1,9} ?[a-zµ]{0,2}")


def is_distinctive(value: str) -> bool:
    """Whether `value` is long enough to mean one thing wherever it appears."""
    return len(value) >= 6


def _is_id_field(change: Change) -> bool:
    return isinstance(change.path, tuple) and bool(
        change.path and ID_FIELD.fullmatch(str(change.path[-1]))
    )
