"""What retape.toml can say. docs/settings.md is the reference."""

import re

import attrs


def _valid_patterns(_: object, __: object, patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern.encode())
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None


@attrs.frozen
class Redact:
    headers: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    patterns: tuple[str, ...] = attrs.field(default=(), validator=_valid_patterns)
    keep: tuple[str, ...] = ()


@attrs.frozen
class Match:
    headers: tuple[str, ...] = ()


@attrs.frozen
class Settings:
    redact: Redact = Redact()
    match: Match = Match()
