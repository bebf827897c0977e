"""Fits recorded responses to this run's folders, clock readings and generated values."""

from collections.abc import Callable, Mapping
from datetime import datetime

from retape.cassettes import jsons
from retape.cassettes.http import intake
from retape.cassettes.model import Cassette, Json, Request, Response
from retape.cassettes.redaction.redactor import Redactor
from retape.replayer.matching import rewriting
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.clocks import Span
from retape.replayer.noise.evidence import Live, Served, local_offset, stated_offset
from retape.replayer.noise.generated import Generated
from retape.replayer.noise.substitutions import substitutions_in
from retape.replayer.server.folder_translation import FolderTranslation
from retape.replayer.shim_log import ShimLog


class Fitter:
    """Holds what is known of this run's own values. Its user must hold the player's lock."""

    def __init__(
        self,
        cassette: Cassette,
        redactor: Redactor,
        now: Callable[[], datetime],
        shim_log: ShimLog,
        strict: bool,
        clock_is_set: bool,
        folders: Mapping[str, str] | None,
    ) -> None:
        self._redactor, self._shim_log = redactor, shim_log
        self.folders = FolderTranslation(cassette.outcome.folders, {} if strict else folders or {})
        self.served = Served()
        started, offset, recorded = now(), local_offset(), _span(cassette)
        self.noise = NoiseClassifier(
            Live(lambda: recorded, self.served),
            Live(
                lambda: Span(started, now(), offset),
                self.served,
                clock_is_set,
                shim_log,
                cassette.header,
            ),
            strict,
            self.folders.known,
            None if strict else Generated(cassette.outcome.generated, self.generated_values),
        )

    def generated_values(self, start: int = 0) -> list[str]:
        """The random ids and temporary names that the agent has made, less the first `start`."""
        return ["".join(fields[:1]) for fields in self._shim_log.events("generated", start)]

    def response(self, response: Response, noise: NoiseChanges) -> Response:
        """`response` with this run's folders and generated values, given its request's noise."""
        own = {}
        for swap in substitutions_in(noise):
            if swap.kind == "credential":
                self._redactor.learn(swap.new)
            elif swap.kind == "clock":
                own[swap.old] = swap
        self.served.add(response)
        values = self.noise.bindings.own | own
        return rewriting.rewritten(response, values.values(), self.folders.translations)

    def value(self, value: Json) -> Json:
        """Like `response`, for the result of a tool."""
        response = Response(200, "", (), intake.whole(jsons.dumps(value)))
        fitted = self.response(response, {})
        return value if fitted.body == response.body else jsons.loads(fitted.body)

    def bind_header_ids(self, old: Request, new: Request, response: Response) -> None:
        """Binds the ids in request headers: matching ignores them, but a response may echo them."""
        sent = {name.lower(): value for name, value in new.headers}
        for name, value in old.headers:
            fresh = sent.get(name.lower(), value)
            for swap in self.noise.header_ids(name, value, fresh) if fresh != value else ():
                echoed = any(swap.old in text for _, text in response.headers)
                if echoed or swap.old.encode() in response.body:
                    self.noise.accept([swap])


def _span(cassette: Cassette) -> Span:
    start = cassette.header.recorded_at
    times = [start, cassette.outcome.ended_at, *(e.started for e in cassette.exchanges)]
    known = [time for time in times if time and 1971 < time.year < 9000] or [
        start.replace(1971, 1, 1)
    ]
    return Span(min(known), max(known), stated_offset(cassette.header.utc_offset_minutes))
