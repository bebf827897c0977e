"""Recognises and parses clock readings in the usual date and time formats."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from retape.startup import lazy_pattern

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_WEEKDAY_NAME = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:day|sday|nesday|rsday|urday)?"
_WEEKDAY = rf"(?:{_WEEKDAY_NAME},? )?"
_ZONE = r"(?: ?(?:Z|UTC|GMT)?(?:[+-]\d\d(?::?\d\d)?)?(?<! ))?"
_TIME = rf"\d\d?:\d\d(?::\d\d(?:[.,]\d{{1,9}})?)?(?: ?(?:[AP]M|[ap]m))?{_ZONE}"
_DAY = rf"(?:\d\d?[ /-]{_MONTH},?|{_MONTH} \d\d?(?:st|nd|rd|th)?,?)"
_YEAR = r"20\d\d"
_DASHED_TIME = r"[T_-](?:[01]\d|2[0-3])-[0-5]\d-[0-5]\d"
_SPELLINGS = {
    "uuid": r"[0-9a-f]{8}-[0-9a-f]{4}-[167][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}",
    "iso": rf"{_WEEKDAY}{_YEAR}[-/]\d\d[-/]\d\d(?:[T ]{_TIME}|{_DASHED_TIME}Z?)?",
    "numeric": rf"{_WEEKDAY}\d\d?[./-]\d\d?[./-]{_YEAR}(?:,? {_TIME})?",
    "compact": rf"{_YEAR}[01]\d[0-3]\d(?:[T_-]?\d{{6}}Z?)?",
    "ctime": rf"{_WEEKDAY}{_MONTH} [ \d]?\d {_TIME} (?:[A-Z]{{3,4}} )?{_YEAR}",
    "written": rf"{_WEEKDAY}{_DAY}[ /-]{_YEAR}(?:(?:,? | at |:){_TIME})?",
    "time": rf"(?<![\d:][:.])(?<!\.){_TIME}(?!:)",
    "epoch": r"[12]\d{9}(?:\d{3}){0,3}(?:\.\d{1,9})?",
    "east_asian": rf"{_YEAR}[年년] ?\d\d?[月월] ?\d\d?[日일]",
    "yearless": (
        rf"{_WEEKDAY}(?:{_MONTH}  ?\d\d?(?:st|nd|rd|th)?(?![:.]\d)"
        rf"|\d\d? {_MONTH}(?!  ?\d\d?(?![\d:])))|\d\d?[月월] ?\d\d?[日일]"
    ),
    "period": (
        rf"{_MONTH}(?:,? {_YEAR})?|{_YEAR}(?:-[01]\d(?![-/.]\d)|年\d\d?月)|{_WEEKDAY_NAME}"
        rf"|(?:[Ww]eek |{_YEAR}-W)[0-5]?\d"
    ),
}
READING = lazy_pattern(
    # A reading starts at a word boundary, or after an escape such as \n or %20.
    r"(?=[0-9A-Wa-fw])(?:(?<![0-9A-Za-z])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))(?:"
    + "|".join(f"(?P<{name}>{pattern})" for name, pattern in _SPELLINGS.items())
    + r")(?:(?![0-9A-Za-z])|(?<=[日일]))"
)
_TIME_OF_DAY = lazy_pattern(
    r"(\d\d?):(\d\d)(?::(\d\d))?[.,\d]* ?([AP]M|[ap]m)? ?(Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?"
)
_VARYING_PARTS = (
    (r"(?<=:\d\d)[.,]\d+", ""),
    (r"(:\d\d) ?(?:[AP]M|[ap]m)", r"\1p"),
    (r"(:\d\dp?) ?(?:(?:Z|UTC|GMT)?[+-]\d\d(?::?\d\d)?|Z|[A-Z]{3,4})", r"\1z"),
    (_MONTH, "m"),
    (_WEEKDAY_NAME, "d"),
    (r"\d+(?:st|nd|rd|th)?", "0"),
    (" +", " "),
)

DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_TOLERANCE = timedelta(minutes=5)


class Span(NamedTuple):
    """The period during which a run took place."""

    start: datetime
    end: datetime
    utc_offset: timedelta = timedelta(0)
    """The UTC offset of the run's machine, used for readings that name no time zone."""

    def holds(self, text: str) -> bool:
        """Whether `text` is a reading that a clock could have given in this span."""
        # The order of day and month depends on the locale, so both orders are tried.
        values = meanings(text, self.start, False) + meanings(text, self.start, True)
        return spelling(text) != "yearless date" and any(map(self.covers, values))

    def periods_named(self, text: str) -> set[str]:
        """The strftime formats under which `text` names this span's month, week or weekday."""
        numbers = [int(number) for number in re.findall(r"\d+", text)]
        if text[:3].lower() in _WEEKDAYS:
            formats, numbers = ["%u"], [_WEEKDAYS.index(text[:3].lower()) + 1]
        elif text[:3].lower() in _MONTHS:
            formats, numbers = ["%m", "%m %Y"], [_MONTHS.index(text[:3].lower()) + 1, *numbers]
        elif "w" in text.lower():
            formats = ["%V", "%U", "%W", "%G %V", "%Y %V", "%Y %U", "%Y %W"]
        else:
            formats = ["%Y %m"]
        edges = self.start - _TOLERANCE, self.end + _TOLERANCE
        days = [edge + offset for edge in edges for offset in (timedelta(0), self.utc_offset)]
        return {
            format
            for format in formats
            if any([int(n) for n in day.strftime(format).split()] == numbers for day in days)
        }

    def covers(self, value: datetime | date | None) -> bool:
        start, end = self.start - _TOLERANCE, self.end + _TOLERANCE
        if isinstance(value, datetime) and value.tzinfo:
            return start <= value <= end
        for offset in (timedelta(0), self.utc_offset):
            first, last = ((moment + offset).replace(tzinfo=None) for moment in (start, end))
            if isinstance(value, datetime):
                if first <= value <= last:
                    return True
            elif value and first.date() <= value <= last.date():
                return True
        return False


