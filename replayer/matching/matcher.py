"""Decides which recording answers a request.

Matching is by content, never by position. Each recording is played once, and identical requests
get their recordings in recorded order, except that a caller (a thread or task) gets its own first.
Noise is a difference that does not count, such as a
generated id or a timestamp. A loose match (`--loose`) answers a request despite real differences.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import attrs

from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.http.pieces import is_history
from retape.cassettes.model import Exchange
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import ABSENT, Change, changes
from retape.replayer.matching.nearest import nearest
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.rules import Applicable, Scope, host_of

_MAX_CANDIDATES = 300
"""How many unplayed recordings are checked, in order, for a match that differs only in noise. After
that many, only the most similar recording is checked."""
_MAX_OWN_CANDIDATES = 8
"""How many of a caller's next recordings are checked for a match that differs only in noise."""


@attrs.define(eq=False)
class Recording:
    """A recorded exchange, its position in the cassette, and how this replay has used it."""

    index: int
    exchange: Exchange
    call: Call
    played: bool = False
    loosely_matched: bool = False
    """Whether the recording answered a changed request. It can still answer the original one."""
    claimed: bool = False
    """For WebSockets. A handshake plays the next recording, but a client that sends the first
    message then claims the recording that starts with that message."""

    @property
    def awaits_client(self) -> bool:
        return any(message.sender == "client" for message in self.exchange.messages[:1])


@attrs.frozen
class Hit:
    recording: Recording
    noise: NoiseChanges = attrs.Factory(dict)
    """The request's noise, except noise that an earlier request of the conversation had."""
    exact: bool = False
    """Whether the canonical requests are equal, without even noise between them."""
    changes: list[Change] = attrs.Factory(list)
    """The real differences, when the match is loose."""


@attrs.frozen
class Miss:
    nearest: Recording | None
    changes: list[Change]
    times_played: int
    """How many identical requests were recorded. All of them have been played."""


