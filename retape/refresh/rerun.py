"""Refreshes a cassette by rerunning the agent: tools go live, and so does any miss."""

from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from retape.cassettes.files import revision
from retape.cassettes.traces.steps import Step
from retape.replayer.diff import drift
from retape.replayer.findings.judgement import Judgement
from retape.replayer.report import Report
from retape.replayer.server.player import Player
from retape.replayer.server.what_if import Plan
from retape.reports import accepted
from retape.runner import child_process, rebuilding
from retape.runner.session import now
from retape.runner.setup import Options, Setup


def rerun(
    path: Path,
    command: Sequence[str],
    set_up: Callable[[Options], Setup],
    *,
    writes: bool,
    only: Sequence[str],
    check: bool,
    fail_on: str,
) -> tuple[Report, int]:
    """The report and the number of lines changed."""
    plan = Plan(frozenset({"tools", "misses"}), writes=writes, only=tuple(only))
    replayed = child_process.replay(set_up(Options(plan=plan)), command, fail_on)
    report, player, judged = replayed.report, replayed.session.player, replayed.session.judgement
    assert judged
    report.notes.extend(f"{level}: {text}" for level, text in replayed.session.notices())
    report.notes.extend(accepted.notes(player.baseline))
    if report.objection:
        return report, 0
    if reason := next(rebuilding.objections(replayed.session), None):
        return attrs.evolve(report, objection=f"{path} is left as it was: {reason}"), 0
    if check and all(played.source != "live" for played in player.played):
        return report.having_compared_nothing("no call was sent live"), 0
    if check:
        return report, 0
    old = player.cassette
    header, outcome = old.header, old.outcome
    pairs = _merged(player, judged, keep_noisy_lines=True)
    has_new_request = any(was is None or new.request is not was.request for new, was in pairs)
    if has_new_request or rebuilding.ends_otherwise(replayed.session):
        # A cassette has one clock and one set of folders and generated values: now this run's.
        pairs = _merged(player, judged, keep_noisy_lines=False)
        header, outcome = rebuilding.as_this_run(replayed.session, pairs)
    if player.settings.max_age:
        header = attrs.evolve(header, refreshed_at=now())
    outcome = attrs.evolve(outcome, exit_code=replayed.status, interrupted=False)
    return report, revision.revise(path, rebuilding.in_order(pairs), header, outcome)


def _merged(player: Player, judged: Judgement, keep_noisy_lines: bool) -> list[rebuilding.Placed]:
    """Each exchange to store, with the recording whose place it takes."""
    steps = {index: judged.run.numbered[n] for n, index in judged.run.exchanges.items()}
    recorded = set(player.baseline.exchanges.values())
    # While every request still matches, old lines can stay: their noisy values agree.
    all_matched = keep_noisy_lines and all(player.played[index].hit for index in steps)

    def means_the_same(step: Step | None, index: int) -> bool:
        if step is None or index not in recorded:  # Plumbing, such as a ping, is not a step.
            return True
        before, error = player.step_of(index), player.cassette.exchanges[index].error
        if error and error.kind == step.status == "abandoned":  # Both runs left an endless stream.
            return True
        identical = (before.output_sha, before.status) == (step.output_sha, step.status)
        return (identical or all_matched) and not drift.step_changes(before, step)

    pairs: list[rebuilding.Placed] = []
    for index, new in enumerate(judged.cassette.exchanges):
        hit = player.played[index].hit
        old = hit.recording.exchange if hit else None
        if hit and old and (hit.exact or all_matched):
            if means_the_same(steps.get(index), hit.recording.index):
                new = old
            elif hit.exact:
                new = attrs.evolve(new, request=old.request)
        pairs.append((new, old))
    return pairs
