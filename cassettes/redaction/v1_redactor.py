"""Lets a cassette that was redacted by the first release's rules match an unchanged agent.

The rules differ both ways. So a live request is redacted by the first rules, as the recording was,
and then both are redacted by today's. Responses are served as they were recorded.
"""

from collections.abc import Mapping, Sequence

import attrs

from retape.cassettes.model import Cassette, Exchange, Request
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.redaction.v1_finder import V1Finder
from retape.cassettes.redaction.v1_names import V1Names
from retape.cassettes.settings import Redact


class _FirstRules(Redactor):
    def __init__(self, settings: Redact, environ: Mapping[str, str]) -> None:
        super().__init__(settings, environ)
        self._names = V1Names(settings)
        self._finder = V1Finder(settings, self._names)

    def _placeholder(
        self, value: str, name: str, issued: bool, recurs: bool | None = None, shaped: bool = False
    ) -> str:
        return super()._placeholder(value, name, issued, recurs is not False)


class V1Redactor(Redactor):
    def __init__(
        self, settings: Redact, environ: Mapping[str, str], variables: Sequence[str]
    ) -> None:
        """`variables` names the variables that the recording took for secrets."""
        super().__init__(settings, environ)
        listed = {name: environ[name] for name in variables if name in environ}
        self._first = _FirstRules(attrs.evolve(settings, env=tuple(listed)), listed)

    def comparable(self, cassette: Cassette) -> Cassette:
        """`cassette` with what the agent sent redacted as a live request is."""
        exchanges = cassette.exchanges
        for _ in range(2):
            known = self.learned + self._first.learned
            exchanges = tuple(map(self._sent_redacted, exchanges))
            if self.learned + self._first.learned == known:
                break
            # These calls forget the pieces that were redacted before a value was known.
            self.settle(())
            self._first.settle(())
        return attrs.evolve(cassette, exchanges=exchanges)

    def request(self, request: Request) -> Request:
        return super().request(self._first.request(request))

    def command(self, words: Sequence[str]) -> tuple[str, ...]:
        return super().command(self._first.command(words))

    def sent_message(self, data: bytes) -> bytes:
        return self.data(self._first.data(data))

    def _sent_redacted(self, exchange: Exchange) -> Exchange:
        messages = tuple(
            m if m.sender == "server" else attrs.evolve(m, data=self.sent_message(m.data))
            for m in exchange.messages
        )
        return attrs.evolve(exchange, request=self.request(exchange.request), messages=messages)
