"""Decides whether a difference is noise: a value that the agent generates anew on each run.

A difference is noise only on evidence, and token by token: all the text around the tokens must be
equal. A value that came from a response is never noise; sending a wrong value is a bug.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from urllib.parse import unquote

from retape.cassettes.identifiers import REQUEST_ID_NAME
from retape.cassettes.placeholders import ANONYMOUS, MARK
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import Change, shared_length
from retape.replayer.noise import clock_noise, clocks, rules
from retape.replayer.noise.evidence import Evidence

ID_FIELD = re.compile(rf"(?i)(?:\?|header:|x-|x_|client[-_]?|amzn-|ms-)*(?:{REQUEST_ID_NAME})")
ID_IN_TEXT = re.compile(
    # In prose, "pull request id a1b2c3" and "request id 100234" name things that exist already.
    r"(?i)(?<![a-z_])(?<!pull[ -])(?<!merge[ -])(?![a-z]+ id(?: is|:)? \d+(?![\w-]))"
    rf"(?:x[-_])?(?:{REQUEST_ID_NAME})\\*[\"']?(?: ?[:=] ?| is | )\\*[\"']?"
    r"((?=[\w-]{0,64}\d)[\w-]{6,})"
)
_CREDENTIAL = re.compile(r"[^\s\"'&]{1,4096}")
_EMPTY_VALUES = frozenset({"", "none", "null", "nil", "undefined", "nan", "[object object]"})
_WINDOW_CHARS = 160


class Substitution(NamedTuple):
    """A token of the old run, and the token that the new run has in its place."""

    old: str
    new: str
    kind: Literal["clock", "id", "rule", "credential"]
    persistent: bool = False
    """Whether it holds for the rest of the run, and not only for this request's response."""


type NoiseChanges = dict[Change, list[Substitution]]
"""Changes that are noise, each with the substitutions that explain it."""

type _Bindings = dict[str, str]
type _Token = tuple[int, int, int, Substitution]
"""Start in the old text, end in the old text, end in the new text, and the substitution."""


