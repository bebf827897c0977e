"""Turns the lines between a stdio server and its client into exchanges."""

import time
from datetime import UTC, datetime

from retape.cassettes import jsons
from retape.cassettes.files.writer import ExchangeWriter
from retape.cassettes.http import jsonrpc, mcp, sse
from retape.cassettes.model import (
    STOPPED_WAITING,
    Chunk,
    Exchange,
    Failure,
    Json,
    Request,
    Response,
)

HEADERS = (("Content-Type", "application/json"),)


def messages(line: bytes) -> list[tuple[Json, bytes]]:
    """The JSON-RPC messages in a line, each parsed and as bytes. A log line has none."""
    value = jsons.parsed(line.decode(errors="replace"), exact=True)
    batch = isinstance(value, list)
    found = [(item, jsons.dumps(item)) for item in value] if batch else [(value, line.strip())]
    return [pair for pair in found if jsonrpc.is_call(pair[0]) or jsonrpc.is_reply(pair[0])]


class _Call:
    def __init__(self, request: Request, writer: ExchangeWriter) -> None:
        self.request = request
        self._writer = writer
        self._order = writer.next_order()
        self._started = datetime.now(UTC)
        self._clock = time.monotonic()
        self._chunks: list[Chunk] = []

    def add(self, message: bytes) -> None:
        self._chunks.append(mcp.event(message, self._elapsed_ms()))

    def end(self, error: Failure | None = None) -> None:
        stream = Response(200, "", mcp.EVENTS, tuple(self._chunks), streamed=True)
        response = stream if self._chunks or error else mcp.ACCEPTED
        self._writer.add(
            Exchange(self.request, response, error, self._order, self._started, self._elapsed_ms())
        )

    def _elapsed_ms(self) -> int:
        return round(1000 * (time.monotonic() - self._clock))


class StdioRecorder:
    """Records one stdio connection. Not thread-safe."""

    def __init__(self, url: str, writer: ExchangeWriter) -> None:
        self._url = url
        self._writer = writer
        self._open: dict[str, _Call] = {}

    def from_client(self, line: bytes) -> None:
        for message, data in messages(line):
            call = _Call(self._writer.request("POST", self._url, HEADERS, data), self._writer)
            if jsonrpc.ids(message):
                self._abandon(message["id"])
                self._open[jsons.spell(message["id"])] = call
                continue
            call.end()
            if mcp.method(message) == "notifications/cancelled":
                self._abandon(jsonrpc.params(message).get("requestId"))

    def from_server(self, line: bytes) -> None:
        for message, data in messages(line):
            if jsonrpc.is_reply(message):
                if call := self._open.pop(jsons.spell(message.get("id")), None):
                    call.add(data)
                    call.end()
            elif call := self._owner(message):
                call.add(data)
            else:
                call = _Call(Request("GET", self._url, (("Accept", sse.MEDIA_TYPE),)), self._writer)
                call.add(data)
                call.end()

    def close(self, error: Failure) -> None:
        while self._open:
            self._open.popitem()[1].end(error)

    def _abandon(self, call_id: Json) -> None:
        if call := self._open.pop(jsons.spell(call_id), None):
            call.end(STOPPED_WAITING)

    def _owner(self, message: Json) -> _Call | None:
        if (subscription := jsonrpc.meta(message).get(mcp.SUBSCRIPTION)) is not None:
            return self._open.get(jsons.spell(subscription))
        # Lists and pings replay any number of times, so server messages are not attached to them.
        excluded = mcp.LISTINGS | {mcp.LISTEN, "ping"}
        calls = [c for c in self._open.values() if mcp.method(c.request.body) not in excluded]
        return calls[mcp.owner(message, [c.request.body for c in calls])] if calls else None
