"""Puts the recording's folders and generated values back into what a replay sent and got.

A cassette has one set of each. With them restored, new exchanges can stand beside the old lines.
"""

import re
from collections import Counter
from collections.abc import Sequence

import attrs

from retape.cassettes.http.pieces import Rewriter, map_strings
from retape.cassettes.model import Exchange, Outcome
from retape.replayer.matching import rewriting
from retape.replayer.noise import traffic
from retape.replayer.noise.folders import Folders
from retape.replayer.noise.substitutions import Substitution
from retape.runner.replaying import Replay


class RecordedValues:
    def __init__(self, replay: Replay) -> None:
        player, self._recorded = replay.player, replay.cassette.outcome
        self._generated = player.fitter.generated_values()
        own = {} if player.strict else replay.folders
        self._folders = {**own, **self._recorded.folders}
        self._translations = Folders(own, self._folders).translations
        # A live answer is stored with its own call ids, so the requests that quote them are too.
        live_ids = player.call_ids.paired if player.call_ids else {}
        self._values = [
            swap._replace(old=swap.new, new=swap.old)
            for swap in player.matcher.noise.bindings.own.values()
            if swap.new not in live_ids
        ]
        self._text = rewriting.text_rewriter(self._values, self._translations)
        self._json = Rewriter(lambda _, piece: map_strings(piece, lambda _, t: self._text(t)))

    def text(self, text: str, noise: Sequence[Substitution] = ()) -> str:
        """`noise` is what was excused in this very text, such as a clock reading."""
        local = [s for s in noise if not s.persistent and s.kind in ("clock", "rule", "built-in")]
        expected = Counter(swap.new for swap in local)
        olds: dict[str, list[str]] = {}
        for swap in local:
            olds.setdefault(swap.new, []).append(swap.old)
        if news := sorted(filter(None, olds), key=len, reverse=True):
            pattern = re.compile(rf"(?<!\d)(?:{'|'.join(map(re.escape, news))})(?!\d)")
            found = Counter(pattern.findall(text))

            def old_value(match: re.Match[str]) -> str:
                values = olds[match[0]]
                if found[match[0]] == expected[match[0]]:
                    return values.pop(0)
                # The edit added or removed an equal value. A short one may be equal by chance.
                return values[0] if len(match[0]) > 4 else match[0]

            text = pattern.sub(old_value, text)
        return self._text(text)

    def exchange(self, exchange: Exchange) -> Exchange:
        request = rewriting.rewritten_request(exchange.request, self._text, self._json)
        response = exchange.response
        response = response and rewriting.rewritten(response, self._values, self._translations)
        return attrs.evolve(exchange, request=request, response=response)

    def outcome(self, new: Sequence[Exchange], ending: Outcome | None = None) -> Outcome:
        """The recorded outcome, which also notes the folders and generated values that only the
        restored exchanges `new` hold. It takes the output and crash of `ending`."""
        old = self._recorded
        if ending:
            output, crash = ending.output, ending.crash
            old = attrs.evolve(
                old,
                output=output and attrs.evolve(output, text=self._text(output.text)),
                crash=crash and attrs.evolve(crash, message=self._text(crash.message)),
                ended_at=ending.ended_at,
            )
        noted = traffic.noted(old if ending else Outcome(), new, self._folders, self._generated)
        added = set(noted.generated).difference(old.generated)
        generated = tuple(sorted({*old.generated, *added})) if added else old.generated
        return attrs.evolve(old, folders=noted.folders | old.folders, generated=generated)