@lru_cache(16)  # Judging one pair of readings asks this many times.
def spelling(text: str) -> str | None:
    """The name of the format of `text`, or None. A date without a time gets the suffix " date"."""
    match = READING.fullmatch(text)
    kind = match.lastgroup if match else None
    has_time = kind in (None, "uuid", "epoch") or re.search(
        rf":|\d{{6}}Z?$(?<=.{{14}})|{_DASHED_TIME}", text
    )
    return kind if has_time else f"{kind} date"


def form(text: str) -> tuple[str | None, str]:
    """What two readings share if they have one spelling and one unit, and both or no zones.

    Fractions of a second do not count, since many programs leave out trailing zeros.
    """
    kind = spelling(text)
    if kind in ("uuid", "epoch"):
        return kind, text[14] if kind == "uuid" else str(len(text.partition(".")[0]))
    return kind, _without_varying_parts(text.translate(DIGITS_TO_ZERO))


@lru_cache(256)
def _without_varying_parts(text: str) -> str:
    for pattern, mark in _VARYING_PARTS:
        text = re.sub(pattern, mark, text)
    return text


def stated_offset(text: str) -> timedelta | None:
    """The UTC offset that is written in a reading, if there is one."""
    clock = _TIME_OF_DAY.search(re.sub(r"(?<=\d{4}):", " ", text, count=1))
    if clock is None or not (clock[5] or clock[6]):
        return None
    offset = timedelta(hours=int(clock[7] or 0), minutes=int(clock[8] or 0))
    return -offset if clock[6] == "-" else offset


def meanings(text: str, near: datetime, day_first: bool) -> list[datetime | date]:
    """The times that a reading may mean. A missing day or year is one of those around `near`."""
    kind = spelling(text) or ""
    if day_first:
        swapped = re.sub(r"(\d+)([./-])(\d+)", r"\3\2\1", text, count=1)
        texts = [swapped] if kind.startswith("numeric") else []
    elif kind == "time":
        texts = [f"{(near + timedelta(days=n)).date()} {text}" for n in (-1, 0, 1)]
    elif kind == "yearless date":
        years = (near.year - 1, near.year, near.year + 1)
        texts = [f"{y}年{text}" if text[-1] in "日일" else f"{text} {y}" for y in years]
        texts = [" ".join(text.split()) for text in texts]
    else:
        texts = [text]
    values = [value for text in texts if (value := parse(text))]
    if kind == "yearless date":
        return sorted(values, key=lambda day: abs(day.toordinal() - near.toordinal()))[:1]
    return values


def parse(text: str) -> datetime | date | None:
    match = READING.fullmatch(text)
    try:
        if match is None or match.lastgroup in ("time", "yearless", "period"):
            return None
        if match["uuid"]:
            return _uuid_time(text)
        if match["epoch"]:
            return datetime.fromtimestamp(float(text) / 10 ** (len(text.split(".")[0]) - 10), UTC)
        if match["compact"]:
            time = text[8:].lstrip("T_-")
            return (
                datetime.fromisoformat(f"{text[:8]}T{time}") if time else date.fromisoformat(text)
            )
        return _parse_calendar(re.sub(r"(?<=\d)[T_-](\d\d)-(\d\d)-(\d\dZ?)$", r" \1:\2:\3", text))
    except (ValueError, OverflowError):
        return None


def _parse_calendar(text: str) -> datetime | date:
    text = re.sub(r"(?<=\d{4}):", " ", text)  # Access logs write 10/Oct/2024:13:55:36.
    clock = _TIME_OF_DAY.search(text)
    day_text = text.replace(clock[0], " ") if clock else text
    numbers = [int(number) for number in re.findall(r"\d+", day_text)]
    if month := re.search(_MONTH, day_text):
        day = date(max(numbers), _MONTHS.index(month[0][:3].lower()) + 1, min(numbers))
    elif numbers[0] > 31:
        day = date(numbers[0], numbers[1], numbers[2])
    else:
        day = date(numbers[2], numbers[0], numbers[1])
    if clock is None:
        return day
    hour, minute, second, meridiem, utc, sign, hours, minutes = clock.groups()
    hour = int(hour) % 12 + 12 * (meridiem.upper() == "PM") if meridiem else int(hour)
    moment = datetime(day.year, day.month, day.day, hour, int(minute), int(second or 0))
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    if sign or utc:
        return moment.replace(tzinfo=UTC) - (-offset if sign == "-" else offset)
    return moment


def _uuid_time(text: str) -> datetime:
    digits = text.replace("-", "")
    # Digit 12 is the version. Version 7 holds Unix milliseconds; 1 and 6 hold 100 ns ticks.
    if digits[12] == "7":
        return datetime.fromtimestamp(int(digits[:12], 16) / 1000, UTC)
    ticks = (
        digits[13:16] + digits[8:12] + digits[:8]
        if digits[12] == "1"
        else digits[:12] + digits[13:16]
    )
    return datetime(1582, 10, 15, tzinfo=UTC) + timedelta(microseconds=int(ticks, 16) // 10)
