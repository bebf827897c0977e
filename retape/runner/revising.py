"""Brings a failing cassette up to date from a replay: `--update` and `--accept`."""

from typing import Literal

import attrs

from retape.cassettes.model import Json
from retape.replayer.report import Report
from retape.replayer.server.what_if import Plan
from retape.runner.replaying import Replay
from retape.runner.setup import Options

type Mode = Literal["update", "accept"]


@attrs.frozen
class Revision:
    """What an update or an accept did. With no `refusal`, the cassette now fits the agent."""

    mode: Mode
    written: bool = False
    refusal: str = ""
    """Why the cassette was left as it was, although it does not fit the agent."""
    lines_changed: int = 0
    model_calls: int = 0
    """How many model calls went live."""
    tool_calls: int = 0
    """How many other calls went live."""
    accepted: int = 0
    """How many changed requests took a recorded answer."""
    tokens_spent: int = 0
    tokens_saved: int = 0
    behaviour: Json = None
    """The behaviour before and after, or None if the two do not differ."""

    def to_json(self) -> dict[str, Json]:
        return attrs.asdict(self)


def options(mode: Mode, base: Options, writes: bool = False) -> Options:
    """The options of the replay that `revise` needs."""
    if mode == "accept":
        return base._replace(loose=True, plan=None)
    return base._replace(loose=False, plan=Plan(frozenset({"misses"}), writes=writes))


def revise(replay: Replay, report: Report, mode: Mode, failed: bool = False) -> Revision:
    """Rewrites the cassette from a finished replay. `failed` says that its test failed."""
    return Revision(mode, refusal="" if report.passed else f"--{mode} is not available yet")