class Matcher:
    def __init__(
        self,
        exchanges: Sequence[Exchange],
        canon: Canonicalizer,
        noise: NoiseClassifier,
        rules: Sequence[Rule] = (),
        tools_of: Callable[[int], set[str]] = lambda _: set(),
        loose: bool = False,
        unchecked: UncheckedResults | None = None,
    ) -> None:
        """`tools_of` maps an exchange's index to its tool names in the trace, which rules may
        name."""
        self.noise, self._unchecked = noise, unchecked
        self._rules, self._tools_of, self._loose = rules, tools_of, loose
        self._recordings = [
            Recording(n, e, canon.cached_call(e.request)) for n, e in enumerate(exchanges)
        ]
        self._by_key: dict[tuple[str, str], deque[Recording]] = {}
        self._by_url_shape: dict[tuple[str, int], deque[Recording]] = {}
        self._by_caller: dict[str, deque[Recording]] = {}
        self._by_caller_and_key: dict[tuple[str, tuple[str, str]], deque[Recording]] = {}
        self._by_tool: dict[str, list[Recording]] = {}
        self._explained_pairs: dict[tuple[int, int], object] = {}
        """Pairs of list items, such as chat messages, that differ only in noise or in unchecked
        results, and need no second comparison.
        Keys are `id()`s; the values keep the items alive, so the ids stay valid."""
        for recording in self._recordings:
            for queue in self._queues(recording):
                queue.append(recording)
            self._by_tool.setdefault(recording.call.tool, []).append(recording)

    def match(self, call: Call, caller: str = "") -> Hit | Miss:
        equal = next(_unplayed(self._by_key.get(call.key)), None)
        if own := self._match_own(call, caller, equal):
            return own
        if equal:
            equal.played = True
            return Hit(equal, exact=True)
        for recording in islice(
            _unplayed(self._by_url_shape.get(_url_shape(call))), _MAX_CANDIDATES
        ):
            real, noise = self.compare(recording, recording.call, call, stop_early=True)
            if not real:
                return self._hit(recording, call, noise)

        same_tool = self._by_tool.get(call.tool, [])
        unused = [r for r in same_tool if not (r.played or r.loosely_matched)]
        fallback = same_tool or sorted(
            self._recordings, key=lambda r: r.played or r.loosely_matched
        )
        closest = nearest((call.tool, call.args), unused or fallback, _tool_and_args)
        if closest is None:
            return Miss(None, [], 0)
        real, noise = self.compare(closest, closest.call, call)
        if not real and not closest.played:
            return self._hit(closest, call, noise)
        if self._loose and _may_match_loosely(closest, call):
            closest.loosely_matched = True
            self.noise.accept(list(chain.from_iterable(noise.values())))
            return Hit(closest, noise, changes=real)
        played = sum(recording.call.key == call.key for recording in same_tool)
        return Miss(closest, real, played or int(not real))

    def unclaimed(self, call: Call) -> list[Recording]:
        """Unclaimed WebSockets with this handshake, played or not, where the client sends first."""
        same = (r for r in self._by_tool[call.tool] if r.call.key == call.key)
        return [r for r in same if r.awaits_client and not r.claimed]

    def take(self, index: int) -> Hit | None:
        """Marks the recording at `index` as played. None if it was played already."""
        recording = self._recordings[index]
        was_played, recording.played = recording.played, True
        return None if was_played else Hit(recording, exact=True)

    def release(self, recording: Recording) -> None:
        """Makes a recording available again, after it was matched but not served."""
        recording.played = recording.loosely_matched = False
        for queue in self._queues(recording):
            queue.appendleft(recording)

    def _queues(self, recording: Recording) -> list[deque[Recording]]:
        call, caller = recording.call, recording.exchange.caller
        return [
            self._by_key.setdefault(call.key, deque()),
            self._by_url_shape.setdefault(_url_shape(call), deque()),
            self._by_caller.setdefault(caller, deque()),
            self._by_caller_and_key.setdefault((caller, call.key), deque()),
        ]

    def _match_own(self, call: Call, caller: str, equal: Recording | None) -> Hit | None:
        """A match among the caller's own recordings. `equal` is anyone's first exact match."""
        own = next(_unplayed(self._by_caller_and_key.get((caller, call.key))), None)
        # A request with no label is the main thread's, or else comes from an agent with no shim.
        if own and equal and (caller or _began_during(own.exchange, equal.exchange)):
            own.played = True
            return Hit(own, exact=True)
        if not caller:
            return None
        for recording in islice(_unplayed(self._by_caller.get(caller)), _MAX_OWN_CANDIDATES):
            if _url_shape(recording.call) == _url_shape(call):
                real, noise = self.compare(recording, recording.call, call, stop_early=True)
                # Two callers may read the same time by chance, but an equal id is no accident.
                kinds = {swap.kind for swaps in noise.values() for swap in swaps}
                if not real and (equal is None or kinds == {"clock"}):
                    return self._hit(recording, call, noise)
        return None

    def compare(
        self, recording: Recording, old: Call, new: Call, stop_early: bool = False
    ) -> tuple[list[Change], NoiseChanges]:
        """The real differences and the noise. `stop_early` stops at the first real difference."""
        if (
            stop_early
            and _list_lengths(old) != _list_lengths(new)
            and all(r.pattern for r in self._rules)
        ):
            return [Change("length", None, None)], {}
        found = [Change("url", old.tool, new.tool)] * (old.tool != new.tool)
        for path, before, after in self._differing_pieces(old, new):
            found += changes(before, after, path)
        if old.form != new.form and (not found or old.form.split()[:1] != new.form.split()[:1]):
            return [Change("scheme and body type", old.form, new.form), *found], {}
        needs_tool_names = any(rule.tool for rule in self._rules)
        tools = {old.tool, *(self._tools_of(recording.index) if needs_tool_names else ())}
        applicable = Applicable(self._rules, Scope(tools, host_of(old.tool)), old.args, new.args)
        checked = self._unchecked.checked(found, old.args, new.args) if self._unchecked else found
        if self._unchecked is None or len(checked) == len(found):
            return self.noise.split(found, applicable, stop_early=stop_early)
        if stop_early and (real := self.noise.split(checked, applicable, stop_early=True)[0]):
            return real, {}
        # An unchecked result may hold noise too, such as a new id that the next answer repeats.
        real, noise = self.noise.split(found, applicable)
        return self._unchecked.checked(real, old.args, new.args), noise

    def _differing_pieces(
        self, old: Call, new: Call
    ) -> Iterator[tuple[tuple[str | int, ...], object, object]]:
        """The parts of two calls that are not known to agree."""
        for key in old.args | new.args:
            before, after = old.args.get(key, ABSENT), new.args.get(key, ABSENT)
            if is_history(before) and is_history(after) and len(before) == len(after):
                for index, (a, b) in enumerate(zip(before, after, strict=True)):
                    if a is not b and (id(a), id(b)) not in self._explained_pairs:
                        yield (key, index), a, b
            elif before is not after:
                yield (key,), before, after

    def _hit(self, recording: Recording, call: Call, noise: NoiseChanges) -> Hit:
        recording.played = True
        self.noise.accept(list(chain.from_iterable(noise.values())))
        for path, before, after in self._differing_pieces(recording.call, call):
            # A path of (key, index) is one item of a list, such as a chat message.
            if len(path) == 2:
                self._explained_pairs[id(before), id(after)] = before, after
        return Hit(recording, noise)


def _unplayed(queue: deque[Recording] | None) -> Iterator[Recording]:
    while queue and queue[0].played:
        queue.popleft()
    return (recording for recording in queue or () if not recording.played)


def _began_during(later: Exchange, earlier: Exchange) -> bool:
    if not (later.started and earlier.started):
        return False
    return 0 < 1000 * (later.started - earlier.started).total_seconds() < earlier.latency_ms


def _url_shape(call: Call) -> tuple[str, int]:
    """The method and the number of path segments, which noise never changes."""
    return call.tool.partition(" ")[0], call.tool.count("/")


def _list_lengths(call: Call) -> dict[str, int]:
    return {key: len(value) if type(value) is list else 0 for key, value in call.args.items()}


def _tool_and_args(recording: Recording) -> tuple[str, object]:
    return recording.call.tool, recording.call.args


def _may_match_loosely(recording: Recording, call: Call) -> bool:
    """Whether `recording` is unused and has the call's endpoint, but for one path segment."""
    old, new = recording.call.tool.split("/"), call.tool.split("/")
    differing = sum(map(str.__ne__, old, new))
    aligned = old[0] == new[0] and len(old) == len(new) and differing <= (len(old) > 2)
    return aligned and not (recording.played or recording.loosely_matched)
