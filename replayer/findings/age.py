"""How old a cassette is."""

from datetime import datetime

from retape.cassettes.model import Header
from retape.cassettes.settings import Settings, duration
from retape.replayer.report import Detail, Finding


class TooOld(Detail, frozen=True):
    cassette: str
    header: Header
    now: datetime
    max_age: str

    def describe(self) -> tuple[str, str]:
        age = describe(self.header, self.now)
        fix = f"Run `retape refresh {self.cassette}`, or record again."
        return f"{self.cassette} was {age}, and max_age is {self.max_age}.", fix


def describe(header: Header, now: datetime) -> str:
    seconds = max(0, (now - (header.refreshed_at or header.recorded_at)).total_seconds())
    verb = "refreshed" if header.refreshed_at else "recorded"
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if number := int(seconds // size):
            return f"{verb} {number:,} {unit}{'s' * (number > 1)} ago"
    return f"{verb} just now"


def findings(header: Header, now: datetime, name: str, settings: Settings) -> list[Finding]:
    since = header.refreshed_at or header.recorded_at
    if settings.max_age is None or now - since <= duration(settings.max_age):
        return []
    detail = TooOld(name, header, now, settings.max_age)
    fails = settings.on_max_age == "fail"
    return [Finding("budget", "fatal" if fails else "suspicious", None, [], detail)]