class NoiseClassifier:
    def __init__(self, old: Evidence, new: Evidence, strict: bool = False) -> None:
        self._old, self._new = old, new
        self._strict = strict
        self.bound: dict[str, str] = {}
        """Maps old value to new value, for each accepted persistent substitution."""
        self._bound_values: set[str] = set()
        self._accepted: set[tuple[str, str]] = set()

    def split(
        self, changes: Sequence[Change], applicable: rules.Applicable, stop_early: bool = False
    ) -> tuple[list[Change], NoiseChanges]:
        """Separates real changes from noise. No substitution is bound until `accept` is called."""
        explained: NoiseChanges = {}
        pending: _Bindings = {}  # Found in these changes, and not accepted yet.
        real = []
        # Id fields first, since the same request may quote an id elsewhere too.
        for change in sorted(changes, key=lambda change: not _is_id_field(change)):
            substitutions = self._explain(change, list(applicable.at(change.path)), pending)
            if substitutions is None:
                real.append(change)
                if stop_early and not applicable.any:
                    return real, {}
            else:
                explained[change] = substitutions
        # A binding found in a later change may explain an earlier change.
        for change in real if pending else ():
            if substitutions := self._explain(change, list(applicable.at(change.path)), pending):
                explained[change] = substitutions
        readings = {
            change: [(s.old, s.new) for s in substitutions if s.kind == "clock"]
            for change, substitutions in explained.items()
        }
        for change in clock_noise.swapped_bounds(readings):
            del explained[change]
        return [change for change in changes if change not in explained], explained

    def between(self, other: "NoiseClassifier") -> "NoiseClassifier":
        """A classifier that compares two replays of one cassette with each other."""
        return NoiseClassifier(self._new, other._new, self._strict)

    def explains(self, old: str, new: str) -> bool:
        return (old, new) in self._accepted or bool(not self._strict and self._clock(old, new, {}))

    def repeats_accepted_noise(self, change: Change) -> bool:
        """Whether a change to an output consists only of substitutions already accepted."""
        found = self._explain(change, [], {}) if self._accepted else None
        return found is not None and all((s.old, s.new) in self._accepted for s in found)

    def accept(self, substitutions: Sequence[Substitution]) -> None:
        for substitution in substitutions:
            self._accepted.add((substitution.old, substitution.new))
            if substitution.persistent:
                self.bound[substitution.old] = substitution.new
                self._bound_values.add(substitution.new)

    def generated_id(self, old: str, new: str, pending: _Bindings) -> Substitution | None:
        empty = old.lower() in _EMPTY_VALUES or new.lower() in _EMPTY_VALUES
        if self._strict or empty or not self._may_bind(old, new, pending):
            return None
        return Substitution(old, new, "id", persistent=True)

    def _may_bind(self, old: str, new: str, pending: _Bindings) -> bool:
        # Bindings are one to one, and never involve a placeholder or a value from a response.
        known = pending.get(old) or self.bound.get(old)
        if known is not None:
            return known == new
        if new in self._bound_values or new in pending.values() or MARK in old + new:
            return False
        return not (self._old.issued(old) or self._new.issued(new))

    def _explain(
        self, change: Change, path_rules: list[Rule], pending: _Bindings
    ) -> list[Substitution] | None:
        old, new = str(change.old), str(change.new)
        if any(rule.pattern is None for rule in path_rules):
            persistent = type(change.old) is type(change.new) is str and is_distinctive(old)
            return [Substitution(old, new, "rule", persistent)]
        kinds = {type(change.old), type(change.new)}
        if kinds != {str} and not kinds <= {int, float}:
            return None
        if _is_id_field(change) and (substitution := self.generated_id(old, new, pending)):
            pending[old] = new
            return [substitution]

        substitutions: list[Substitution] = []
        at_old = at_new = 0
        while True:
            same = shared_length(old, new, at_old, at_new)
            if at_old + same == len(old) and at_new + same == len(new):
                return substitutions
            tokens = self._tokens(old, new, at_old + same, at_new - at_old, path_rules, pending)
            token = next((t for t in tokens if t[0] >= at_old and t[3].old != t[3].new), None)
            if token is None and change.path == "url":
                # %2F and %25 stay escaped, since decoding them would give a different path.
                plain = [unquote(re.sub("%(?=2F|25)", "%25", text)) for text in (old, new)]
                if plain[0] != old and plain[0] != plain[1]:
                    return self._explain(Change("url", *plain), path_rules, pending)
            if token is None:
                return None
            _, at_old, at_new, substitution = token
            substitutions.append(substitution)
            if substitution.persistent:
                pending[substitution.old] = substitution.new

    def _tokens(
        self, old: str, new: str, at: int, shift: int, path_rules: list[Rule], pending: _Bindings
    ) -> Iterator[_Token]:
        """Noise tokens that could explain the difference at `old[at]` and `new[at + shift]`."""

        def aligned(
            olds: Iterator[tuple[int, int]], news: Iterator[tuple[int, int]]
        ) -> Iterator[tuple[int, int, int, str, str]]:
            ends = dict(news)
            for start, end in olds:
                if start <= at <= end and (stop := ends.get(start + shift)) is not None:
                    yield start, end, stop, old[start:end], new[start + shift : stop]

        def near(
            pattern: re.Pattern[str], text: str, at: int, group: int
        ) -> Iterator[tuple[int, int]]:
            found = pattern.finditer(text, max(0, at - _WINDOW_CHARS), at + _WINDOW_CHARS)
            return (match.span(group) for match in found)

        # A credential in the new text, where the old text has a placeholder.
        start = old.find(ANONYMOUS, max(0, at - len(ANONYMOUS) + 1), at + len(ANONYMOUS))
        if start >= 0 and (match := _CREDENTIAL.match(new, start + shift)):
            end = start + len(ANONYMOUS)
            follows = _CREDENTIAL.match(old, end)
            value = match[0].rpartition(follows[0][:8])[0] if follows else match[0]
            if value:
                substitution = Substitution(ANONYMOUS, value, "credential")
                yield start, end, start + shift + len(value), substitution

        # A value that is already bound.
        for known in (pending, self.bound):
            for before, after in reversed(known.items()):
                start = old.find(before, max(0, at - len(before)), at + len(before))
                if start >= 0 and is_distinctive(before) and new.startswith(after, start + shift):
                    substitution = Substitution(before, after, "id", persistent=True)
                    yield start, start + len(before), start + shift + len(after), substitution

        for pattern in (rule.pattern for rule in path_rules if rule.pattern):
            for start, end, stop, a, b in aligned(
                rules.spans(pattern, old), rules.spans(pattern, new)
            ):
                persistent = is_distinctive(a) and not _MEASUREMENT.fullmatch(a)
                if not persistent or self._may_bind(a, b, pending):
                    yield start, end, stop, Substitution(a, b, "rule", persistent)

        if self._strict:
            return
        readings = near(clocks.READING, old, at, 0), near(clocks.READING, new, at + shift, 0)
        for start, end, stop, a, b in aligned(*readings):
            if clock := self._clock(a, b, pending):
                yield start, end, stop, clock
        ids = near(ID_IN_TEXT, old, at, 1), near(ID_IN_TEXT, new, at + shift, 1)
        for start, end, stop, a, b in aligned(*ids):
            if generated := self.generated_id(a, b, pending):
                yield start, end, stop, generated

    def _clock(self, old: str, new: str, pending: _Bindings) -> Substitution | None:
        if (old, new) in self._accepted:
            return Substitution(old, new, "clock")
        if not clock_noise.explains(old, new, self._old, self._new):
            return None
        if clocks.spelling(old) == "uuid":
            bindable = self._may_bind(old, new, pending)
            return Substitution(old, new, "id", persistent=True) if bindable else None
        return Substitution(old, new, "clock")


# A time, a decimal or a quantity such as "250 ms". It may recur by chance, so it is never bound.
_MEASUREMENT = re.compile(r"[\d.,:TZ/ +-]*[.:][\d.,:TZe/ +-]*[a-zµ ]{0,8}|\d{1,9} ?[a-zµ]{0,2}")


def is_distinctive(value: str) -> bool:
    """Whether `value` is long enough that it is unlikely to appear by chance."""
    return len(value) >= 6


def _is_id_field(change: Change) -> bool:
    return isinstance(change.path, tuple) and bool(
        change.path and ID_FIELD.fullmatch(str(change.path[-1]))
    )
