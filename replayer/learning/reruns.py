"""Writes rules for what differs between offline reruns of one cassette.

The cassette fixes every response, so whatever differs between the reruns comes from the agent.
A value that differs only from the recording is a real change, and no rule is learned for it. There
are two exceptions, since reruns often agree on them by chance: a duration whose label says that it
was measured, and the order of a set in a JSON Schema.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from retape.cassettes import jsons
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import Change
from retape.replayer.learning import patterns
from retape.replayer.learning.list_order import Reordering, reorderings
from retape.replayer.learning.observations import Observation, Place, Slot, observations, slots
from retape.replayer.noise import shapes
from retape.replayer.noise.evidence import Served
from retape.replayer.noise.rules import spans
from retape.replayer.noise.shapes import Shape
from retape.replayer.noise.substitutions import is_distinctive
from retape.replayer.server.player import Player


@attrs.define
class LearnedRules:
    rules: list[Rule]
    unexplained: list[str]
    """The nondeterminism that no rule should hide: a race, or a random choice."""
    undecided: bool = False
    """Whether the reruns agree, perhaps by chance, on a duration or an order that was not the
    recorded one. Another rerun may show that it varies."""


class _Value(NamedTuple):
    """A recorded value that some rerun changed."""

    call: Observation
    place: Place
    changes: list[Change | None]
    slots: list[Slot] | None

    @property
    def change(self) -> Change:
        return next(change for change in self.changes if change)


def learn(*players: Player, process_ids: Sequence[range] = ()) -> LearnedRules:
    """`players` are two or more finished loose replays of one cassette, under the same rules.

    `process_ids` has, for each, the ids that the system gave to new processes while it ran.
    """
    return _Learner(players, process_ids).learned


class _Learner:
    def __init__(self, players: Sequence[Player], process_ids: Sequence[range]) -> None:
        self.learned = LearnedRules([], [])
        self._process_ids = process_ids
        self._existing = players[0].settings.rules
        self._seen: set[Hashable] = set()
        self._bound: set[str] = set()
        """The recorded ids that a new rule binds, after which they match anywhere."""
        self._served = Served()

        calls = list(observations(players))
        values = [list(self._values(call, len(players))) for call in calls]
        self._texts = _recorded_texts(calls)
        self._varying = {text for call in calls for sent in call.sent for text in sent.excused}
        for value in (value for of_call in values for value in of_call):
            self._varying.update(slot.token.old for slot in value.slots or () if slot.varies)
        exchanges = players[0].cassette.exchanges
        for call, of_call in zip(calls, values, strict=True):
            for value in of_call:
                self._learn_value(value)
            self._served.add(exchanges[call.position].response)

    def _values(self, call: Observation, rerun_count: int) -> Iterator[_Value]:
        """Learns a call's unordered lists, and yields its other changed values."""
        if len(call.sent) < rerun_count:
            self._report(call, "only some reruns made this call")
            return
        places = list(dict.fromkeys(place for sent in call.sent for place in sent.changes))
        reordered = self._learn_orders(call, places) if places else []
        for place in places:
            changes = [sent.changes.get(place) for sent in call.sent]
            # Each request of a conversation repeats the earlier messages.
            pairs = (change and repr((change.old, change.new)) for change in changes)
            identity = _path(place), *call.scope.values(), *pairs
            if identity not in self._seen and not any(_is_in(place, path) for path in reordered):
                self._seen.add(identity)
                yield _Value(call, place, changes, slots(changes))

    def _learn_orders(self, call: Observation, places: list[Place]) -> list[jsons.Path]:
        """Returns the paths of the lists that differ in their order."""
        found: dict[jsons.Path, list[Reordering]] = {}
        for sent in call.sent:
            for reordering in reorderings(sent.recorded.args, sent.call.args):
                found.setdefault(reordering.path, []).append(reordering)
        for path, orders in found.items():
            if any(_is_in(place, path) for place in places):
                varies = len(orders) < len(call.sent) or len(set(orders)) > 1
                if varies or orders[0].is_schema_set:
                    self._add(Rule(_path(path), unordered=True, **call.scope))
                else:
                    self.learned.undecided = True
        return list(found)

    def _learn_value(self, value: _Value) -> None:
        left = [slot for slot in value.slots or () if not self._learn_slot(value, slot)]
        news = [change.new if change else value.change.old for change in value.changes]
        others = [new for new in news if not jsons.same(new, news[0])]
        if others and (value.slots is None or any(slot.varies for slot in left)):
            self._report(value.call, str(Change(value.place, news[0], others[0])))

    def _learn_slot(self, value: _Value, slot: Slot) -> bool:
        """Whether a rule now covers the slot."""
        token = slot.token
        if slot.varies and token.old in self._bound:
            return True
        shape = self._shape(slot)
        if shape is None or self._was_chosen(value.call, slot, shape):
            return False
        if not slot.varies and shape.kind != "measurement":
            self.learned.undecided |= shape.kind == "duration"
            return False
        rule = self._rule(value, slot, shape)
        if rule is None or rule in self._existing:
            return False
        self._add(rule)
        if shape.kind in ("id", "path") and is_distinctive(token.old):
            self._bound.add(token.old)
        return True

    def _shape(self, slot: Slot) -> Shape | None:
        texts = slot.token.old, *slot.values
        if self._process_ids and all(re.fullmatch("[0-9]{1,9}", text) for text in texts):
            pairs = zip(slot.values, self._process_ids, strict=True)
            if all(int(text) in given for text, given in pairs):
                return shapes.PROCESS_ID
        return shapes.shape(texts, slot.token.label)

    def _was_chosen(self, call: Observation, slot: Slot, shape: Shape) -> bool:
        """Whether the agent selected the values from a response or from its own data."""
        if shape.kind == "clock":
            return all(map(self._served.holds, slot.values))
        if shape.kind not in ("id", "path"):
            return False
        text = call.recorded.tool + jsons.spell(call.recorded.args)
        return any(self._served.holds(v) or (len(v) > 5 and v in text) for v in slot.values)

    def _rule(self, value: _Value, slot: Slot, shape: Shape) -> Rule | None:
        """The simplest rule for the slot that excuses no value that the reruns left as it was."""
        scope, text = value.call.scope, value.change.old
        paths = _path(value.place), _path(value.place, exact=True)
        if isinstance(text, str):
            found = patterns.candidates(slot.token, shape, self._varying)
            fitting = [p for p in found if any(a == slot.token.start for a, _ in spans(p, text))]
            rules = [Rule(path, pattern, **scope) for path in paths for pattern in fitting]
        else:
            rules = [Rule(path, **scope) for path in paths]
        # These may stay the same by chance, so an unchanged one is no sign of a constant.
        if shape.kind in ("measurement", "process"):
            return next(iter(rules), None)
        narrow = (rule for rule in rules if not self._excuses_constant(rule, value.place, shape))
        return next(narrow, next(iter(rules), None) if shape.kind == "duration" else None)

    def _excuses_constant(self, rule: Rule, place: Place, shape: Shape) -> bool:
        for other, text in self._texts.get(_path(place), ()):
            if other != place and rule.path != _path(place):
                continue
            for start, end in spans(rule.pattern, text) if rule.pattern else [(0, len(text))]:
                found = text[start:end]
                if found + shape.unit not in self._varying and found not in self._varying:
                    return True
        return False

    def _add(self, rule: Rule) -> None:
        if rule not in self.learned.rules and rule not in self._existing:
            self.learned.rules.append(rule)

    def _report(self, call: Observation, what: str) -> None:
        self.learned.unexplained.append(f"step {call.step.step}, {call.step.tool}: {what}")


def _recorded_texts(calls: Sequence[Observation]) -> dict[str | None, set[tuple[Place, str]]]:
    """Every value of the recorded calls with its place, under the path that a rule gives it."""
    texts: dict[str | None, set[tuple[Place, str]]] = {None: set()}
    visited: set[tuple[jsons.Path, int]] = set()

    def visit(value: Any, path: jsons.Path) -> None:
        if not isinstance(value, dict | list):
            texts.setdefault(_path(path), set()).add((path, str(value)))
        elif (path, id(value)) not in visited:  # Requests share the messages that they repeat.
            visited.add((path, id(value)))
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                visit(item, (*path, key))

    for call in calls:
        texts[None].add(("url", call.recorded.tool))
        visit(call.recorded.args, ())
    return texts


def _path(place: Place, exact: bool = False) -> str | None:
    """A rule's path for `place`. Unless `exact`, it selects that place in every item of a list."""
    if isinstance(place, str):
        return None
    steps = (jsons.jsonpath((p,))[1:] if exact or isinstance(p, str) else "[*]" for p in place)
    return "$" + "".join(steps)


def _is_in(place: Place, path: jsons.Path) -> bool:
    return isinstance(place, tuple) and place[: len(path)] == path
