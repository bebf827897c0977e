"""Keeps the recording's folders out of everything that a replay tells its agent."""

from collections.abc import Mapping, Sequence

import attrs

from retape.cassettes.http.pieces import map_strings
from retape.replayer.json_changes import Change
from retape.replayer.matching import rewriting
from retape.replayer.matching.matcher import Miss
from retape.replayer.noise import folders
from retape.replayer.noise.folders import Folders

_MAX_CHANGES_SEARCHED = 20
_UNNAMED = "(the recorded folder)"


class FolderTranslation:
    def __init__(self, recorded: Mapping[str, str], own: Mapping[str, str]) -> None:
        self.known = Folders(recorded, own)
        """The pairs that the cassette states. Only these excuse a difference."""
        self.translations = self.known.translations
        self._own = own
        self._may_infer = bool(own) and not folders.valid(recorded)
        self._inferred: dict[str, str] = {}

    def infer(self, changes: Sequence[Change]) -> None:
        """Learns from a request's real changes which folders a cassette that notes none had."""
        for change in changes[:_MAX_CHANGES_SEARCHED] if self._may_infer else ():
            if isinstance(change.old, str) and isinstance(change.new, str):
                found = folders.inferred(change.old, change.new, self._own)
                if found.keys() - self._inferred.keys():
                    self._inferred = found | self._inferred
                    self.translations = Folders(self._inferred, self._own).translations

    def for_agent(self, miss: Miss) -> Miss:
        """`miss` as its error message may quote it."""
        if not (self.translations and miss.nearest):
            return miss
        call = miss.nearest.call
        call = attrs.evolve(call, tool=rewriting.translated(call.tool, self.translations))
        nearest = attrs.evolve(miss.nearest, call=call)
        return attrs.evolve(miss, nearest=nearest, changes=list(map(self._change, miss.changes)))

    def _change(self, change: Change) -> Change:
        def translate(text: str) -> str:
            # The old text may have this run's folders already, and one may lie in a recorded one.
            return rewriting.translated(text, translations)

        kept = [{path: [path]} for path in self._own.values()]
        translations = sorted([*self.translations, *kept], key=lambda one: -len(next(iter(one))))
        old = map_strings(change.old, lambda _, text: translate(text))
        if old == change.new:
            translations = [{old: [_UNNAMED] for old in one} for one in self.translations]
            old = map_strings(change.old, lambda _, text: translate(text))
        if isinstance(path := change.path, tuple):
            path = tuple(translate(part) if isinstance(part, str) else part for part in path)
        return Change(path, change.old if old == change.new else old, change.new)
