"""Decides which recording answers a request.

Matching is by content, never by position. Each recording is played once, and identical requests
get their recordings in recorded order, except that a caller (a thread or task) gets its own first.
Among requests that differ only in headers, the recording with the closest headers answers. Noise is
a difference that does not count, such as a generated id or a timestamp. A loose match (`--loose`)
answers a request despite real differences.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

import attrs

from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.model import Cassette, Exchange, Request
from retape.cassettes.settings import Settings
from retape.replayer.json_changes import Change, Piece, changes_in, differing_pieces
from retape.replayer.matching.headers import (
    UNCHANGED,
    HeaderChanges,
    HeaderComparison,
    RequestHeaders,
)
from retape.replayer.matching.nearest import nearest
from retape.replayer.matching.recordings import Recording, Recordings, list_lengths, url_shape
from retape.replayer.matching.rivals import Rivals
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.repeated_noise import RepeatedNoise
from retape.replayer.noise.rules import Applicable, Scope, host_of
from retape.replayer.noise.substitutions import substitutions_in

_MAX_CANDIDATES = 300
"""How many unplayed recordings are checked, in order, for a match that differs only in noise. After
that many, only the most similar recording is checked."""
_MAX_OWN_CANDIDATES = 8
"""How many of a caller's next recordings are checked for a match that differs only in noise."""


@attrs.frozen
class Hit:
    recording: Recording
    noise: NoiseChanges = attrs.Factory(dict)
    """The request's noise, which may lack substitutions that an earlier request had."""
    exact: bool = False
    """Whether the canonical requests are equal, with no noise and no changed header."""
    changes: list[Change] = attrs.Factory(list)
    """The real differences in the arguments, when the match is loose."""
    headers: HeaderChanges = UNCHANGED


@attrs.frozen
class Miss:
    nearest: Recording | None
    changes: list[Change]
    times_played: int
    """How many identical requests were recorded. All of them have been played."""
    headers: HeaderChanges = UNCHANGED
    """Its counted changes are among `changes` too."""
    noise: NoiseChanges = attrs.Factory(dict)
    """The noise beside the changes. It is not accepted."""


class _Candidate(NamedTuple):
    recording: Recording
    changes: HeaderChanges


