"""Decides which recording answers a request.

Matching is by content, never by position. Each recording is played once, and identical requests
get theirs in recorded order.
"""

import re
from collections import deque
from collections.abc import Sequence

import attrs

from retape.cassettes.canonical import Call, Canon
from retape.cassettes.model import Exchange
from retape.cassettes.redaction.placeholders import ANONYMOUS
from retape.replayer.changes import Change
from retape.replayer.nearest import differences, nearest

_CREDENTIAL = r"([^\s\"'&]{1,512}?)"


@attrs.define(eq=False)
class Recording:
    exchange: Exchange
    call: Call
    played: bool = False
    lent: bool = False
    """Given to a changed request. It stays free for the request that it was recorded for."""


@attrs.frozen
class Hit:
    recording: Recording
    secrets: tuple[str, ...] = ()
    """Values that stood where the recording has a placeholder, and so are credentials."""
    loose: bool = False


@attrs.frozen
class Miss:
    nearest: Recording | None
    changes: list[Change]
    times_played: int
    """How many identical requests were recorded, all of them played by now."""


class Matcher:
    def __init__(self, exchanges: Sequence[Exchange], canon: Canon, loose: bool = False) -> None:
        self._loose = loose
        self._recordings = [Recording(e, canon.kept(e.request)) for e in exchanges]
        self._waiting: dict[tuple[str, str], deque[Recording]] = {}
        for recording in self._recordings:
            self._waiting.setdefault(recording.call.key, deque()).append(recording)

    def match(self, call: Call) -> Hit | Miss:
        identical = self._waiting.get(call.key, deque())
        while identical:
            recording = identical.popleft()
            if not recording.played:
                recording.played = True
                return Hit(recording)

        closest = self._nearest(call)
        changes = _between(closest.call, call) if closest else []
        if closest and not closest.played and (secrets := _credentials(changes)):
            closest.played = True
            return Hit(closest, secrets)
        if self._loose and closest and _may_lend(closest, call):
            closest.lent = True
            return Hit(closest, loose=True)
        played = call.key in self._waiting and sum(r.call.key == call.key for r in self._recordings)
        return Miss(closest, changes, played)

    def _nearest(self, call: Call) -> Recording | None:
        same_tool = [r for r in self._recordings if r.call.tool == call.tool]
        waiting = [r for r in same_tool if not (r.played or r.lent)]
        candidates = (
            waiting or same_tool or sorted(self._recordings, key=lambda r: r.played or r.lent)
        )
        return nearest((call.tool, call.args), candidates, lambda r: (r.call.tool, r.call.args))


def _may_lend(recording: Recording, call: Call) -> bool:
    """Whether the two are one call, changed: the same endpoint, give or take one segment."""
    old, new = recording.call.tool.split("/"), call.tool.split("/")
    differing = sum(map(str.__ne__, old, new))
    aligned = old[0] == new[0] and len(old) == len(new) and differing <= (len(old) > 2)
    return aligned and not (recording.played or recording.lent)


def _between(old: Call, new: Call) -> list[Change]:
    found = differences((old.tool, old.args), (new.tool, new.args))
    if found or old.form == new.form:
        return found
    return [Change("scheme and body type", old.form, new.form)]


def _credentials(changes: list[Change]) -> tuple[str, ...]:
    """The new values, if every change only fills in the place of a supplied credential."""
    values: list[str] = []
    for change in changes:
        if not (isinstance(change.old, str) and isinstance(change.new, str)):
            return ()
        between = [re.escape(part) for part in change.old.split(ANONYMOUS)]
        match = len(between) <= 3 and re.fullmatch(_CREDENTIAL.join(between), change.new)
        if not match:
            return ()
        values += match.groups()
    return tuple(values)
