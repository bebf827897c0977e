"""Finds problems without a baseline run: bad patterns and broken invariants within each run, and
drift, which is the same call getting different answers in different runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff import drift
from retape.replayer.diff.resources import Writes
from retape.replayer.diff.tool_output import Outputs
from retape.replayer.findings import invariants, patterns
from retape.replayer.findings.patterns import Calls, Occurrence
from retape.replayer.noise.noise_free_key import call_key
from retape.replayer.report import Finding


def check_run(
    run: Run, groups: Calls, settings: Settings, baseline: Run | None
) -> list[Occurrence]:
    """The patterns and broken invariants in one run. `groups` holds its steps grouped by call."""
    return [
        *patterns.occurrences(run, groups, settings, baseline),
        *invariants.occurrences(run, groups, settings.invariants, baseline),
    ]


def check(runs: list[Run], settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    # Only a call's last answer in each run is compared, as a poll's earlier answers should vary.
    answers: dict[Hashable, list[Step]] = defaultdict(list)
    for run in runs:
        groups = patterns.calls(run, settings.rules)
        for occurrence in check_run(run, groups, settings, None):
            occurrence.finding.run_id = run.id
            findings.append(occurrence.finding)
        for key, steps in groups.items() if len(runs) > 1 else ():
            answers[key].append(steps[-1])
    return findings + list(_drift_between_runs(runs, answers, Outputs(runs, settings.rules)))


def _drift_between_runs(
    runs: list[Run], answers: dict[Hashable, list[Step]], outputs: Outputs
) -> Iterator[Finding]:
    writes = {run.id: [step for step in run.steps if step.effect == "write"] for run in runs}
    write_indexes = {run_id: Writes(steps) for run_id, steps in writes.items() if steps}
    write_keys = {run_id: set(map(call_key, writes[run_id])) for run_id in write_indexes}
    found: list[Finding] = []
    for steps in answers.values():
        if len(steps) < 2 or len({step.output_sha for step in steps}) < 2:
            continue
        # Leaves out replay misses, and tool calls whose result was never seen.
        answered = [s for s in steps if s.source != "miss" and (s.call_id is None or s.status)]
        distinct: dict[str, Step] = {}
        for step in answered or steps[:1]:
            distinct.setdefault(step.output_sha, step)
        first, *others = distinct.values()
        differing = [(step, c) for step in others if (c := outputs.changes(first, step))]
        if not differing:
            continue
        step, changes = differing[0]
        writes_in_one_run = (
            write
            for read, other in ((step, first), (first, step))
            if read.run_id in write_indexes and read.effect != "write"
            for write in write_indexes[read.run_id].touching(read)
            if write.step < read.step and call_key(write) not in write_keys.get(other.run_id, ())
        )
        # A write that only one run made before the read explains the different answer.
        if write := next(writes_in_one_run, None):
            found.append(drift.echo(first, step, changes, write))
        else:
            found.append(drift.drift(first, step, changes, len(differing) + 1))
            found[-1].steps += [step for step, _ in differing[1:]]
    # When a tool and a call that it made both drifted, keep one finding, in the tool's name.
    drifted = {(f.steps[0].run_id, f.steps[0].step): f for f in found}
    for finding in found:
        call = finding.steps[0]
        if call.within is not None and (owner := drifted.pop((call.run_id, call.within), None)):
            finding.tool, finding.steps = owner.tool, [owner.steps[0], *finding.steps]
    yield from drifted.values()