class Matcher:
    def __init__(
        self,
        cassette: Cassette,
        canon: Canonicalizer,
        noise: NoiseClassifier,
        settings: Settings,
        variables: Mapping[str, str],
        tools_of: Callable[[int], set[str]] = lambda _: set(),
        loose: bool = False,
        unchecked: UncheckedResults | None = None,
    ) -> None:
        """`tools_of` maps an exchange's index to its tool names in the trace, which rules may
        name. `variables` are this run's secret environment variables."""
        self.noise, self._unchecked = noise, unchecked
        self._rules, self._tools_of, self._loose = settings.rules, tools_of, loose
        self._recordings = Recordings(cassette.exchanges, canon, loose)
        self._headers = HeaderComparison(
            cassette,
            settings.match,
            noise,
            lambda index, *args: self._applicable(
                self._recordings.all[index], self._recordings.all[index].call.tool, *args
            ),
            variables,
            lambda index: self._recordings.all[index].played,
        )
        self._rivals = Rivals(lambda tool: (r.call for r in self._recordings.of_tool(tool)))
        self._repeated = RepeatedNoise(noise.accepted)
        self._edited_pairs: dict[tuple[int, int], object] = {}
        """Like `_explained_pairs`, for the pieces by which the loose matches differed."""
        self._explained_pairs: dict[tuple[int, int], object] = {}
        """Pairs of list items, such as chat messages, that differ only in noise or in unchecked
        results, and need no second comparison.
        Keys are `id()`s; the values keep the items alive, so the ids stay valid."""

    def match(self, call: Call, caller: str = "", request: Request | None = None) -> Hit | Miss:
        """`request` gives the headers. Without it, the call has none."""
        headers = self._headers.read(request or Request("", ""))
        equal = self._closest_headers(self._recordings.equal_to(call), headers)
        if self._loose and not equal and (edited := self._match_edited(call, headers)):
            return edited
        if own := self._match_own(call, headers, caller, equal):
            return own
        if equal and not equal.changes.counted:
            return self._hit(equal, call, headers)
        similar = self._recordings.with_url_shape(call)
        for recording in islice(similar, _MAX_CANDIDATES):
            real, noise = self.compare(recording, recording.call, call, stop_early=True)
            if not real and (found := self._among_equals(recording, headers)):
                return self._hit(found, call, headers, noise)
        return self._match_nearest(call, headers, equal)

    def _match_edited(self, call: Call, headers: RequestHeaders) -> Hit | None:
        """The loose match, if it can be told from the recordings of the call's length alone."""
        if not self._edited_pairs:
            return None

        def repeats_edits(recording: Recording) -> bool:
            pieces = self._differing_pieces(recording.call, call)
            return all((id(a), id(b)) in self._edited_pairs for _, a, b in pieces)

        def is_noise(change: Change) -> bool:
            return not self.noise.split([change], applicable, stop_early=True)[0]

        as_long = self._recordings.unused_with_length
        closest = next(filter(repeats_edits, islice(as_long(call), _MAX_CANDIDATES)), None)
        closest = closest or nearest((call.tool, call.args), list(as_long(call)), _tool_and_args)
        if closest is None:
            return None
        real, noise = self.compare(closest, closest.call, call)
        applicable = self._applicable(closest, call.tool, closest.call.args, call.args)
        if not real or any(self._rivals.may_exist(closest.call, edit, is_noise) for edit in real):
            return None
        changed = self._headers.changes(closest.index, headers)
        return self._loose_hit(_Candidate(closest, changed), call, real, noise)

    def _match_nearest(
        self, call: Call, headers: RequestHeaders, equal: _Candidate | None
    ) -> Hit | Miss:
        same_tool = self._recordings.of_tool(call.tool)
        unused = [r for r in same_tool if r.unused]
        fallback = same_tool or sorted(self._recordings.all, key=lambda r: not r.unused)
        closest: Recording | None
        if equal and not equal.recording.loosely_matched:
            closest = equal.recording
        else:
            closest = nearest((call.tool, call.args), unused or fallback, _tool_and_args)
        if closest is None:
            return Miss(None, [], 0)
        real, noise = self.compare(closest, closest.call, call)
        # The headers of another endpoint, or of a recording that is used up, explain nothing.
        comparable = not closest.played and (not real or closest.call.tool == call.tool)
        changed = self._headers.changes(closest.index, headers) if comparable else UNCHANGED
        if not (real or changed.counted or closest.played):
            return self._hit(_Candidate(closest, changed), call, headers, noise)
        if self._loose and _may_match_loosely(closest, call):
            return self._loose_hit(_Candidate(closest, changed), call, real, noise)
        if changed.counted:
            return Miss(closest, real + changed.counted, 0, HeaderChanges(changed.counted))
        played = sum(recording.call.key == call.key for recording in same_tool)
        return Miss(closest, real, played or int(not real), noise=noise)

    def _closest_headers(
        self, recordings: Iterable[Recording], headers: RequestHeaders
    ) -> _Candidate | None:
        indexes = (recording.index for recording in islice(recordings, _MAX_CANDIDATES))
        best = self._headers.best(indexes, headers)
        return _Candidate(self._recordings.all[best[0]], best[1]) if best else None

    def _among_equals(self, recording: Recording, headers: RequestHeaders) -> _Candidate | None:
        """`recording`, or an equal one whose headers are closer. None if `headers` match none."""
        equals = self._recordings.equal_to(recording.call)
        found = self._closest_headers(chain([recording], equals), headers)
        return found if found and not found.changes.counted else None

    def unclaimed(self, call: Call) -> list[Recording]:
        """Unclaimed WebSockets, played or not, where the client sends first. They have the same
        handshake as the recording whose `call` this is."""
        same = [r for r in self._recordings.of_tool(call.tool) if r.call.key == call.key]
        headers = self._headers.recorded(next(r.index for r in same if r.call is call))
        free = (r for r in same if r.awaits_client and not r.claimed)
        return [
            r for r in free if r.call is call or not self._headers.changes(r.index, headers).counted
        ]

    def take(self, index: int) -> Hit | None:
        """Marks the recording at `index` as played. None if it was played already."""
        recording = self._recordings.all[index]
        was_played, recording.played = recording.played, True
        return None if was_played else Hit(recording, exact=True)

    def supersede(self, miss: Miss, call: Call) -> Recording | None:
        """The recording whose place a changed request takes, if any. Accepts the request's noise,
        since a live answer may repeat a generated id, which then could no longer be paired."""
        if miss.nearest is None or not _may_match_loosely(miss.nearest, call):
            return None
        miss.nearest.loosely_matched = True
        self.noise.accept(substitutions_in(miss.noise))
        return miss.nearest

    def release(self, recording: Recording) -> None:
        """Makes a recording available again, after it was matched but not served."""
        self._recordings.release(recording)

    def _match_own(
        self, call: Call, headers: RequestHeaders, caller: str, equal: _Candidate | None
    ) -> Hit | None:
        """A match among the caller's own recordings. `equal` is anyone's best exact match."""
        if equal and equal.changes.counted:
            equal = None
        if equal and equal.recording.exchange.caller == caller:
            return self._hit(equal, call, headers)
        own = self._closest_headers(self._recordings.own_equal_to(call, caller), headers)
        if own and equal and own.changes.size <= equal.changes.size:
            # A request with no label is the main thread's, or comes from an agent with no shim.
            concurrent = _began_during(own.recording.exchange, equal.recording.exchange)
            if caller or concurrent:
                return self._hit(own, call, headers)
        if not caller:
            return None
        for recording in islice(self._recordings.own(caller), _MAX_OWN_CANDIDATES):
            if url_shape(recording.call) == url_shape(call):
                real, noise = self.compare(recording, recording.call, call, stop_early=True)
                # Two callers may read the same time by chance, but an equal id is no accident.
                kinds = {swap.kind for swap in substitutions_in(noise)}
                is_own = not real and (equal is None or kinds == {"clock"})
                if is_own and (found := self._among_equals(recording, headers)):
                    return self._hit(found, call, headers, noise)
        return None

    def compare(
        self, recording: Recording, old: Call, new: Call, stop_early: bool = False
    ) -> tuple[list[Change], NoiseChanges]:
        """The real differences and the noise. `stop_early` stops at the first real difference."""
        if (
            stop_early
            and list_lengths(old) != list_lengths(new)
            and all(r.pattern for r in self._rules)
        ):
            return [Change("length", None, None)], {}
        applicable = self._applicable(recording, old.tool, old.args, new.args)
        pieces = list(self._repeated.to_compare(self._differing_pieces(old, new), applicable))
        found = [Change("url", old.tool, new.tool)] * (old.tool != new.tool) + changes_in(pieces)
        if old.form != new.form and (not found or old.form.split()[:1] != new.form.split()[:1]):
            return [Change("scheme and body type", old.form, new.form), *found], {}
        real, noise = self._split(found, old, new, applicable, stop_early)
        # The items of a match without real changes are remembered in `_explained_pairs`.
        if real and self._loose:
            self._repeated.remember(pieces, applicable, noise)
        return real, noise

    def _split(
        self, found: list[Change], old: Call, new: Call, applicable: Applicable, stop_early: bool
    ) -> tuple[list[Change], NoiseChanges]:
        checked = self._unchecked.checked(found, old.args, new.args) if self._unchecked else found
        if self._unchecked is None or len(checked) == len(found):
            return self.noise.split(found, applicable, stop_early=stop_early)
        if stop_early and (real := self.noise.split(checked, applicable, stop_early=True)[0]):
            return real, {}
        # An unchecked result may hold noise too, such as a new id that the next answer repeats.
        real, noise = self.noise.split(found, applicable)
        return self._unchecked.checked(real, old.args, new.args), noise

    def _applicable(self, recording: Recording, tool: str, *args: object) -> Applicable:
        needs_tool_names = any(rule.tool for rule in self._rules)
        tools = {tool, *(self._tools_of(recording.index) if needs_tool_names else ())}
        return Applicable(self._rules, Scope(tools, host_of(tool)), *args)

    def _differing_pieces(self, old: Call, new: Call) -> Iterator[Piece]:
        """The parts of two calls that are not known to agree."""
        return differing_pieces(old.args, new.args, self._explained_pairs)

    def _hit(
        self,
        found: _Candidate,
        call: Call,
        headers: RequestHeaders,
        noise: NoiseChanges | None = None,
    ) -> Hit:
        """`noise` is None when the canonical requests are equal."""
        recording, changed = found
        recording.played = True
        self._headers.accept(recording.index, headers)
        if noise is None and not (changed.minor or changed.noise):
            return Hit(recording, exact=True)
        noise = (noise or {}) | changed.noise
        self.noise.accept(substitutions_in(noise))
        for path, before, after in self._differing_pieces(recording.call, call):
            # A path of (key, index) is one item of a list, such as a chat message.
            if len(path) == 2:
                self._explained_pairs[id(before), id(after)] = before, after
        return Hit(recording, noise, headers=changed)

    def _loose_hit(
        self, found: _Candidate, call: Call, real: list[Change], noise: NoiseChanges
    ) -> Hit:
        recording, changed = found
        recording.loosely_matched = True
        self.noise.accept(substitutions_in(noise))
        for _, before, after in self._differing_pieces(recording.call, call):
            self._edited_pairs[id(before), id(after)] = before, after
        return Hit(recording, noise, changes=real, headers=changed)


def _began_during(later: Exchange, earlier: Exchange) -> bool:
    if not (later.started and earlier.started):
        return False
    return 0 < 1000 * (later.started - earlier.started).total_seconds() < earlier.latency_ms


def _tool_and_args(recording: Recording) -> tuple[str, object]:
    return recording.call.tool, recording.call.args


def _may_match_loosely(recording: Recording, call: Call) -> bool:
    """Whether `recording` is unused and has the call's endpoint, but for one path segment."""
    old, new = recording.call.tool.split("/"), call.tool.split("/")
    differing = sum(map(str.__ne__, old, new))
    aligned = old[0] == new[0] and len(old) == len(new) and differing <= (len(old) > 2)
    return aligned and recording.unused
