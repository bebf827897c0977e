"""Connects a real stdio server to a replay whose tools run live."""

from collections.abc import Mapping

from retape.cassettes.http import intake, mcp
from retape.cassettes.model import Exchange, Headers, Request
from retape.proxy.mcp.recorder import HEADERS, messages
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player


class LiveExchangeWriter:
    """An ExchangeWriter that adds exchanges to the player's run, not to a cassette."""

    def __init__(self, url: str, player: Player) -> None:
        self._url, self._player = url, player
        self._pending: dict[bytes, Played] = {}
        self._open: dict[int, Played] = {}

    def intercept(self, line: bytes) -> list[bytes] | None:
        """Replies for a blocked write or an injected fault; None if `line` goes to the server."""
        found = messages(line)
        if len(found) != 1:
            return None
        data = found[0][1]
        answer = self._player.decide("POST", self._url, HEADERS, data)
        if isinstance(answer, Played):
            self.expect(data, answer)
            return None
        if answer.response is None:
            return []
        parts = (chunk.data.removeprefix(b"data: ") for chunk in answer.response.chunks)
        return [b"".join(part.splitlines()) for part in parts]

    def expect(self, data: bytes, played: Played) -> None:
        """Makes the answer to the client message `data` complete `played`."""
        self._pending[data] = played

    def learn(self, variables: Mapping[str, str]) -> None:
        with self._player.lock:
            for name, value in variables.items():
                self._player.redactor.learn(value, name)

    def next_order(self) -> int:
        return 0

    def request(self, method: str, url: str, headers: Headers, body: bytes) -> Request:
        with self._player.lock:
            request = intake.request(self._player.parser, method, url, headers, body)
        if played := self._pending.pop(body, None):
            self._open[id(request)] = played
        return request

    def add(self, exchange: Exchange) -> Exchange:
        played = self._open.pop(id(exchange.request), None) or self._player.begin(exchange.request)
        response = exchange.response or mcp.ACCEPTED
        self._player.complete(played, response, exchange.error, exchange.latency_ms)
        return exchange
