"""The variables that give an agent the recorded clock and time zone."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_ZONE_FOLDERS = ("/usr/share/zoneinfo", "/usr/lib/zoneinfo", "/usr/share/lib/zoneinfo")
# The C library opens any path that TZ names, so a name has no dot and no leading slash.
_ZONE_NAME = r"[A-Za-z][A-Za-z0-9_+-]{0,31}(/[A-Za-z0-9_+-]{1,32}){0,3}"
_ABBREVIATION = r"([A-Za-z]{3,8}|<[A-Za-z0-9+-]{3,8}>)"
_HOURS = r"[+-]?[0-9]{1,3}(:[0-9]{2}){0,2}"
_CHANGE = rf",(J?[0-9]{{1,3}}|M[0-9]{{1,2}}\.[1-5]\.[0-6])(/{_HOURS})?"
_POSIX_RULE = rf"{_ABBREVIATION}{_HOURS}({_ABBREVIATION}({_HOURS})?({_CHANGE}{_CHANGE})?)?"
# Node ignores a POSIX rule whose offset is not a whole hour, so those offsets get a zone's name.
_ZONES_BY_MINUTES = {
    -570: "Pacific/Marquesas",
    210: "Asia/Tehran",
    270: "Asia/Kabul",
    330: "Asia/Kolkata",
    345: "Asia/Kathmandu",
    390: "Asia/Yangon",
    525: "Australia/Eucla",
    570: "Australia/Darwin",
}


def zone(environ: Mapping[str, str]) -> str | None:
    """The time zone of a process with these variables, as a value for TZ on any machine."""
    name = environ.get("TZ", "/etc/localtime").removeprefix(":") or "UTC"
    if name.startswith("/"):
        with suppress(OSError):
            name = name if "/zoneinfo/" in name else os.readlink(name)
        name = name.rpartition("/zoneinfo/")[2]
    return name if _is_usable(name) else None


def variables(header: Mapping[str, Any] | None) -> dict[str, str | None]:
    """Starts the clock at the time in a cassette's `header`. With none, the clock is real.

    A refreshed cassette also starts at `recorded_at`: its model requests still hold that date, and
    no token in it, old or renewed, had expired by then.
    """
    start = _start(header.get("recorded_at")) if header else None
    if header is None or start is None:
        return {"RETAPE_SHIM_CLOCK": None}
    offset_ns = round(start * 1e6) * 1000 - time.time_ns()
    return {"RETAPE_SHIM_CLOCK": str(offset_ns), **_zone_variable(header, start)}


def _start(text: object) -> float | None:
    try:
        moment = datetime.fromisoformat(str(text).upper())
    except ValueError:
        return None
    # Other tools' files state the first or the last possible year for an unknown time.
    is_known = 1971 < moment.year < 9000
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if is_known else None


def _zone_variable(header: Mapping[str, Any], start: float) -> dict[str, str]:
    name, minutes = header.get("time_zone"), header.get("utc_offset_minutes", 0)
    if isinstance(name, str) and _is_usable(name):
        return {} if name == zone(os.environ) else {"TZ": name}
    if type(minutes) is not int or abs(minutes) >= 24 * 60:
        return {}
    if minutes * 60 == time.localtime(start).tm_gmtoff:
        return {}  # This machine's zone is probably the recorded one, and it has a name.
    return {"TZ": _fixed_zone(minutes)}


def _fixed_zone(minutes: int) -> str:
    """In TZ, and in the names under Etc/, an offset east of Greenwich has a minus sign."""
    if not minutes:
        return "UTC"
    hours, rest = divmod(abs(minutes), 60)
    sign, inverse = ("+", "-") if minutes > 0 else ("-", "+")
    name = _ZONES_BY_MINUTES.get(minutes, "") if rest else f"Etc/GMT{inverse}{hours}"
    if _is_usable(name):
        return name
    return f"<{sign}{hours:02}{rest:02}>{inverse}{hours}:{rest:02}"


def _is_usable(name: str) -> bool:
    if re.fullmatch(_ZONE_NAME, name):
        for folder in _ZONE_FOLDERS:
            with suppress(OSError), open(f"{folder}/{name}", "rb") as file:
                return file.read(4) == b"TZif"
    return name == "UTC" or bool(re.fullmatch(_POSIX_RULE, name))
