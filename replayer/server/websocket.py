"""WebSocket framing for the replay server."""

import time
from collections.abc import Iterator

import h11
from wsproto import ConnectionType, events
from wsproto.connection import Connection, ConnectionState
from wsproto.utilities import ProtocolError, generate_accept_token

from retape.cassettes.limits import BODY_BYTES
from retape.cassettes.model import LONGEST_WAIT_MS, Exchange, Message, without
from retape.replayer.matching import answers
from retape.replayer.server.connection import ClientConnection, sendable
from retape.replayer.server.player import Player
from retape.replayer.server.websocket_player import WebSocketPlayer

_NO_CLOSE_FRAME = 1006
_POLICY_VIOLATION = 1008
# A replay makes its own framing and accept token, and does not compress.
_NOT_REPLAYED = frozenset(
    {"connection", "content-length", "transfer-encoding", "upgrade"}
    | {"sec-websocket-accept", "sec-websocket-extensions"}
)


def serve(
    client: ClientConnection, head: h11.Request, exchange: Exchange, player: Player, pace: bool
) -> None:
    playback = WebSocketPlayer(player, exchange)
    try:
        _accept(client, head, exchange)
        frames = Connection(ConnectionType.SERVER, trailing_data=client.http.trailing_data[0])
        _play_messages(client, frames, playback, pace)
    except ProtocolError:
        pass
    finally:
        playback.end()


def _accept(client: ClientConnection, head: h11.Request, exchange: Exchange) -> None:
    token = generate_accept_token(dict(head.headers).get(b"sec-websocket-key", b""))
    headers = [
        (b"Upgrade", b"websocket"),
        (b"Connection", b"Upgrade"),
        (b"Sec-WebSocket-Accept", token),
    ]
    if exchange.response:
        headers += sendable(without(exchange.response.headers, _NOT_REPLAYED))
    accepted = h11.InformationalResponse(
        status_code=101, headers=headers, reason=b"Switching Protocols"
    )
    client.socket.sendall(client.http.send(accepted) or b"")


def _play_messages(
    client: ClientConnection, frames: Connection, playback: WebSocketPlayer, pace: bool
) -> None:
    incoming = _messages(client, frames)
    last_ms = None
    while True:
        while message := playback.next_server_message():
            if pace and last_ms is not None:
                time.sleep(max(0, min(message.at_ms - last_ms, LONGEST_WAIT_MS)) / 1000)
            last_ms = message.at_ms
            if message.kind == "close":
                code, _, reason = message.data.decode(errors="replace").partition(" ")
                if code.isdecimal() and int(code) != _NO_CLOSE_FRAME:
                    _close(client, frames, incoming, int(code), reason)
                return
            text = message.kind == "text"
            frame = (
                events.TextMessage(message.data.decode(errors="replace"))
                if text
                else events.BytesMessage(message.data)
            )
            client.socket.sendall(frames.send(frame))
        last_ms = None
        if (received := next(incoming, None)) is None:
            return
        if miss := playback.receive(received):
            # A close frame holds 123 bytes, so the reason leaves out what the client knows.
            reason = f"retape: miss {answers.short_difference(miss)}"
            _close(client, frames, incoming, _POLICY_VIOLATION, reason)
            return


def _close(
    client: ClientConnection, frames: Connection, unread: Iterator[Message], code: int, reason: str
) -> None:
    client.socket.sendall(frames.send(events.CloseConnection(code % 65536, reason)))
    client.socket.settimeout(1)
    for _ in unread:  # Closing with the client's reply unread would reset the connection.
        pass


def _messages(client: ClientConnection, frames: Connection) -> Iterator[Message]:
    """Yields the client's messages until the client closes the connection."""
    data = bytearray()
    while len(data) <= BODY_BYTES:
        for event in frames.events():
            if isinstance(event, events.Ping) and frames.state is ConnectionState.OPEN:
                client.socket.sendall(frames.send(event.response()))
            elif isinstance(event, events.CloseConnection):
                if frames.state is ConnectionState.REMOTE_CLOSING:
                    client.socket.sendall(frames.send(event.response()))
                return
            elif isinstance(event, events.Message):
                text = isinstance(event.data, str)
                data += event.data.encode() if text else event.data
                if event.message_finished:
                    yield Message("client", bytes(data), "text" if text else "binary")
                    data.clear()
        frames.receive_data(client.socket.recv(256 * 1024) or None)
