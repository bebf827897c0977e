"""Finds which thread or task sent a request, from what the shims wrote before sending it."""

import threading

from retape.replayer.shim_log import ShimLog


class Callers:
    """Thread-safe."""

    def __init__(self, log: ShimLog) -> None:
        self._log = log
        self._events_read = 0
        self._by_port: dict[str, str] = {}
        self._lock = threading.Lock()

    def take(self, port: int) -> str:
        """The label of the request that has just come from the client's `port`, or ""."""
        with self._lock:
            events = self._log.events("caller", self._events_read)
            self._events_read += len(events)
            self._by_port.update((event[0], event[1]) for event in events if len(event) == 2)
            return self._by_port.pop(str(port), "")
