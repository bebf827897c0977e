"""Remembers what a trace reads from each response, so that no response is read twice.

A replay traces its cassette and then its own run, and the two share nearly every response.
"""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from retape.cassettes import jsons
from retape.cassettes.http import sse
from retape.cassettes.kinds.base import ExchangeKind
from retape.cassettes.model import Exchange, Json, Response
from retape.cassettes.traces import outputs


class StoredOutput(NamedTuple):
    """An output as a step holds it."""

    value: Json
    sha: str
    shape_sha: str


class Readings:
    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[object, Any]] = {}

    def once[T](self, source: object, how: Hashable, read: Callable[[], T]) -> T:
        """The result of `read`, which must depend only on the very object `source` and on `how`."""
        key = id(source), how
        if key not in self._results:
            # The source is kept too, because an id is unique only while its object lives.
            self._results[key] = source, read()
        result: T = self._results[key][1]
        return result

    def output(self, kind: ExchangeKind, exchange: Exchange) -> Json:
        """The same as `kind.output(exchange)`."""
        response = exchange.response
        if response is None or exchange.messages:
            return kind.output(exchange)
        how = kind, response.status, response.headers
        return self.once(response.chunks, how, lambda: kind.output(exchange))

    def with_event_names(self, output: Json, response: Response | None) -> Json:
        """The same as `sse.with_names(output, response)`."""
        if not (response and response.streamed):
            return sse.with_names(output, response)
        named = self.once(response.chunks, response.headers, lambda: sse.with_names(None, response))
        return output if named is None else named

    def stored(self, output: Json) -> StoredOutput:
        def read() -> StoredOutput:
            encoded = jsons.dumps(output)
            sha = hashlib.sha256(encoded).hexdigest()
            return StoredOutput(outputs.summarised(output, encoded), sha, outputs.schema(output))

        return self.once(output, "stored", read)
