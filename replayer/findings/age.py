"""How old a cassette is."""

from datetime import datetime

from retape.cassettes.model import Header
from retape.cassettes.settings import Settings, duration
from retape.replayer.report import Finding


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
    message = f"{name} was {describe(header, now)}, and max_age is {settings.max_age}."
    fix = f"Run `retape refresh {name}`, or record again."
    fails = settings.on_max_age == "fail"
    return [Finding("budget", "fatal" if fails else "suspicious", None, [], message, fix)]
