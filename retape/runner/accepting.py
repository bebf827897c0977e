"""`--accept`: gives recorded answers to model requests that changed only in their text."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import getitem

import attrs

from retape.cassettes.files import edits
from retape.cassettes.model import Cassette, Exchange, Json, Request
from retape.cassettes.traces.steps import Step
from retape.replayer.json_changes import ABSENT, Change
from retape.replayer.matching.matcher import Hit
from retape.replayer.matching.unchecked import result_at
from retape.replayer.report import Report
from retape.runner.recorded_values import RecordedValues
from retape.runner.replaying import Replay

_TEXT_FIELDS = frozenset(
    {"content", "text", "system", "instructions", "input", "prompt", "description"}
)
_ARGUMENT_FIELDS = frozenset({"input", "args", "arguments"})
"""Inside a message, these hold the arguments of a tool call."""
_TOOL_FIELDS = frozenset({"tools", "functions", "toolConfig"})
_OTHER_STEPS = frozenset({"added", "missing", "reordered", "output", "outcome"})


def changed_requests(replay: Replay) -> Iterator[tuple[Step, Hit, Request]]:
    """Each request that got a recorded answer although it has changed."""
    judged = replay.judgement
    assert judged
    for number, index in judged.run.exchanges.items():
        hit = replay.player.played[index].hit
        if hit and (hit.changes or hit.headers.counted):
            yield judged.run.numbered[number], hit, judged.cassette.exchanges[index].request


def objections(replay: Replay, report: Report) -> Iterator[str]:
    """The ways in which the run differs in more than the text of model requests."""
    changed = set()
    for step, hit, request in changed_requests(replay):
        changed.add(step.step)
        if step.kind != "model":
            change = [*hit.changes, *hit.headers.counted][0]
            yield f"step {step.step} ({step.tool}) is no model call, and changed at {change}"
        old = hit.recording.exchange.request
        for change in [*hit.changes, *hit.headers.counted]:
            if what := beyond_text(change, old.body, request.body):
                yield f"{what} in step {step.step} ({step.tool}), at {change}"
    run_id = report.runs[-1].id
    for finding in report.findings:
        step_of = finding.steps[0] if finding.steps else None
        is_edit = step_of and step_of.run_id == run_id and step_of.step in changed
        if finding.state != "new" or (finding.pattern == "changed" and is_edit):
            continue
        is_other_step = finding.pattern in _OTHER_STEPS and finding.severity != "expected"
        if is_other_step or finding.severity == "fatal" or report.gates(finding):
            yield f"{finding.tool}: {finding.message}" if finding.tool else finding.message


def beyond_text(change: Change, old: Json, new: Json) -> str:
    """What a change to a model request is, or "" if it only edits text that the model reads."""
    path = change.path
    if isinstance(path, str) or not path:
        return "the address or a header changed"
    names = [part for part in path if isinstance(part, str)]
    if path[0] == "model":
        return "the model changed"
    if result_at(old, path):
        return "a tool's result changed"
    is_tool = path[0] in _TOOL_FIELDS
    if not is_tool and _ARGUMENT_FIELDS.intersection(names[1:]):
        return "a tool's arguments changed"
    try:
        is_text = all(isinstance(_at(body, path), str) for body in (old, new))
    except (LookupError, TypeError):
        is_text = False
    if is_text and ABSENT not in (change.old, change.new) and names[-1] in _TEXT_FIELDS:
        return ""
    if is_tool:
        return "the tools changed"
    return "a message was added or removed" if isinstance(path[-1], int) else "a parameter changed"


def _at(body: Json, path: Iterable[str | int]) -> Json:
    return reduce(getitem, path, body)


def accepted(replay: Replay) -> Cassette:
    """The cassette with the edited texts, and with all else as it was recorded."""
    values = RecordedValues(replay)
    edited: dict[int, Exchange] = {}
    for _, hit, sent in changed_requests(replay):
        old = hit.recording.exchange
        noise = {change.path: swaps for change, swaps in hit.noise.items()}
        texts = [
            {
                "path": path,
                "set": values.text(_at(sent.body, path), noise.get(path, ())),
            }
            for path in (change.path for change in hit.changes)
        ]
        request = attrs.evolve(old.request, body=edits.apply(old.request.body, texts))
        edited[id(old)] = attrs.evolve(old, request=request, accepted=True)
    cassette = replay.cassette
    exchanges = tuple(edited.get(id(old), old) for old in cassette.exchanges)
    return Cassette(cassette.header, exchanges, values.outcome(list(edited.values())))
