"""The settings in retape.toml. docs/settings.md is the reference."""

import re
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Literal

import attrs

from retape import startup
from retape.cassettes.model import Effect

type Severity = Literal["expected", "suspicious", "fatal"]
type ToolMode = Literal["run", "recorded", "unchecked"]
type Pattern = Literal[
    "added", "budget", "changed", "drift", "echo", "escape", "exploring", "fanout", "invariant",
    "missing", "mock", "mutation", "noise", "outcome", "output", "poll", "reordered", "repeat",
    "retry", "stale",
]  # fmt: skip


def _valid_patterns(_: object, __: object, patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern.encode())
            re.compile(pattern)  # Rules search text, and redaction searches bytes.
        except (re.error, OverflowError, RecursionError) as error:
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


def _valid_path(_: object, __: object, path: str | None) -> None:
    if path == "":  # The library cannot word its own error for an empty path.
        raise ValueError("'' is not a JSONPath. Leave the path out, or start it with $")
    if path is not None:
        try:
            startup.jsonpath_rfc9535.compile(path)
        except (startup.jsonpath_rfc9535.JSONPathError, RecursionError) as error:
            raise ValueError(f"{path!r} is not a JSONPath ({error})") from None


@attrs.frozen
class Rule:
    """Selects a value that may differ between runs."""

    path: str | None = attrs.field(default=None, validator=_valid_path)
    pattern: str | None = None
    tool: str | None = None
    host: str | None = None
    unordered: bool = False
    """Whether only the order of the items in the list at `path` may differ."""

    def __attrs_post_init__(self) -> None:
        if not (self.path or self.pattern):
            raise ValueError("a rule needs a path, a pattern or both")
        if self.unordered and (self.pattern or not self.path):
            raise ValueError("an unordered rule needs a path, and takes no pattern")
        _valid_patterns(self, None, (self.pattern or "",))


@attrs.frozen
class Replay:
    """The defaults of the flags with the same names."""

    clock: Literal["recorded", "now"] = "recorded"
    random: Literal["recorded", "fresh"] = "recorded"
    scratch: bool = False
    strict: bool = False
    pace: bool = False
    tools: ToolMode = "run"


def _valid_origins(_: object, __: object, files: dict[str, str]) -> None:
    for origin in files:
        if not re.fullmatch(r"([\w.*-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?", origin):
            raise ValueError(f'{origin!r} should read "host:port" or "host"')


@attrs.frozen
class Network:
    passthrough: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    record: tuple[str, ...] = ()
    shims: bool = True
    client_certificates: dict[str, str] = attrs.field(factory=dict, validator=_valid_origins)
    """For each `host[:port]`, the PEM file with the certificate and key for mutual TLS."""


def _valid_function(_: object, __: object, function: str | None) -> None:
    if function is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", function):
        raise ValueError(f'{function!r} should read "package.module:name" or "module:Class.method"')


@attrs.frozen
class Tool:
    endpoint: str | None = None
    effect: Effect | None = None
    replay: ToolMode | None = None
    function: str | None = attrs.field(default=None, validator=_valid_function)


@attrs.frozen
class Thresholds:
    exploring: int = attrs.field(default=10, validator=attrs.validators.ge(1))
    fanout: int = attrs.field(default=8, validator=attrs.validators.ge(1))
    fanout_ratio: float = 3


def _valid_order(_: object, __: object, rules: tuple[str, ...]) -> None:
    for rule in rules:
        if rule.count(" before ") != 1:
            raise ValueError(f'{rule!r} in order should read "A before B"')


def _valid_cost(_: object, __: object, usd: float | None) -> None:
    if usd is not None and not usd >= 0:  # TOML allows nan, which no cost would exceed.
        raise ValueError("expected 0 or more")


@attrs.frozen
class Invariants:
    max_tokens: int | None = None
    max_steps: int | None = None
    max_repeats: int | None = None
    max_fanout: int | None = None
    max_calls: dict[str, int] = attrs.Factory(dict)
    forbidden: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    may_write: tuple[str, ...] | None = None
    order: tuple[str, ...] = attrs.field(default=(), validator=_valid_order)
    max_cost_usd: float | None = attrs.field(default=None, validator=_valid_cost)


@attrs.frozen
class SeverityRule:
    level: Severity
    pattern: Pattern | None = None
    tool: str = "*"


@attrs.frozen
class Refresh:
    credentials: dict[str, tuple[str, ...]] = attrs.Factory(dict)
    """For each host, the environment variables whose values may be sent there."""
    concurrency: int = attrs.field(default=4, validator=attrs.validators.ge(1))
    timeout_s: float = attrs.field(default=30, validator=attrs.validators.gt(0))


_UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}


def duration(text: str) -> timedelta:
    """The unit `m` is refused, since it may mean months as well as minutes."""
    unit = r"(s|min|h|d|w)(?:econds?|utes?|ours?|ays?|eeks?)?"
    match = re.fullmatch(rf"\s*(\d{{1,6}}(?:\.\d+)?)\s*{unit}\s*", text.lower())
    if match is None:
        raise ValueError(f'{text!r} is not a length of time such as "90min", "12h", "30d" or "8w"')
    return timedelta(seconds=float(match[1]) * _UNIT_SECONDS[match[2]])


@attrs.frozen
class Explain:
    url: str | None = None
    model: str | None = None
    key_env: str | None = None
    max_input_tokens: int = attrs.field(default=6000, validator=attrs.validators.ge(500))
    timeout_s: float = attrs.field(default=30, validator=attrs.validators.gt(0))


def _valid_command(_: object, __: object, command: tuple[str, ...]) -> None:
    if not (command and command[0]) or any("\0" in word for word in command):
        raise ValueError('it should name a program, such as "python agent.py"')


def _valid_variables(_: object, __: object, variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set as an environment variable")


@attrs.frozen
class Scenario:
    """How to start one agent. An option that is None takes its value from `[replay]`."""

    command: tuple[str, ...] = attrs.field(validator=_valid_command)
    cwd: str = "."
    env: dict[str, str] = attrs.field(factory=dict, validator=_valid_variables)
    tools: ToolMode | None = None
    scratch: bool | None = None
    clock: Literal["recorded", "now"] | None = None
    random: Literal["recorded", "fresh"] | None = None
    output: bool = False


@attrs.frozen
class Settings:
    redact: Redact = Redact()
    match: Match = Match()
    rules: tuple[Rule, ...] = ()
    network: Network = Network()
    tools: dict[str, Tool] = attrs.Factory(dict)
    thresholds: Thresholds = Thresholds()
    invariants: Invariants = Invariants()
    severity: tuple[SeverityRule, ...] = ()
    explain: Explain = Explain()
    refresh: Refresh = Refresh()
    max_age: str | None = attrs.field(default=None, validator=lambda _, __, v: v and duration(v))
    on_max_age: Literal["warn", "fail"] = "warn"
    replay: Replay = Replay()
    scenarios: dict[str, Scenario] = attrs.Factory(dict)


def matches_glob(pattern: str, name: str) -> bool:
    """Whether `name` matches `pattern`. The only wildcard is `*`, for any text."""
    return (
        fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", pattern))
        if "*" in pattern
        else pattern == name
    )
