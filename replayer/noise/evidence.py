"""Evidence of where a run's values came from: when it ran, and what its responses contained."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Protocol

from retape import startup
from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.model import Header, Response
from retape.cassettes.traces.steps import Run
from retape.replayer.noise.clocks import Span
from retape.replayer.shim_log import ShimLog
from retape.startup import lazy_pattern

_SEARCHED_BODY_BYTES = 4 * 1024 * 1024
# Every time such as 9:30:00, also where two overlap. A search that begins with a colon is quick.
_TIME_OF_DAY = lazy_pattern(rb":(?<=(\d):)(?=(\d\d:\d\d))")
_SHIMMED_PROGRAM = lazy_pattern(r"python[\d.]*|node")
# Python's standard library runs these to describe the machine, and they print no time.
_PLATFORM_PROBES = frozenset({"uname", "file", "ldconfig", "ip", "ifconfig"})


class Evidence(Protocol):
    @property
    def span(self) -> Span:
        """When the run took place, by the real clock."""

    @property
    def clock_is_set(self) -> bool:
        """Whether the agent may have run on the clock of a recording."""

    @property
    def reads_real_clock(self) -> bool:
        """Whether some part of the agent may have read the real clock."""

    def issued(self, value: str) -> bool:
        """Whether the agent was given `value` in a response, and so did not generate it."""


def local_offset() -> timedelta:
    return timedelta(seconds=time.localtime().tm_gmtoff)


def stated_offset(minutes: int) -> timedelta:
    """The UTC offset that a file states, limited to one day, since a file may hold any number."""
    return timedelta(minutes=max(-1440, min(minutes, 1440)))


class Served:
    """The responses that a replay has given so far, as they were recorded."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._unread: list[Response] = []
        self._times: set[tuple[bytes, bytes]] = set()
        """The times of day in the text, so that most clock readings need no search of it."""

    def add(self, response: Response | None) -> None:
        if response:
            self._unread.append(response)

    def holds(self, value: str) -> bool:
        known = len(self._text)
        for response in self._unread:
            headers = (text for name, text in response.headers if name.lower() != "date")
            self._text += (
                "\n".join(headers).encode() + b"\n" + response.body[:_SEARCHED_BODY_BYTES] + b"\n"
            )
        self._unread.clear()
        self._times.update(_TIME_OF_DAY.findall(self._text, known))
        data = value.encode()
        if not self._times.issuperset(_TIME_OF_DAY.findall(data)):
            return False
        at = self._text.find(data)
        while at >= 0 and data:
            end = at + len(data)
            neighbours = self._text[max(0, at - 1) : at] + self._text[end : end + 1]
            # A short value counts only as a whole word.
            if len(data) >= 8 or not any(chr(byte).isalnum() for byte in neighbours):
                return True
            at = self._text.find(data, at + 1)
        return False


class Live:
    """Evidence for one side, recorded or new, of a replay in progress."""

    def __init__(
        self,
        span: Callable[[], Span],
        served: Served,
        clock_is_set: bool = False,
        shim_log: ShimLog | None = None,
        recorded: Header | None = None,
    ) -> None:
        """An agent whose clock is set runs in the time zone of the `recorded` header."""
        self._span, self._recorded = span, recorded
        self._log = shim_log or ShimLog()
        self.clock_is_set = clock_is_set
        self.issued = served.holds

    @property
    def span(self) -> Span:
        span = self._span()
        if not (self.clock_is_set and self._recorded):
            return span
        offset = self._zone.utcoffset(span.start.replace(tzinfo=None)) if self._zone else None
        if offset is None:
            offset = stated_offset(self._recorded.utc_offset_minutes)
        return span._replace(utc_offset=offset)

    @cached_property
    def _zone(self) -> tzinfo | None:
        name = self._recorded and self._recorded.time_zone
        with suppress(ValueError, OSError, EOFError):
            # For a name that has no file, `zoneinfo` would import a module of that name.
            if name and any(os.path.isfile(f"{at}/{name}") for at in startup.zoneinfo.TZPATH):
                return startup.zoneinfo.ZoneInfo(name)
        return None

    @property
    def reads_real_clock(self) -> bool:
        """False only if the shims saw every process of the agent, and set each one's clock."""
        started = [event for event in self._log.events("clock") if len(event) == 3]
        if not (self.clock_is_set and started):
            return True
        shimmed = {pid for pid, _, _ in started}
        parents = shimmed | {str(os.getpid())}
        if any(parent not in parents or given_date != "0" for _, parent, given_date in started):
            return True
        programs = ["".join(event) for event in self._log.events("child")]
        children = [name for name in programs if name not in _PLATFORM_PROBES]
        return len(children) >= len(shimmed) or not all(map(_SHIMMED_PROGRAM.fullmatch, children))


class Traced:
    """Evidence taken from a run's trace alone."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.clock_is_set = run.replayed
        self.reads_real_clock = True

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
            if step.call_id is None:  # A tool call's output counts as generated by the agent.
                sent.update(str(value) for _, value in jsons.leaves(step.args))
                issued.update({str(value) for _, value in jsons.leaves(step.output)} - sent)
        return issued

    def issued(self, value: str) -> bool:
        return value in self._issued
