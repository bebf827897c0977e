"""Starts a real stdio server in the middle of an update, for a call that the cassette lacks.

The cassette has answered the client's handshake, so the server is sent that handshake again.
"""

import json
from collections.abc import Mapping

from retape.cassettes import jsons
from retape.cassettes.http import jsonrpc, mcp
from retape.cassettes.model import Failure, Json
from retape.proxy.mcp.link import CLIENT, SERVER, START, Link
from retape.proxy.mcp.live import LiveExchangeWriter
from retape.proxy.mcp.recorder import StdioRecorder, messages
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player

_HANDSHAKE = ("initialize", "notifications/initialized")


class OnDemandServer:
    def __init__(self, url: str, link: Link, environ: Mapping[str, str], player: Player) -> None:
        self._link, self._environ = link, environ
        self.writer = LiveExchangeWriter(url, player)
        self._recorder = StdioRecorder(url, self.writer)
        self._handshake: list[bytes] = []
        self._waiting: list[bytes] | None = None
        """The lines to send once the server has answered `initialize`. None before it starts."""
        self._is_ready = False
        self._asked: set[str] = set()
        """The ids of the server's requests that the client has not answered."""

    def takes(self, message: Json, data: bytes) -> bool:
        """Notes a client message. Returns whether it is a reply that went to the real server."""
        if mcp.method(message) in _HANDSHAKE:
            self._handshake.append(data)
        if not (jsonrpc.is_reply(message) and jsons.spell(message.get("id")) in self._asked):
            return False
        self._asked.remove(jsons.spell(message["id"]))
        self._send(data)
        return True

    def call(self, played: Played, data: bytes) -> None:
        self.writer.expect(data, played)
        if self._waiting is None:
            self._link.send(START, json.dumps(self._environ).encode())
            self._waiting, self._is_ready = self._handshake[1:], not self._handshake
            for line in self._handshake[:1]:
                self._link.send(SERVER, line)
        self._send(data)

    def _send(self, data: bytes) -> None:
        self._recorder.from_client(data)
        if self._is_ready:
            self._link.send(SERVER, data)
        elif self._waiting is not None:
            self._waiting.append(data)

    def from_server(self, line: bytes) -> None:
        found = [message for message, _ in messages(line)]
        if not self._is_ready:
            self._is_ready = any(map(jsonrpc.is_reply, found))
            for waiting in (self._waiting or ()) if self._is_ready else ():
                self._link.send(SERVER, waiting)
            return
        self._asked |= {jsons.spell(m["id"]) for m in found if jsonrpc.is_call(m) and "id" in m}
        self._recorder.from_server(line)
        self._link.send(CLIENT, line)

    def ended(self) -> None:
        self._recorder.close(Failure("disconnect", "the server ended"))

    @property
    def is_started(self) -> bool:
        return self._waiting is not None
