"""What one run shows about where its values came from."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Protocol

from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.model import Response
from retape.cassettes.traces.steps import Run
from retape.replayer.noise.clocks import Span

_LARGEST = 4 * 1024 * 1024


class Evidence(Protocol):
    @property
    def span(self) -> Span: ...

    def issued(self, value: str) -> bool:
        """Whether the agent was given `value` in a response, and so did not make it up."""


def local_offset() -> timedelta:
    return timedelta(seconds=time.localtime().tm_gmtoff)


def stated_offset(minutes: int) -> timedelta:
    """A cassette's, which may hold any number."""
    return timedelta(minutes=max(-1440, min(minutes, 1440)))


class Served:
    """The responses that a replay has given so far, as they were recorded."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._waiting: list[Response] = []

    def add(self, response: Response | None) -> None:
        if response:
            self._waiting.append(response)

    def holds(self, value: str) -> bool:
        for response in self._waiting:
            headers = (text for name, text in response.headers if name.lower() != "date")
            self._text += "\n".join(headers).encode() + b"\n" + response.body[:_LARGEST] + b"\n"
        self._waiting.clear()
        data = value.encode()
        at = self._text.find(data)
        while at >= 0 and data:
            end = at + len(data)
            edges = self._text[max(0, at - 1) : at] + self._text[end : end + 1]
            if len(data) >= 8 or not any(chr(byte).isalnum() for byte in edges):
                return True
            at = self._text.find(data, at + 1)
        return False


class Live:
    """One side of a replay in progress."""

    def __init__(self, span: Callable[[], Span], served: Served) -> None:
        self._span = span
        self.issued = served.holds

    @property
    def span(self) -> Span:
        return self._span()


class Traced:
    """A run of which there is only the trace."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def span(self) -> Span:
        times = []
        for step in self._run.steps[:1] + self._run.steps[-1:]:
            with suppress(ValueError, OverflowError):
                times.append(moment(step.ts).astimezone(UTC))
        times = [at for at in times if 1971 < at.year < 9000] or [datetime(1971, 1, 1, tzinfo=UTC)]
        offset = stated_offset(self._run.utc_offset_minutes) or local_offset()
        return Span(min(times), max(times), offset)

    @cached_property
    def _issued(self) -> set[str]:
        sent: set[str] = set()
        issued: set[str] = set()
        for step in self._run.steps:
            if step.call_id is None:  # What a tool inside the agent returns, the agent made.
                sent.update(str(value) for _, value in jsons.leaves(step.args))
                issued.update({str(value) for _, value in jsons.leaves(step.output)} - sent)
        return issued

    def issued(self, value: str) -> bool:
        return value in self._issued
