"""The recordings of one replay, indexed so that a request finds its candidates without a scan."""

from collections import deque
from collections.abc import Iterator, Sequence

import attrs

from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.model import Exchange


@attrs.define(eq=False)
class Recording:
    """A recorded exchange, its position in the cassette, and how this replay has used it."""

    index: int
    exchange: Exchange
    call: Call
    played: bool = False
    loosely_matched: bool = False
    """Whether the recording answered a changed request. It can still answer the original one."""
    claimed: bool = False
    """For WebSockets. A handshake plays the next recording, but a client that sends the first
    message then claims the recording that starts with that message."""

    @property
    def unused(self) -> bool:
        return not (self.played or self.loosely_matched)

    @property
    def awaits_client(self) -> bool:
        return any(message.sender == "client" for message in self.exchange.messages[:1])


class Recordings:
    """A lookup gives the unplayed recordings, released ones first and the rest in recorded order.

    A queue drops the played recordings at its front, so later lookups do not pass over them again.
    """

    def __init__(self, exchanges: Sequence[Exchange], canon: Canonicalizer, loose: bool) -> None:
        self.all = [Recording(n, e, canon.cached_call(e.request)) for n, e in enumerate(exchanges)]
        self._loose = loose
        self._by_key: dict[tuple[str, str], deque[Recording]] = {}
        self._by_url_shape: dict[tuple[str, int], deque[Recording]] = {}
        self._by_caller: dict[str, deque[Recording]] = {}
        self._by_caller_and_key: dict[tuple[str, tuple[str, str]], deque[Recording]] = {}
        self._by_length: dict[tuple[str, int], deque[Recording]] = {}
        self._by_tool: dict[str, list[Recording]] = {}
        for recording in self.all:
            for queue in self._queues(recording):
                queue.append(recording)
            self._by_tool.setdefault(recording.call.tool, []).append(recording)

    def equal_to(self, call: Call) -> Iterator[Recording]:
        return _unplayed(self._by_key.get(call.key))

    def with_url_shape(self, call: Call) -> Iterator[Recording]:
        return _unplayed(self._by_url_shape.get(url_shape(call)))

    def own(self, caller: str) -> Iterator[Recording]:
        return _unplayed(self._by_caller.get(caller))

    def own_equal_to(self, call: Call, caller: str) -> Iterator[Recording]:
        return _unplayed(self._by_caller_and_key.get((caller, call.key)))

    def unused_with_length(self, call: Call) -> Iterator[Recording]:
        """For a loose replay only. Also leaves out the recordings that were matched loosely."""
        queue = self._by_length.get(_length(call))
        while queue and not queue[0].unused:
            queue.popleft()
        return (recording for recording in queue or () if recording.unused)

    def of_tool(self, tool: str) -> list[Recording]:
        """All the recordings of an endpoint, played or not."""
        return self._by_tool.get(tool, [])

    def release(self, recording: Recording) -> None:
        recording.played = recording.loosely_matched = False
        for queue in self._queues(recording):
            queue.appendleft(recording)

    def _queues(self, recording: Recording) -> list[deque[Recording]]:
        call, caller = recording.call, recording.exchange.caller
        queues = [
            self._by_key.setdefault(call.key, deque()),
            self._by_url_shape.setdefault(url_shape(call), deque()),
            self._by_caller.setdefault(caller, deque()),
            self._by_caller_and_key.setdefault((caller, call.key), deque()),
        ]
        if self._loose:
            queues.append(self._by_length.setdefault(_length(call), deque()))
        return queues


def _unplayed(queue: deque[Recording] | None) -> Iterator[Recording]:
    while queue and queue[0].played:
        queue.popleft()
    return (recording for recording in queue or () if not recording.played)


def url_shape(call: Call) -> tuple[str, int]:
    """The method and the number of path segments, which noise never changes."""
    return call.tool.partition(" ")[0], call.tool.count("/")


def list_lengths(call: Call) -> dict[str, int]:
    return {key: len(value) if type(value) is list else 0 for key, value in call.args.items()}


def _length(call: Call) -> tuple[str, int]:
    """The endpoint and the length of the longest list, which in a conversation is the history."""
    return call.tool, max(list_lengths(call).values(), default=0)
