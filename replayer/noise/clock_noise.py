"""Decides whether two clock readings differ only because the runs took place at different times.

They do if they have the same spelling, unit and zone, and either both give the present time or
the reading moved by as much as the clock did.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise, product

from retape.replayer.json_changes import Change
from retape.replayer.noise import clocks
from retape.replayer.noise.clocks import Span
from retape.replayer.noise.evidence import Evidence
from retape.startup import lazy_pattern

_SUBSECOND_TIME = lazy_pattern(r":\d\d[.,]\d{3}|^1\d{9}\.?\d{3}")
_BOUND_NAME = lazy_pattern(
    r"(?i:(?<![a-z])(?:start|begin|from|since|after|min|oldest|gte?|end|stop|to|until|before|max"
    r"|latest|lte?))(?![a-z])|(?:Start|From|After|Min|End|To|Before|Max)(?![a-z])"
)
_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MARGIN = timedelta(seconds=5)
"""How long before its run's span an agent may have read the clock."""
_HORIZON = timedelta(days=400)
"""A time further than this from its run is taken to be a constant."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

type _Value = datetime | date


def explains(old: str, new: str, old_run: Evidence, new_run: Evidence) -> bool:
    spelling = clocks.spelling(old)
    if spelling is None or clocks.form(old) != clocks.form(new):
        return False
    pairs = list(_clock_spans(old_run, new_run))
    # The present time of day also comes from files and databases, and is no coincidence.
    real = [] if spelling.endswith("date") else [(old_run.span, new_run.span)]
    if any(_both_present(old, new, *spans) for spans in pairs + real):
        if spelling == "uuid":
            return True
        # A date or a whole second may be in an earlier response by chance. A time with
        # milliseconds that is in a response was copied from there.
        issued = old_run.issued(old), new_run.issued(new)
        copied = any(issued) and _SUBSECOND_TIME.search(old if issued[0] else new)
        return not (all(issued) or copied)
    moved = spelling != "uuid" and any(_moved_with_clock(old, new, *spans) for spans in pairs)
    if not moved and old_run.clock_is_set and new_run.clock_is_set:
        moved = _near_each_other(old, new, old_run.span, new_run.span)
    return moved and not (old_run.issued(old) or new_run.issued(new))


def swapped_bounds(readings: Mapping[Change, Sequence[tuple[str, str]]]) -> list[Change]:
    """The changes in which a period's start and end changed places, given each one's old and new
    clock readings. A period is a text with two readings, or fields such as `from` and `to`."""
    periods: dict[object, list[Change]] = {}
    for change, pairs in readings.items():
        if len(pairs) == 2:
            periods[change] = [change]
        elif len(pairs) == 1 and change.path and _BOUND_NAME.search(str(change.path[-1])):
            periods.setdefault(change.path[:-1], []).append(change)
    swapped = []
    for changes in periods.values():
        times = [(_comparable(a), _comparable(b)) for one in changes for a, b in readings[one]]
        in_old_order = sorted((old, new) for old, new in times if old and new)
        if any(earlier[1] > later[1] for earlier, later in pairwise(in_old_order)):
            swapped += changes
    return swapped


def _comparable(text: str) -> datetime | None:
    is_ambiguous = str(clocks.spelling(text)).startswith(("numeric", "uuid"))
    value = None if is_ambiguous else clocks.parse(text)
    return _wall(value, timedelta(0)) if value else None


def _clock_spans(old_run: Evidence, new_run: Evidence) -> Iterator[tuple[Span, Span]]:
    """The periods that the agent's clocks may have shown, in the old run and in the new one."""
    old, new = old_run.span, new_run.span
    if new_run.clock_is_set and not old_run.clock_is_set:
        yield old, old._replace(end=old.start + (new.end - new.start))
    if old_run.clock_is_set and not new_run.clock_is_set:
        yield new._replace(end=new.start + (old.end - old.start)), new
    if old_run.reads_real_clock and new_run.reads_real_clock:
        yield old, new


