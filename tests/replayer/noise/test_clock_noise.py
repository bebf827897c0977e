"""A clock reading is noise if it moved with the clock, and a real change beside it is not."""

import json
import os
from datetime import UTC, datetime, timedelta, timezone

import pytest

from retape.cassettes.model import Header, Outcome
from retape.replayer.findings.judgement import judge
from retape.replayer.noise import clocks
from retape.replayer.noise.clock_noise import explains
from retape.replayer.noise.clocks import Span
from retape.replayer.noise.evidence import Live, Served
from retape.replayer.report import report
from retape.replayer.shim_log import ShimLog
from tests.support.builders import NOON, URL, cassette, playing, request, response

SECOND, MINUTE = timedelta(seconds=1), timedelta(minutes=1)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
LATER = NOON + 3 * DAY + 2 * HOUR + 17 * SECOND


def passes(old, new, now=LATER, given=None):
    recorded = cassette([(request({}), response(given or {})), (request(old), response())])
    player = playing(recorded, now=now)
    for body in ({}, new):
        player.answer("POST", URL, (), json.dumps(body).encode())
    judged = judge(player, Header("new", now), Outcome(0))
    return report(judged.findings, [judged.run], "fatal").passed


READINGS = {
    "yesterday": lambda now: f"Since {now - DAY:%Y-%m-%d}.",
    "today + 3": lambda now: f"Due {now + 3 * DAY:%A, %B %d, %Y}.",
    "day first": lambda now: f"{now + 20 * DAY:%d.%m.%Y}",
    "in an hour": lambda now: (now + HOUR).isoformat(),
    "in an hour, as an epoch": lambda now: int((now + HOUR).timestamp()),
    "in an hour, in minutes": lambda now: f"{now + HOUR:%Y-%m-%d %H:%M}",
    "midnight": lambda now: f"{now:%Y-%m-%d}T00:00:00Z",
    "midnight, as an epoch": lambda now: int(now.timestamp() // 86400 * 86400) * 1000,
    "this hour": lambda now: f"{now:%Y-%m-%dT%H}:00:00",
    "tomorrow at nine": lambda now: f"{now + DAY:%Y-%m-%d} 09:00",
    "week": lambda now: f"It is week {now:%W (%A)}.",
    "chinese": lambda now: f"今天是{now.year}年{now.month}月{now.day}日。",
    "no year": lambda now: f"Today is {now:%B} {now.day}.",
    "weekday": lambda now: f"Happy {now:%A}!",
}


@pytest.mark.parametrize("days", [3, 40, 303])
@pytest.mark.parametrize("name", READINGS)
def test_a_reading_passes_if_it_moved_with_the_clock_and_fails_a_day_further(name, days):
    read, now = READINGS[name], LATER + (days - 3) * DAY
    assert passes({"at": read(NOON)}, {"at": read(now)}, now)
    assert not passes({"at": read(NOON)}, {"at": read(now + DAY)}, now)


@pytest.mark.parametrize("spelling", ["%B", "%B %Y", "%Y-%m", "%G-W%V", "week %V"])
def test_a_month_or_a_week_alone_passes_only_as_the_present_one(spelling):
    now = NOON + 40 * DAY
    assert passes([f"{NOON:{spelling}}"], [f"{now:{spelling}}"], now)
    assert not passes([f"{NOON:{spelling}}"], [f"{now + 31 * DAY:{spelling}}"], now)


@pytest.mark.parametrize("now", [LATER, NOON + 20 * SECOND])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda t: f"{t + DAY:%F}", lambda t: f"{t + 2 * DAY:%F}"),
        (lambda t: int(t.timestamp()), lambda t: int(t.timestamp() * 1000)),
        (lambda t: f"{t:%FT%T}Z", lambda t: f"{t:%FT%T}"),
        (lambda t: t.isoformat(), lambda t: t.astimezone(timezone(9 * HOUR)).isoformat()),
        (lambda t: f"{t:%m/%d/%Y}", lambda t: f"{t:%d/%m/%Y}"),
        (lambda t: f"{t:%F %T}", lambda t: f"{t:%FT%T}"),
        (lambda t: f"{t + HOUR:%F %T}", lambda t: f"{t + 2 * HOUR:%F %T}"),
        (lambda t: "2026-03-20T14:00:00", lambda t: "2026-03-20T16:00:00"),
        (lambda t: 1500000001, lambda t: 1500000002),
    ],
)
def test_another_offset_unit_zone_or_spelling_is_a_change(old, new, now):
    assert not passes({"at": old(NOON)}, {"at": new(now)}, now)


