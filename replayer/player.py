"""One replay: answers each request, and keeps the run that results."""

import threading
from collections.abc import Callable
from datetime import datetime

import attrs

from retape.cassettes import intake
from retape.cassettes.canonical import Canon
from retape.cassettes.errors import LimitError
from retape.cassettes.model import Cassette, Exchange, Header, Headers, Outcome, Request
from retape.cassettes.pieces import Parser
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.steps import Source
from retape.replayer import answers
from retape.replayer.matcher import Matcher, Miss


class Player:
    """Safe to call from many threads."""

    def __init__(
        self,
        cassette: Cassette,
        name: str,
        canon: Canon,
        redactor: Redactor,
        now: Callable[[], datetime],
        loose: bool = False,
    ) -> None:
        self._name = name
        self._canon = canon
        self._redactor = redactor
        self._now = now
        self._matcher = Matcher(cassette.exchanges, canon, loose)
        self._parser = Parser()
        self._lock = threading.Lock()
        self._played: list[tuple[Exchange, Source]] = []

    def answer(self, method: str, url: str, headers: Headers, body: bytes) -> Exchange:
        """What to send, and when. Any failure of ours is a miss."""
        with self._lock:
            try:
                request = intake.request(self._parser, method, url, headers, body)
                return self._answer(self._redactor.request(request))
            except LimitError as error:
                return self._refuse(method, url, f"{error}.")
            except Exception as error:
                return self._refuse(method, url, f"internal error: {error!r}. Please report it.")

    def refuse(self, method: str, url: str, reason: str) -> Exchange:
        with self._lock:
            return self._refuse(method, url, reason)

    def result(self, header: Header, outcome: Outcome) -> tuple[Cassette, list[Source]]:
        """The run so far, and where each of its answers came from."""
        with self._lock:
            played = list(self._played)
            # A value may have proved secret since a miss quoted it.
            exchanges = [self._redactor.exchange(e) if s == "miss" else e for e, s in played]
        return Cassette(header, tuple(exchanges), outcome), [source for _, source in played]

    def _answer(self, request: Request) -> Exchange:
        call = self._canon.call(request)
        match = self._matcher.match(call)
        if isinstance(match, Miss):
            message = answers.explain(match, call.tool, self._name)
            return self._keep(Exchange(request, answers.refusal(request, message)), "miss")
        for secret in match.secrets:
            self._redactor.learn(secret)
        recorded = match.recording.exchange
        if recorded.error and recorded.error.kind == "omitted":
            message = f"retape: {self._name} cannot answer {call.tool}: {recorded.error.message}"
            return self._keep(Exchange(request, answers.refusal(request, message)), "miss")
        response = recorded.response and answers.fitted(
            recorded.response, recorded.request, request
        )
        kept = attrs.evolve(recorded, request=request) if match.loose else recorded
        return attrs.evolve(self._keep(kept, "cassette"), response=response)

    def _refuse(self, method: str, url: str, reason: str) -> Exchange:
        request = Request(method, self._redactor.text(url))
        message = self._redactor.text(f"retape: {reason}")
        return self._keep(Exchange(request, answers.refusal(request, message)), "miss")

    def _keep(self, exchange: Exchange, source: Source) -> Exchange:
        exchange = attrs.evolve(exchange, order=len(self._played) + 1, started=self._now())
        self._played.append((exchange, source))
        return exchange