def _values(old: str, new: str, old_span: Span, new_span: Span) -> Iterator[tuple[_Value, _Value]]:
    """The ways to read both texts alike. There are none if the zone has changed."""
    offsets = clocks.stated_offset(old), clocks.stated_offset(new)
    is_local = offsets == (old_span.utc_offset, new_span.utc_offset)
    if offsets[0] != offsets[1] and None not in offsets and not is_local:
        return
    for day_first in (False, True):
        olds = clocks.meanings(old, old_span.start, day_first)
        yield from product(olds, clocks.meanings(new, new_span.start, day_first))


def _both_present(old: str, new: str, old_span: Span, new_span: Span) -> bool:
    if clocks.spelling(old) == "period date":
        return bool(old_span.periods_named(old) & new_span.periods_named(new))
    values = _values(old, new, old_span, new_span)
    return any(old_span.covers(a) and new_span.covers(b) for a, b in values)


def _moved_with_clock(old: str, new: str, old_span: Span, new_span: Span) -> bool:
    for a, b in _values(old, new, old_span, new_span):
        # Agents count days from midnight in UTC, in local time, or in the zone that they state.
        zones = {(timedelta(0), timedelta(0)), (old_span.utc_offset, new_span.utc_offset)}
        if (stated := clocks.stated_offset(old)) is not None:
            zones.add((stated, clocks.stated_offset(new) or stated))
        for (old_zone, new_zone), then in product(zones, _sittings(old_span)):
            was = _wall(a, old_zone)
            distance = abs(was - (then.start + old_zone))
            if distance > _HORIZON:
                continue
            moved = _wall(b, new_zone) - was
            for unit in _units(old, distance):
                old_first, old_last = _ticks(then, old_zone, unit)
                new_first, new_last = _ticks(new_span, new_zone, unit)
                count, rest = divmod(moved, unit)
                is_whole = not rest or unit == _SECOND
                if is_whole and new_first - old_last <= count <= new_last - old_first:
                    return True
    return False


def _sittings(span: Span) -> list[Span]:
    """A refreshed cassette spans days, but its calls were made at the span's two ends."""
    if span.end - span.start < 12 * _HOUR:
        return [span]
    return [span._replace(end=span.start + _MINUTE), span._replace(start=span.end - _MINUTE)]


def _units(text: str, distance: timedelta) -> list[timedelta]:
    """The units to which an agent may have rounded the clock, for a reading at this distance."""
    spelling = str(clocks.spelling(text))
    if spelling.endswith("date"):
        return [_DAY]
    units = [_MINUTE] if re.search(r"(?<![\d:+-])\d\d?:\d\d(?!:)", text) else [_SECOND, _MINUTE]
    if spelling == "time":
        return units[:1]
    # Further away, a whole hour is more likely an appointment than the rounded clock.
    return [*units, _DAY, *([_HOUR] if distance < 2 * _HOUR else [])]


def _ticks(span: Span, zone: timedelta, unit: timedelta) -> tuple[int, int]:
    """The first and the last whole `unit` that a clock in `zone` showed during the span."""
    return (span.start - _MARGIN + zone - _EPOCH) // unit, (span.end + zone - _EPOCH) // unit


def _wall(value: _Value, zone: timedelta) -> datetime:
    """What a clock in `zone` shows at `value`, marked as UTC so that all such values compare."""
    if not isinstance(value, datetime):
        return datetime.combine(value, time(), UTC)
    return value + zone if value.tzinfo else value.replace(tzinfo=UTC)


def _near_each_other(old: str, new: str, old_span: Span, new_span: Span) -> bool:
    """For two replays, whose clocks both started at a time that their evidence does not hold."""
    slack = max(span.end - span.start for span in (old_span, new_span)) + _MARGIN
    return any(
        abs(_wall(a, timedelta(0)) - _wall(b, timedelta(0))) <= slack
        for a, b in _values(old, new, old_span, new_span)
    )
