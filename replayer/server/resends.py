"""Notices an agent that does nothing but resend missed requests, as some do for minutes."""

from collections import Counter
from collections.abc import Callable, Hashable

from retape.cassettes.http.canonical import Call
from retape.replayer.matching.matcher import Miss

LIMIT = 3
"""How often a missed request may be sent, with no other call in between."""


class Resends:
    def __init__(self) -> None:
        self.on_limit: Callable[[], None] | None = None
        """Called once, when the limit is reached."""
        self._missed: set[Hashable] = set()
        self._since_progress: Counter[Hashable] = Counter()

    def note_progress(self) -> None:
        """The agent made a call that it had not missed before."""
        self._since_progress.clear()

    def note_miss(self, call: Call, miss: Miss, caller: str) -> None:
        # A resent request may have a new timestamp or id, so its real changes identify it.
        what = (miss.nearest, *miss.changes) if miss.nearest else call.key
        key = caller, call.tool, what
        if key not in self._missed:
            self._missed.add(key)
            self.note_progress()
        self._since_progress[key] += 1
        if self._since_progress[key] >= LIMIT and (on_limit := self.on_limit):
            self.on_limit = None
            on_limit()
