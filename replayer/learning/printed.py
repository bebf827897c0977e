"""Writes rules for what differs between reruns in the agent's output or its last exception."""

from collections.abc import Sequence

from retape.cassettes.settings import Rule
from retape.replayer.json_changes import Change
from retape.replayer.learning import patterns
from retape.replayer.learning.observations import Slot, slots
from retape.replayer.learning.reruns import LearnedRules
from retape.replayer.noise import shapes
from retape.replayer.noise.evidence import Served
from retape.replayer.noise.rules import spans
from retape.replayer.report import Finding
from retape.replayer.server.player import Player


def learn(player: Player, reruns: Sequence[Sequence[Finding]], learned: LearnedRules) -> None:
    """Adds to `learned`. `reruns` has the findings of each rerun, and `player` is one of them."""
    served = Served()
    for exchange in player.cassette.exchanges:
        served.add(exchange.response)
    for name in ("stdout", "exception"):
        changes = [_change(name, findings) for findings in reruns]
        if not any(changes):
            continue
        text = next(change.old for change in changes if change)
        news = [change.new if change else text for change in changes]
        other = next((new for new in news if new != news[0]), None)
        rules: list[Rule] = []
        if name == "stdout" and all(
            sorted(n.split("\n")) == sorted(text.split("\n")) for n in news
        ):
            rules += [Rule("$", tool=name, unordered=True)] * (other is not None)
            learned.undecided |= other is None
        else:
            found = slots(changes)
            varying = {slot.token.old for slot in found or () if slot.varies}
            is_explained = found is not None
            for slot in found or ():
                shape = shapes.shape((slot.token.old, *slot.values), slot.token.label)
                learned.undecided |= bool(shape and shape.kind == "duration" and not slot.varies)
                pattern = shape and _pattern(slot, shape, text, varying, served)
                rules += [Rule(pattern=pattern, tool=name)] if pattern else []
                is_explained &= bool(pattern) or not slot.varies
            if other is not None and not is_explained:
                learned.unexplained.append(str(Change(name, news[0], other)))
        learned.rules += [r for r in dict.fromkeys(rules) if r not in player.settings.rules]


def _change(name: str, findings: Sequence[Finding]) -> Change | None:
    ending = (finding for finding in findings if finding.pattern in ("output", "outcome"))
    return next((c for finding in ending for c in finding.changes if c.path == name), None)


def _pattern(
    slot: Slot, shape: shapes.Shape, text: str, varying: set[str], served: Served
) -> str | None:
    """The simplest pattern for the slot that excuses nothing that the reruns left as it was."""
    if not (slot.varies or shape.kind == "measurement"):
        return None
    if shape.kind in ("id", "path", "clock") and any(map(served.holds, slot.values)):
        return None  # The agent chose the value from a response.
    for pattern in patterns.candidates(slot.token, shape, varying):
        places = list(spans(pattern, text))
        values = {text[start:end] for start, end in places}
        is_narrow = all(value in varying or value + shape.unit in varying for value in values)
        fits = any(start == slot.token.start for start, _ in places)
        if fits and (is_narrow or shape.kind in ("measurement", "duration")):
            return pattern
    return None
