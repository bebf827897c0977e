"""Replays one WebSocket. Each server message waits for the client messages recorded before it."""

import attrs

from retape.cassettes.http import intake
from retape.cassettes.kinds.websocket import as_request
from retape.cassettes.model import Exchange, Message, Request, Response
from retape.replayer.json_changes import Change
from retape.replayer.matching import answers
from retape.replayer.matching.matcher import Hit, Miss
from retape.replayer.matching.recordings import Recording
from retape.replayer.noise.classifier import NoiseChanges
from retape.replayer.noise.substitutions import substitutions_in
from retape.replayer.server.player import Player


class WebSocketPlayer:
    def __init__(self, player: Player, handshake: Exchange) -> None:
        self._player = player
        self._messages: list[Message] = []
        self._calls: list[tuple[Request, Request]] = []
        self._noise: NoiseChanges = {}
        with player.lock:
            self._played = player.played[int(handshake.order) - 1]
            assert self._played.hit
            self._hit: Hit = self._played.hit
            player.open_count += 1
        # Connections to one URL differ only in their messages, so the recording is not chosen
        # until the client sends a message or disconnects.
        self._undecided = self._hit.recording.awaits_client and not self._hit.changes

    def next_server_message(self) -> Message | None:
        """The server's next message, or None when it is the client's turn."""
        expected, at = self._hit.recording.exchange.messages, len(self._messages)
        if at >= len(expected) or expected[at].sender == "client":
            return None
        message = expected[at]
        with self._player.lock:
            recorded = Response(200, chunks=intake.whole(message.data))
            response = self._player.fitter.response(recorded, self._noise)
            self._messages.append(attrs.evolve(message, data=response.body))
        for old, new in self._calls:
            response = answers.with_request_ids(response, old, new)
        return attrs.evolve(message, data=response.body)

    def receive(self, message: Message) -> Miss | None:
        """Takes the client's next message. Returns a miss if the recording lacks that message."""
        player = self._player
        with player.lock:
            message = attrs.evolve(message, data=player.redactor.sent_message(message.data))
            options = self._candidates(client_sends=True) or [self._hit.recording]
            compared = [(option, *self._compare(option, message)) for option in options]
            recording, real, noise = min(compared, key=lambda option: len(option[1]))
            used_up = self._undecided and recording.claimed
            self._messages.append(message)
            self._choose(recording, claim=not real)
            if real or used_up:
                self._played.source = "miss"
                player.folders.infer(real)
                return player.folders.for_agent(Miss(recording, real, int(used_up)))
            player.matcher.noise.accept(substitutions_in(noise))
            self._noise = noise
            self._hit = attrs.evolve(self._hit, noise=self._hit.noise | noise)
            expected = recording.exchange.messages[len(self._messages) - 1]
            pair = self._request(expected), self._request(message)
            if answers.changed_ids(*pair):
                self._calls.append(pair)
        return None

    def end(self) -> None:
        with self._player.lock:
            if silent := self._candidates(client_sends=False):
                self._choose(silent[0], claim=True)
            rest = self._hit.recording.exchange.messages[len(self._messages) :]
            if self._undecided or any(message.is_client_data for message in rest):
                self._played.source = "miss"
            elif self._played.source != "miss":
                self._messages += rest
            self._played.hit = self._hit
            self._played.exchange = attrs.evolve(
                self._played.exchange, messages=tuple(self._messages)
            )
            self._player.open_count -= 1
            self._player.lock.notify_all()

    def _candidates(self, client_sends: bool) -> list[Recording]:
        free = self._player.matcher.unclaimed(self._hit.recording.call) if self._undecided else []
        return [
            option for option in free if option.exchange.messages[0].is_client_data == client_sends
        ]

    def _choose(self, recording: Recording, claim: bool) -> None:
        recording.claimed |= claim and self._undecided
        self._hit, self._undecided = attrs.evolve(self._hit, recording=recording), False

    def _compare(self, recording: Recording, message: Message) -> tuple[list[Change], NoiseChanges]:
        expected, at = recording.exchange.messages, len(self._messages)
        if (
            at >= len(expected)
            or not expected[at].is_client_data
            or expected[at].kind != message.kind
        ):
            return [Change("message", None, message.data[:200].decode(errors="replace"))], {}
        old, new = (self._player.canon.call(self._request(m)) for m in (expected[at], message))
        return self._player.matcher.compare(recording, old, new)

    def _request(self, message: Message) -> Request:
        return as_request(self._hit.recording.exchange.request, message, self._player.parser)
