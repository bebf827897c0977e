"""Gives the pages the runs in the collector's database."""

import attrs

from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run
from retape.collector.database import Database, Entry
from retape.pages.library import RunFilter, RunSummary


@attrs.frozen
class DatabaseLibrary:
    """Implements `retape.pages.library.Library`."""

    _database: Database

    def runs(
        self, wanted: RunFilter, cursor: str | None, limit: int
    ) -> tuple[list[RunSummary], str | None]:
        entries, older = self._database.page(cursor=cursor, limit=limit, **attrs.asdict(wanted))
        return list(map(_summary, entries)), older

    def scenarios(self, latest: int) -> dict[str, list[RunSummary]]:
        found: dict[str, list[RunSummary]] = {}
        for entry in self._database.latest_verdicts(latest):
            found.setdefault(entry.scenario, []).append(_summary(entry))
        return found

    def summary(self, run_id: str) -> RunSummary | None:
        entry = self._database.entry(run_id)
        return _summary(entry) if entry else None

    def findings(self, run_id: str) -> list[Json]:
        return self._database.findings(run_id)

    def run(self, run_id: str) -> Run | None:
        return self._database.run(run_id)


def _summary(entry: Entry) -> RunSummary:
    return RunSummary(
        entry.run_id,
        entry.started,
        entry.steps,
        entry.tokens,
        exit_code=entry.ending.exit_code if entry.ending else None,
        label=entry.label,
        verdict=entry.verdict,
        cause=entry.cause,
        baseline=entry.baseline,
        scenario=entry.scenario,
    )
