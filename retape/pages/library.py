"""What the pages ask of a source of runs: a project's folder, or a collector's database."""

from datetime import datetime
from typing import Literal, Protocol

import attrs

from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run

type Verdict = Literal["pass", "fail"]


@attrs.frozen
class RunSummary:
    run_id: str
    started: datetime | None
    """With a time zone. None when the trace has no usable time."""
    steps: int
    tokens: int
    exit_code: int | None = None
    label: str = ""
    verdict: Verdict | None = None
    """None for a recording, and for a run that an earlier release stored."""
    cause: str = ""
    """The first root cause of a failure, in one line."""
    baseline: str | None = None
    """The id of the run that this one was judged against."""
    scenario: str = ""
    """The name of the run's cassette."""


@attrs.frozen
class RunFilter:
    tool: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    """`since` and `until` are in UTC."""
    q: str | None = None
    """Part of a run's label, id or tool, in any letter case."""
    verdict: Verdict | Literal["none"] | None = None
    scenario: str | None = None


class Library(Protocol):
    """Any method may raise RetapeError, whose message the page shows."""

    def runs(
        self, wanted: RunFilter, cursor: str | None, limit: int
    ) -> tuple[list[RunSummary], str | None]:
        """Runs, newest first, and the next page's cursor if any."""

    def scenarios(self, latest: int) -> dict[str, list[RunSummary]]:
        """Each scenario's `latest` runs that have a verdict, newest first."""

    def summary(self, run_id: str) -> RunSummary | None: ...

    def findings(self, run_id: str) -> list[Json]:
        """The findings that a replay reported, as in its JSON report."""

    def run(self, run_id: str) -> Run | None: ...
