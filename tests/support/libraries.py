"""A source of runs for the pages that is held in memory."""

import json
from datetime import UTC, datetime

from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.pages.library import RunSummary
from retape.replayer.findings.comparison import diff
from retape.replayer.report import report
from tests.support.stored_runs import step

CAUSE = "changed search: <img src=x> became stale"


class Memory:
    """A failed and a passed replay of `recording`, with unrelated runs between them."""

    def __init__(self, recordings=0):
        def run(name, day, label, *judged, **more):
            started = datetime(2025, 3, day, 9, tzinfo=UTC)
            return RunSummary(name, started, 1, 0, 0, label, *judged, **more)

        self.summaries = [
            run("failed", 5, "replay triage", "fail", CAUSE, "recording", scenario="triage"),
            run("other/agent", 4, "record refund", scenario="refund"),
            run("passed", 3, "replay triage", "pass", "", "recording", scenario="triage"),
            run("old", 2, "replay triage"),
            *(run(f"20250301-090000-{n:06}", 1, "record refund") for n in range(recordings)),
            run("recording", 1, "record triage", scenario="triage"),
        ]

    def runs(self, wanted, cursor, limit):
        found = [
            run
            for run in self.summaries
            if (wanted.q or "") in run.run_id + run.label
            and wanted.verdict in (None, run.verdict or "none")
            and wanted.scenario in (None, run.scenario)
            and (wanted.since or run.started) <= run.started <= (wanted.until or run.started)
        ]
        end = int(cursor or 0) + limit
        return found[end - limit : end], str(end) if end < len(found) else None

    def scenarios(self, latest):
        return {"triage": [run for run in self.summaries if run.verdict][:latest]}

    def summary(self, run_id):
        return next((run for run in self.summaries if run.run_id == run_id), None)

    def findings(self, run_id):
        runs = [self.run("recording"), self.run(run_id)]
        return report(diff(*runs, Settings()), runs, "suspicious").to_json()["findings"]

    def run(self, run_id):
        if not self.summary(run_id):
            return None
        line = step(run_id, 1, args={"label": "stale" if run_id == "failed" else "urgent"})
        return trace_file.assemble(run_id, [trace_file.decode(json.dumps(line).encode())])
