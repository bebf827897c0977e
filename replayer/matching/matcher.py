"""Decides which recording answers a request.

Matching is by content, never by position. Each recording is played once, and identical requests
get theirs in recorded order.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import attrs

from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.http.pieces import is_history
from retape.cassettes.model import Exchange
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import ABSENT, Change, changes
from retape.replayer.matching.nearest import nearest
from retape.replayer.noise.classifier import NoiseClassifier, Noted
from retape.replayer.noise.rules import Applicable, Scope, host_of

_MOST_TRIED = 300
"""How many waiting recordings are tried for noise, in order, before only the nearest is."""


@attrs.define(eq=False)
class Recording:
    index: int
    exchange: Exchange
    call: Call
    played: bool = False
    lent: bool = False
    """Given to a changed request. It stays free for the request that it was recorded for."""
    claimed: bool = False
    """Of a WebSocket. A handshake plays the next recording, but a client that speaks first then
    claims whichever has its message."""

    @property
    def awaits_client(self) -> bool:
        return any(message.sender == "client" for message in self.exchange.messages[:1])


@attrs.frozen
class Hit:
    recording: Recording
    noise: Noted = attrs.Factory(dict)
    """How the request differs, less what an earlier request of its conversation already showed."""
    exact: bool = False
    changes: list[Change] = attrs.Factory(list)
    """The real differences, when the match is loose."""


@attrs.frozen
class Miss:
    nearest: Recording | None
    changes: list[Change]
    times_played: int
    """How many such requests were recorded, all of them played by now."""


class Matcher:
    def __init__(
        self,
        exchanges: Sequence[Exchange],
        canon: Canonicalizer,
        noise: NoiseClassifier,
        rules: Sequence[Rule] = (),
        tools_of: Callable[[int], set[str]] = lambda _: set(),
        loose: bool = False,
    ) -> None:
        """`tools_of` gives the names that a trace has for the exchange at an index."""
        self.noise = noise
        self._rules, self._tools_of, self._loose = rules, tools_of, loose
        self._recordings = [Recording(n, e, canon.kept(e.request)) for n, e in enumerate(exchanges)]
        self._identical: dict[tuple[str, str], deque[Recording]] = {}
        self._alike: dict[tuple[str, int], deque[Recording]] = {}
        self._by_tool: dict[str, list[Recording]] = {}
        self._settled: dict[tuple[int, int], object] = {}
        """Pairs of pieces whose differences were noise, so that a history is explained once."""
        for recording in self._recordings:
            self._identical.setdefault(recording.call.key, deque()).append(recording)
            self._alike.setdefault(_outline(recording.call), deque()).append(recording)
            self._by_tool.setdefault(recording.call.tool, []).append(recording)

    def match(self, call: Call) -> Hit | Miss:
        for recording in _waiting(self._identical.get(call.key)):
            recording.played = True
            return Hit(recording, exact=True)
        for recording in islice(_waiting(self._alike.get(_outline(call))), _MOST_TRIED):
            real, noise = self.compare(recording, recording.call, call, quickly=True)
            if not real:
                return self._hit(recording, call, noise)

        same_tool = self._by_tool.get(call.tool, [])
        free = [r for r in same_tool if not (r.played or r.lent)]
        others = same_tool or sorted(self._recordings, key=lambda r: r.played or r.lent)
        closest = nearest((call.tool, call.args), free or others, _target)
        if closest is None:
            return Miss(None, [], 0)
        real, noise = self.compare(closest, closest.call, call)
        if not real and not closest.played:
            return self._hit(closest, call, noise)
        if self._loose and _may_lend(closest, call):
            closest.lent = True
            self.noise.accept([swap for swaps in noise.values() for swap in swaps])
            return Hit(closest, noise, changes=real)
        played = sum(recording.call.key == call.key for recording in same_tool)
        return Miss(closest, real, played or int(not real))

    def unclaimed(self, call: Call) -> list[Recording]:
        """The WebSockets of exactly this handshake that await a client, played or not."""
        same = (r for r in self._by_tool[call.tool] if r.call.key == call.key)
        return [r for r in same if r.awaits_client and not r.claimed]

    def release(self, recording: Recording) -> None:
        """Makes a recording that was matched, but not served, wait again."""
        recording.played = recording.lent = False
        self._identical[recording.call.key].appendleft(recording)
        self._alike[_outline(recording.call)].appendleft(recording)

    def compare(
        self, recording: Recording, old: Call, new: Call, quickly: bool = False
    ) -> tuple[list[Change], Noted]:
        """The real differences and the noise. `quickly` stops at the first that is real."""
        if quickly and _turns(old) != _turns(new) and all(r.pattern for r in self._rules):
            return [Change("length", None, None)], {}
        found = [Change("url", old.tool, new.tool)] * (old.tool != new.tool)
        for path, before, after in self._pieces(old, new):
            found += changes(before, after, path)
        if old.form != new.form and (not found or old.form.split()[:1] != new.form.split()[:1]):
            return [Change("scheme and body type", old.form, new.form), *found], {}
        named = any(rule.tool for rule in self._rules)
        tools = {old.tool, *(self._tools_of(recording.index) if named else ())}
        applicable = Applicable(self._rules, Scope(tools, host_of(old.tool)), old.args, new.args)
        return self.noise.split(found, applicable, all_or_none=quickly)

    def _pieces(
        self, old: Call, new: Call
    ) -> Iterator[tuple[tuple[str | int, ...], object, object]]:
        """The parts of two calls that are not known to agree."""
        for key in old.args | new.args:
            before, after = old.args.get(key, ABSENT), new.args.get(key, ABSENT)
            if is_history(before) and is_history(after) and len(before) == len(after):
                for index, (a, b) in enumerate(zip(before, after, strict=True)):
                    if a is not b and (id(a), id(b)) not in self._settled:
                        yield (key, index), a, b
            elif before is not after:
                yield (key,), before, after

    def _hit(self, recording: Recording, call: Call, noise: Noted) -> Hit:
        recording.played = True
        self.noise.accept([swap for swaps in noise.values() for swap in swaps])
        for path, before, after in self._pieces(recording.call, call):
            if len(path) == 2:
                self._settled[id(before), id(after)] = before, after
        return Hit(recording, noise)


def _waiting(queue: deque[Recording] | None) -> Iterator[Recording]:
    while queue and queue[0].played:
        queue.popleft()
    return (recording for recording in queue or () if not recording.played)


def _outline(call: Call) -> tuple[str, int]:
    """What noise leaves alone: the method, and the number of segments in the path."""
    return call.tool.partition(" ")[0], call.tool.count("/")


def _turns(call: Call) -> dict[str, int]:
    return {key: len(value) if type(value) is list else 0 for key, value in call.args.items()}


def _target(recording: Recording) -> tuple[str, object]:
    return recording.call.tool, recording.call.args


def _may_lend(recording: Recording, call: Call) -> bool:
    """Whether the two are one call, changed: the same endpoint, give or take one segment."""
    old, new = recording.call.tool.split("/"), call.tool.split("/")
    differing = sum(map(str.__ne__, old, new))
    aligned = old[0] == new[0] and len(old) == len(new) and differing <= (len(old) > 2)
    return aligned and not (recording.played or recording.lent)
