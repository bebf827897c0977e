"""Decides whether a difference is noise: a value that the agent generates anew on each run.

A difference is noise only on evidence, and token by token: all the text around the tokens must be
equal. A value that came from a response is never noise; sending a wrong value is a bug.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from retape.cassettes.exact_numbers import ExactNumber
from retape.cassettes.generated_ids import both_generated
from retape.cassettes.jsons import shared_length
from retape.cassettes.placeholders import holds
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import Change
from retape.replayer.noise import (
    clock_noise,
    clocks,
    generated,
    rule_tokens,
    rules,
    structure,
    text_tokens,
)
from retape.replayer.noise.evidence import Evidence
from retape.replayer.noise.folders import Folders
from retape.replayer.noise.generated import Generated
from retape.replayer.noise.resynchronising import Resynchroniser
from retape.replayer.noise.substitutions import Bindings, Difference, Token, is_distinctive
from retape.replayer.noise.substitutions import NoiseChanges as NoiseChanges
from retape.replayer.noise.substitutions import Substitution as Substitution
from retape.replayer.noise.text_tokens import ID_FIELD as ID_FIELD
from retape.replayer.noise.text_tokens import ID_IN_TEXT as ID_IN_TEXT

_MAX_REAL_DIFFERENCES = 200
"""After this many real differences in one text, the rest of it is not searched for noise."""
_MAX_REMEMBERED = 20_000


class _Explanation(NamedTuple):
    substitutions: list[Substitution]
    rest: Change | None
    """What the substitutions leave unexplained."""


class NoiseClassifier:
    def __init__(
        self,
        old: Evidence,
        new: Evidence,
        strict: bool = False,
        folders: Folders | None = None,
        generated_values: Generated | None = None,
    ) -> None:
        self._old, self._new = old, new
        self._strict = strict
        self._folders, self._generated = folders, generated_values
        self.bindings = Bindings()
        """Each accepted persistent substitution."""
        self.accepted: dict[tuple[str, str], Substitution] = {}
        self._remembered: dict[Hashable, tuple[_Explanation, int, list[Rule]]] = {}
        """Explanations that only a new binding can alter. With each are the length that the
        bindings' history had, and the rules whose ids are in the key."""
        self._open_questions = 0
        """How often a difference was not excused, but might be once there is more evidence."""

    def split(
        self, changes: Sequence[Change], applicable: rules.Applicable, stop_early: bool = False
    ) -> tuple[list[Change], NoiseChanges]:
        """Separates real changes from noise. No substitution is bound until `accept` is called.

        A text that holds both becomes two changes: the noise leads from the old text to one with
        this run's tokens, and the real change from there to the new text. With `stop_early`, the
        result says only whether there is a real change, unless there is none.
        """
        pending = Bindings(self.bindings)  # Found in these changes, and not accepted yet.

        def explain(change: Change, whole: bool) -> _Explanation:
            path_rules = list(applicable.at(change.path, built_in=not self._strict))
            return self._explain_once(change, path_rules, pending, whole)

        def explain_key(old: str, new: str) -> list[Substitution]:
            found, _ = self._explain(Change("key", old, new), [], Bindings(pending), whole=False)
            if not all(s.persistent or s.kind == "folder" for s in found):
                return []
            for substitution in found:
                _bind(substitution, pending)
            return found

        noise: NoiseChanges = {}
        changes = structure.without_order(changes, applicable, noise)
        changes = structure.without_renamed_keys(changes, explain_key, noise)
        found: dict[Change, _Explanation] = {}
        # Id fields first, since the same request may quote an id elsewhere too.
        for change in sorted(changes, key=lambda change: not _is_id_field(change)):
            found[change] = explain(change, whole=False)
            # Under a rule, a later change may bind a value that explains this text or number.
            is_final = not (applicable.any and _may_hold_tokens(change))
            if found[change].rest and stop_early and is_final:
                return [change], {}
        real = []
        for change in changes:
            substitutions, rest = found[change]
            # A binding found in a later change may explain an earlier change.
            if rest and (pending.own or not stop_early):
                substitutions, rest = explain(change, whole=not stop_early)
            if rest is None:
                noise[change] = substitutions
                continue
            real.append(rest)
            if substitutions:
                noise[Change(change.path, change.old, rest.old)] = substitutions
        readings = {
            change: [(s.old, s.new) for s in substitutions if s.kind == "clock"]
            for change, substitutions in noise.items()
        }
        for change in clock_noise.swapped_bounds(readings):
            del noise[change]
            whole = next(
                (c for c in changes if (c.path, c.old) == (change.path, change.old)), change
            )
            real = [*(other for other in real if other.path != change.path), whole]
        return real, noise

    def repeats_accepted_noise(self, change: Change) -> bool:
        """Whether a change to an output consists only of folders and accepted substitutions."""
        if not (self.accepted or self._folders):
            return False
        found, rest = self._explain(change, [], Bindings(self.bindings), whole=False)
        return rest is None and all(
            s.kind == "folder" or self.bindings.get(s.old) == s or s[:2] in self.accepted
            for s in found
        )

    def accept(self, substitutions: Iterable[Substitution]) -> None:
        for substitution in substitutions:
            self.accepted[substitution.old, substitution.new] = substitution
            _bind(substitution, self.bindings)

    def header_ids(self, name: str, old: str, new: str) -> list[Substitution]:
        """The generated ids by which two values of a request header differ."""
        pending = Bindings(self.bindings)
        if ID_FIELD.fullmatch(name) and (named := self._named_id(old, new, pending)):
            return [named]
        found, _ = self._explain(Change("header", old, new), [], pending, whole=False)
        return [substitution for substitution in found if substitution.kind == "generated"]

    def _named_id(self, old: str, new: str, pending: Bindings) -> Substitution | None:
        if self._strict or not both_generated(old, new) or not self._may_bind(old, new, pending):
            return None
        return Substitution(old, new, "id", persistent=True)

    def _may_bind(self, old: str, new: str, pending: Bindings) -> bool:
        # Bindings are one to one, and never involve a placeholder or a value from a response.
        if known := pending.get(old):
            return known.new == new
        if pending.old_of(new) or holds(old + new):
            return False
        return not (self._old.issued(old) or self._new.issued(new))

    def _explain_once(
        self, change: Change, path_rules: list[Rule], pending: Bindings, whole: bool
    ) -> _Explanation:
        """`_explain`, remembered: each turn of a conversation repeats the earlier changes."""
        old, new = change.old, change.new
        if not (type(old) is type(new) is str and isinstance(change.path, tuple)):
            return self._explain(change, path_rules, pending, whole)

        def has_new_binding(since: int) -> bool:
            added = chain(self.bindings.history[since:], pending.history)
            return any(bound.old in old or bound.new in new for bound in added)

        key = change.path, old, new, whole, *map(id, path_rules)
        known = self._remembered.pop(key, None)
        if known and not has_new_binding(known[1]):
            explanation = known[0]
        else:
            open_questions = self._open_questions
            explanation = self._explain(change, path_rules, pending, whole)
            is_accepted = all(self.accepted.get(s[:2]) == s for s in explanation.substitutions)
            # A walk that ends at a real difference may have bound values that it does not return.
            is_settled = is_accepted and not has_new_binding(len(self.bindings.history))
            if not is_settled or open_questions != self._open_questions:
                return explanation
        if len(self._remembered) >= _MAX_REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = explanation, len(self.bindings.history), path_rules
        return explanation

    def _explain(
        self, change: Change, path_rules: list[Rule], pending: Bindings, whole: bool
    ) -> _Explanation:
        """With `whole`, the search for noise goes on past a real difference."""
        kinds = {type(change.old), type(change.new)}
        if any(rule.pattern is None and not rule.unordered for rule in path_rules):
            old, new = str(change.old), str(change.new)
            persistent = kinds == {str} and is_distinctive(old) and not rule_tokens.is_quantity(old)
            return _Explanation([Substitution(old, new, "rule", persistent)], None)
        if not _may_hold_tokens(change):
            return _Explanation([], change)
        old, new = str(change.old), str(change.new)
        if _is_id_field(change) and (substitution := self._named_id(old, new, pending)):
            pending.add(substitution)
            return _Explanation([substitution], None)

        whole = whole and kinds == {str}
        tokens, is_noise = self._walk(old, new, path_rules, pending, whole)
        if not is_noise and change.path == "url":
            # %2F and %25 stay escaped, since decoding them would give a different path.
            plain = [unquote(re.sub("%(?=2F|25)", "%25", text)) for text in (old, new)]
            if plain[0] != old and plain[0] != plain[1]:
                decoded = self._explain(Change("url", *plain), path_rules, pending, whole=False)
                if decoded.rest is None:
                    return decoded
        substitutions = [token.substitution for token in tokens]
        if is_noise:
            return _Explanation(substitutions, None)
        if whole and tokens and (excused := _substituted(old, tokens)) != new:
            return _Explanation(substitutions, Change(change.path, excused, new))
        return _Explanation([], change)

    def _walk(
        self, old: str, new: str, path_rules: list[Rule], pending: Bindings, whole: bool
    ) -> tuple[list[Token], bool]:
        """The noise tokens in order, and whether they are all that differs."""
        tokens: list[Token] = []
        resynchroniser = None
        at_old = at_new = real_differences = 0
        while True:
            same = shared_length(old, new, at_old, at_new)
            if at_old + same == len(old) and at_new + same == len(new):
                return tokens, not real_differences
            difference = Difference(old, new, at_old + same, at_new - at_old, at_old)
            if token := self._token(difference, path_rules, pending):
                tokens.append(token)
                _bind(token.substitution, pending)
                at_old = token.end
                at_new = token.start + difference.shift + len(token.substitution.new)
                continue
            real_differences += 1
            if self._generated and any(self._generated.parts_at(difference)):
                self._open_questions += 1
            if not whole or real_differences > _MAX_REAL_DIFFERENCES:
                return tokens, False
            resynchroniser = resynchroniser or Resynchroniser(old, new)
            at_old, at_new = resynchroniser.after(at_old + same, at_new + same)
            while tokens and tokens[-1].end > at_old:
                tokens.pop()

    def _token(
        self, difference: Difference, path_rules: list[Rule], pending: Bindings
    ) -> Token | None:
        """The token that explains a difference. A folder may hold another token, or lie in one."""

        def first(tokens: Iterable[Token]) -> Token | None:
            usable = (t for t in tokens if t.start >= difference.floor)
            return next((t for t in usable if t.substitution.old != t.substitution.new), None)

        folder = first(self._folders.tokens(difference)) if self._folders else None
        other = first(self._known_tokens(difference, path_rules, pending))
        if folder and other:
            return other if other.end > folder.end else folder
        return folder or other or first(self._spelled_tokens(difference, pending))

    def _known_tokens(
        self, difference: Difference, path_rules: list[Rule], pending: Bindings
    ) -> Iterator[Token]:
        yield from text_tokens.credentials(difference)
        known = list(pending.tokens(difference))
        if self._generated:
            known += self._generated.tokens(difference, pending, self._old.issued)
        for token in rule_tokens.tokens(path_rules, difference):
            old, new, _, persistent = token.substitution
            if not persistent or self._may_bind(old, new, pending):
                known.append(token)
        # Longest first: ids that hold the time (UUIDv7) share a start, which one of them has bound.
        yield from sorted(known, key=lambda token: -token.end)

    def _spelled_tokens(self, difference: Difference, pending: Bindings) -> Iterator[Token]:
        if self._strict:
            return
        for start, old, new in text_tokens.matches(clocks.READING, 0, difference):
            if clock := self._clock(old, new, pending):
                yield Token(start, clock)
        for start, old, new in text_tokens.matches(ID_IN_TEXT, 1, difference):
            if named := self._named_id(old, new, pending):
                yield Token(start, named)

    def _clock(self, old: str, new: str, pending: Bindings) -> Substitution | None:
        if (old, new) in self.accepted:
            return Substitution(old, new, "clock")
        if not clock_noise.explains(old, new, self._old, self._new):
            self._open_questions += 1
            return None
        if clocks.spelling(old) == "uuid":
            bindable = self._may_bind(old, new, pending)
            return Substitution(old, new, "id", persistent=True) if bindable else None
        return Substitution(old, new, "clock")


def _bind(substitution: Substitution, bindings: Bindings) -> None:
    if not substitution.persistent or bindings.get(substitution.old) == substitution:
        return
    bindings.add(substitution)
    for implied in generated.implied(substitution) if substitution.kind != "rule" else ():
        if not bindings.get(implied.old):
            bindings.add(implied)


def _substituted(text: str, tokens: list[Token]) -> str:
    parts: list[str] = []
    done = 0
    for token in tokens:
        parts += text[done : token.start], token.substitution.new
        done = token.end
    return "".join([*parts, text[done:]])


def _may_hold_tokens(change: Change) -> bool:
    """Whether both values are text, or both are numbers."""
    kinds = {type(change.old), type(change.new)}
    return kinds == {str} or kinds <= {int, float, ExactNumber}


def _is_id_field(change: Change) -> bool:
    return isinstance(change.path, tuple) and bool(
        change.path and ID_FIELD.fullmatch(str(change.path[-1]))
    )
