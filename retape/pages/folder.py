"""The runs in .retape/runs, as the pages ask for them."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import attrs

from retape.cassettes.errors import RetapeError
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run
from retape.history import lookup, store
from retape.pages.library import RunFilter, RunSummary
from retape.pages.timeline import moment


@attrs.frozen
class _Entry:
    summary: RunSummary
    saved_at: float
    tools: frozenset[str]

    def matches(self, wanted: RunFilter) -> bool:
        run = self.summary
        texts = (run.run_id, run.label, *self.tools)
        return (
            not (wanted.since and run.started and run.started < wanted.since)
            and not (wanted.until and run.started and run.started > wanted.until)
            and (wanted.tool is None or wanted.tool in self.tools)
            and wanted.verdict in (None, run.verdict or "none")
            and wanted.scenario in (None, run.scenario)
            and (not wanted.q or any(wanted.q.casefold() in text.casefold() for text in texts))
        )


class Folder:
    """A `library.Library`. Its cursor is the id of the last run of the page before."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, int], _Entry | None] = {}
        """By the name, time and size of a metadata file, so that each is read once."""

    def runs(
        self, wanted: RunFilter, cursor: str | None, limit: int
    ) -> tuple[list[RunSummary], str | None]:
        entries = self._entries()
        ids = [entry.summary.run_id for entry in entries]
        if cursor and cursor not in ids:
            raise RetapeError(
                "The list has changed since that link was made. Start from the newest."
            )
        rest = entries[ids.index(cursor) + 1 if cursor else 0 :]
        found = list(islice((e.summary for e in rest if e.matches(wanted)), limit + 1))
        return found[:limit], found[limit - 1].run_id if len(found) > limit else None

    def scenarios(self, latest: int) -> dict[str, list[RunSummary]]:
        found: dict[str, list[RunSummary]] = {}
        for entry in self._entries():
            if entry.summary.verdict:
                found.setdefault(entry.summary.scenario, []).append(entry.summary)
        return {name: runs[:latest] for name, runs in found.items()}

    def summary(self, run_id: str) -> RunSummary | None:
        entry = _entry(run_id)
        return entry.summary if entry else None

    def findings(self, run_id: str) -> list[Json]:
        return store.findings(run_id)

    def run(self, run_id: str) -> Run | None:
        return lookup.tied_to_baseline(store.load(run_id)) if store.has(run_id) else None

    def _entries(self) -> list[_Entry]:
        """Newest first."""
        before, known = self._known, {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(store.FOLDER) as files:
            for file in files:
                if file.name.endswith(".json"):
                    with suppress(OSError):  # The run may have been removed meanwhile.
                        run_id, stat = file.name.removesuffix(".json"), file.stat()
                        key = run_id, stat.st_mtime_ns, stat.st_size
                        known[key] = before[key] if key in before else _entry(run_id)
        self._known = known
        return sorted(filter(None, known.values()), key=lambda entry: -entry.saved_at)


def _entry(run_id: str) -> _Entry | None:
    about = store.about(run_id)
    if about is None:
        return None
    if about["tools"] is None:
        about |= store.tools_and_start(run_id)
    summary = RunSummary(
        run_id,
        moment(about["started"] or "") or datetime.fromtimestamp(about["saved_at"], UTC),
        about["steps"],
        about["tokens"],
        about["exit_code"],
        label=store.label_of(about),
        verdict=about["verdict"],
        cause=about["cause"],
        baseline=about["baseline"],
        scenario=store.scenario(about["cassette"]),
    )
    return _Entry(summary, about["saved_at"], frozenset(about["tools"]))