@pytest.mark.parametrize("length", [MINUTE, 7 * DAY])
@pytest.mark.parametrize(
    "period",
    [
        lambda a, b: {"start": a, "end": b},
        lambda a, b: {"timeMin": a, "timeMax": b},
        "{} to {}".format,
    ],
)
def test_a_start_and_an_end_that_change_places_are_a_change(period, length):
    old = [period(str(NOON - length), str(NOON))]
    assert passes(old, [period(str(LATER - length), str(LATER))])
    assert not passes(old, [period(str(LATER), str(LATER - length))])


def test_a_date_from_a_response_is_not_noise_though_it_moved_with_the_clock():
    assert passes({"day": "2026-03-10"}, {"day": "2026-03-13"})
    assert not passes({"day": "2026-03-10"}, {"day": "2026-03-13"}, given={"free": "2026-03-10"})


def run(start, length=SECOND, offset=timedelta(0), *more):
    return Live(lambda: Span(start, start + length, offset), Served(), *more)


def test_local_time_may_be_in_another_zone_on_another_machine():
    old, new = run(NOON, SECOND, HOUR), run(LATER)
    assert explains("2026-03-02T13:00:00+01:00", "2026-03-05T14:00:17Z", old, new)
    assert explains("Mon Mar  2 13:00:00 CET 2026", "Thu Mar  5 14:00:17 UTC 2026", old, new)


def test_a_child_on_the_real_clock_is_in_the_recorded_zone_with_its_summer_time():
    header = Header("run", NOON, utc_offset_minutes=60, time_zone="Europe/Berlin")
    new = run(datetime(2026, 7, 1, 12, tzinfo=UTC), SECOND, timedelta(0), True, None, header)
    assert explains("2026-03-02 13:00:00", "2026-07-01 14:00:00", run(NOON, SECOND, HOUR), new)
    assert not explains("2026-03-02 13:00:00", "2026-07-01 16:00:00", run(NOON, SECOND, HOUR), new)


def test_a_replay_that_is_faster_than_its_recording_may_not_reach_midnight():
    old = run(datetime(2026, 3, 2, 23, 50, tzinfo=UTC), 20 * MINUTE)
    new = run(LATER, SECOND, timedelta(0), True)
    assert explains("2026-03-03T00:08:00", "2026-03-02T23:50:01", old, new)
    assert explains("2026-03-10", "2026-03-09", old, new)
    assert not explains("2026-03-10", "2026-03-11", old, new)


def test_the_days_between_a_recording_and_its_refresh_are_no_slack():
    old, new = run(NOON, 30 * DAY), run(NOON + 90 * DAY, SECOND, timedelta(0), True)
    assert explains("2026-04-08", "2026-03-09", old, new)
    assert not explains("2026-04-08", "2026-04-07", old, new)


@pytest.mark.parametrize(
    ("events", "is_noise"),
    [
        ("clock 7 {pid} 0", False),
        ("clock 7 {pid} 0;child uname;child python3;clock 8 7 0", False),
        ("clock 7 {pid} 0;child date", True),
        ("clock 7 {pid} 0;child python3", True),
        ("clock 7 {pid} 1", True),
        ("clock 7 6 0", True),
        ("", True),
    ],
)
def test_the_real_date_is_noise_only_if_a_part_of_the_agent_could_read_it(events, is_noise):
    with ShimLog() as log:
        with open(log.path, "w") as file:
            print(events.format(pid=os.getpid()).replace(" ", "\t").replace(";", "\n"), file=file)
        new = run(NOON + DAY, SECOND, timedelta(0), True, log)
        assert explains("2026-03-02", "2026-03-03", run(NOON), new) == is_noise


@pytest.mark.parametrize(
    "text",
    [
        "2026-13",
        "Feb 30",
        "99月99日",
        "2026年2月30日",
        "week 59",
        "99:99",
        "2026-03-02T12:00+99:99",
    ],
)
def test_an_impossible_reading_is_a_change_and_no_error(text):
    assert clocks.spelling(text)
    other = text.replace("9", "8").replace("3", "4")
    assert not explains(text, other, run(NOON), run(LATER, SECOND, timedelta(0), True))
