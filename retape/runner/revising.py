"""Brings a failing cassette up to date from a replay: `--update` and `--accept`."""

from collections.abc import Iterator
from typing import Literal

import attrs

from retape.cassettes.files import revision
from retape.cassettes.model import Json
from retape.cassettes.traces.cost import Spending, spending
from retape.replayer.diff.behaviour import behaviour
from retape.replayer.report import Report
from retape.replayer.server.what_if import Plan
from retape.reports import behaviour as behaviour_text
from retape.reports.text import count
from retape.runner import accepting, rebuilding, updating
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
    spending: Spending = attrs.Factory(Spending)
    behaviour: Json = None
    """The behaviour before and after, or None if the two do not differ."""

    def to_json(self) -> dict[str, Json]:
        fields = attrs.asdict(self, filter=attrs.filters.exclude("spending"))
        return fields | self.spending.to_json()

    def describe(self, name: str = "the cassette") -> str:
        """One line that says what became of the cassette `name`, and what that cost."""
        calls = (
            f"{count(self.model_calls, 'model call')} and {count(self.tool_calls, 'other call')}"
        )
        cost = f"{calls} went live, {self.tokens_spent:,} tokens spent, {self.tokens_saved:,} saved"
        cost += self.spending.suffix()
        lines = f"{count(self.lines_changed, 'line')} changed"
        if self.refusal:
            spent = f" ({cost})" if self.model_calls or self.tool_calls else ""
            return f"{name} is left as it was: {self.refusal}{spent}"
        if not self.written:
            return f"{name} passes as it is"
        if self.mode == "accept":
            return f"accepted {count(self.accepted, 'changed request')} in {name}: {lines}"
        return f"updated {name}: {lines}; {cost}"


def options(mode: Mode, base: Options, writes: bool = False) -> Options:
    """The options of the replay that `revise` needs."""
    if mode == "accept":
        return base._replace(loose=True, plan=None)
    return base._replace(loose=False, plan=Plan(frozenset({"misses"}), writes=writes, updates=True))


def revise(replay: Replay, report: Report, mode: Mode, failed: bool = False) -> Revision:
    """Rewrites the cassette from a finished replay, unless it passes as it is or the run must not
    replace it. `failed` says that the run's test failed. The stored run gets the new verdict."""
    result = _revised(replay, report, mode, failed)
    if replay.setup.options.stored and (result.written or result.refusal):
        replay.store_trace(concluded(report, result, replay.name))
    return result


def _revised(replay: Replay, report: Report, mode: Mode, failed: bool) -> Revision:
    player, path = replay.player, replay.setup.cassette
    with player.lock:
        result = _costs(mode, report)
        changed = list(accepting.changed_requests(replay))
        differs = changed or any(played.source != "cassette" for played in player.played)
        if report.passed and not (differs or failed):
            return result
        old, new = report.runs
        result = attrs.evolve(result, behaviour=behaviour(old, new, player.settings.rules) or None)
        if reason := next(_objections(replay, report, mode, failed), None):
            return attrs.evolve(result, refusal=replay.redactor.text(reason))
        assert path
        if mode == "accept":
            cassette = accepting.accepted(replay)
        else:
            cassette = updating.updated(replay, report)
        lines = revision.revise(path, cassette.exchanges, cassette.header, cassette.outcome)
    if not (lines or report.passed):
        failure = next(filter(report.gates, report.findings)).message
        return attrs.evolve(result, refusal=f"no change to it would pass: {failure}")
    return attrs.evolve(result, written=bool(lines), lines_changed=lines, accepted=len(changed))


def concluded(report: Report, result: Revision, name: str) -> Report:
    """`report` with the verdict of the revision of the cassette `name`."""
    extra = report.extra | {"revision": result.to_json()}
    notes = [*report.notes, *behaviour_text.lines(result.behaviour or {})]
    if result.refusal:
        return attrs.evolve(report, extra=extra, notes=notes, objection=result.describe(name))
    # The differences are in the cassette now, so they are no longer findings.
    findings = [] if result.written else report.findings
    return attrs.evolve(
        report, findings=findings, extra=extra, notes=[*notes, result.describe(name)]
    )


def _costs(mode: Mode, report: Report) -> Revision:
    steps = [step for step in report.runs[-1].steps if step.call_id is None]
    live = [step for step in steps if step.source == "live"]
    model_calls = sum(step.kind == "model" for step in live)
    return Revision(
        mode,
        model_calls=model_calls,
        tool_calls=len(live) - model_calls,
        tokens_spent=sum(step.tokens for step in live),
        tokens_saved=sum(step.tokens for step in steps if step.source == "cassette"),
        spending=spending(report.runs[-1]) if mode == "update" else Spending(),
    )


def _objections(replay: Replay, report: Report, mode: Mode, failed: bool) -> Iterator[str]:
    if report.objection:
        yield report.objection
    if replay.setup.cassette is None:
        yield "there is no cassette. Record it first"
    if mode == "accept" and not replay.was_interrupted:
        for reason in accepting.objections(replay, report):
            yield f"{reason.rstrip('.')}. --accept takes only edited text; use --update"
    yield from updating.held_back(replay)
    for reason in rebuilding.objections(replay):
        yield reason + _clock_hint(replay)
    if mode == "update":
        yield from updating.objections(replay, report)
    if failed:
        yield "the test failed"


def _clock_hint(replay: Replay) -> str:
    live = (played.exchange for played in replay.player.played if played.source == "live")
    if not (replay.setup.sets_clock and any(e.status in (401, 403) for e in live)):
        return ""
    return ". Check the key; a call that is signed with the time also needs --clock now"
