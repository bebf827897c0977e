"""What an agent did in two runs, where that differs: the tools it called and its final answer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from retape.cassettes import jsons
from retape.cassettes.dialects import is_turn
from retape.cassettes.model import Json
from retape.cassettes.settings import Rule
from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff import excused
from retape.replayer.diff.alignment import Alignment
from retape.replayer.json_changes import Change, changes
from retape.replayer.matching.nearest import differences
from retape.replayer.noise.noise_free_key import scope
from retape.replayer.noise.rules import Applicable
from retape.replayer.noise.substitutions import substitutions_in

_MAX_CHARS = 2000
_MAX_CHANGES = 6

type _WithoutNoise = Callable[[Step, list[Change], tuple[Json, ...]], list[Change]]


def behaviour(old: Run, new: Run, rules: Sequence[Rule] = ()) -> dict[str, Json]:
    """How `new` behaved otherwise than `old`, as JSON. Empty if only noise and call ids differ.

    Each key is present only if its part differs:

    - `tools`: `before` and `after` list the names of all calls, in order. `calls` has `before`,
      `after` and `changes` for each call that differs. A call is its `tool`, `args` and `step`, or
      null in the run that lacks it. `calls` is empty if only the order differs.
    - `answer`: the text `before` and `after`, or null for a run that has none, and `changes`.
    """
    noise = excused.classifier(old, new)
    alignment = Alignment(
        excused.with_recorded_values(old, new), excused.with_recorded_values(new, old), rules
    )

    def without_noise(step: Step, found: list[Change], args: tuple[Json, ...]) -> list[Change]:
        real, noted = noise.split(found, Applicable(rules, scope(new, step), *args))
        noise.accept(substitutions_in(noted))
        return real

    found: dict[str, Json] = {}
    calls = list(_differing_calls(alignment, without_noise))
    if calls or _is_reordered(alignment):
        before, after = ([step.tool for step in _calls(run)] for run in (old, new))
        found["tools"] = {"before": before, "after": after, "calls": calls}
    if answer := _differing_answer(alignment, without_noise):
        found["answer"] = answer
    return found


def _calls(run: Run) -> list[Step]:
    """The tool calls, and the HTTP calls that the agent made outside any tool."""
    return [
        step
        for step in run.counted
        if step.kind == "tool"
        or (step.kind == "http" and step.within is None and not is_housekeeping(step))
    ]


def _differing_calls(alignment: Alignment, without_noise: _WithoutNoise) -> Iterator[Json]:
    old, new = alignment.old, alignment.new
    for step in _calls(old):
        if step.step not in alignment.partners:
            yield {"before": _call(step), "after": None, "changes": []}
    for step in _calls(new):
        before = alignment.pairs.get(step.step)
        if before is None:
            yield {"before": None, "after": _call(step), "changes": []}
        elif not step.args_sha or (step.tool, step.args_sha) != (before.tool, before.args_sha):
            found = differences((before.tool, before.args), (step.tool, step.args))
            if real := without_noise(step, found, (before.args, step.args)):
                yield {"before": _call(before), "after": _call(step), "changes": _lines(real)}


def _is_reordered(alignment: Alignment) -> bool:
    """Whether two tools of one conversation changed places. Those of one turn have no order."""
    old, new = _conversations(alignment.old), _conversations(alignment.new)
    turns: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for step in alignment.new.steps:
        before = alignment.pairs.get(step.step)
        if step.call_id is not None and step.parents and before and before.parents:
            asked, asked_before = step.parents[0], before.parents[0]
            turns[new.get(asked, 0), old.get(asked_before, 0)].append((asked, asked_before))
    return any(a[1] > b[1] for pairs in turns.values() for a, b in pairwise(sorted(pairs)))


def _conversations(run: Run) -> dict[int, int]:
    """For each model step's number, that of the first step of its conversation."""
    first: dict[int, int] = {}
    for step in run.steps:
        if is_turn(step.kind, step.api):
            first[step.step] = first.get(step.parents[0] if step.parents else 0, step.step)
    return first


def _differing_answer(alignment: Alignment, without_noise: _WithoutNoise) -> Json:
    """The last differing answer that ends a conversation, as parallel ones end in any order."""
    olds, news = _last_turns(alignment.old), _last_turns(alignment.new)
    unpaired = dict(olds)
    pairs = []
    for step in news.values():
        partner = alignment.pairs.get(step.step)
        pairs.append((unpaired.pop(partner.step, None) if partner else None, step))
    for paired, step in reversed(pairs):
        before = paired or (unpaired.popitem()[1] if unpaired else None)
        was, now = _text(before), _text(step)
        if real := without_noise(step, list(changes(was, now, ("text",))), ()):
            return {"before": _cut(was), "after": _cut(now), "changes": _lines(real)}
    lost = next(filter(None, map(_text, reversed(unpaired.values()))), None)
    return lost and {"before": _cut(lost), "after": None, "changes": []}


def _last_turns(run: Run) -> dict[int, Step]:
    """The last model step of each conversation that is not held inside a tool, by number."""
    last = {first: number for number, first in _conversations(run).items()}
    steps = (run.numbered[number] for number in sorted(last.values()))
    return {step.step: step for step in steps if step.within is None}


def _text(step: Step | None) -> str | None:
    if step is None or step.failed or not isinstance(step.output, dict):
        return None
    text = step.output.get("text", step.output.get("starts"))
    return text if text and isinstance(text, str) else None


def _call(step: Step) -> Json:
    return {"tool": step.tool, "args": _cut(step.args), "step": step.step}


def _cut(value: Json) -> Json:
    """`value`, or its text if it is long or holds a number that a JSON reader would round."""
    text = jsons.as_text(value)
    if len(text) > _MAX_CHARS:
        return f"{text[:_MAX_CHARS]}…"
    return text if jsons.holds_exact_number(value) else value


def _lines(found: list[Change]) -> list[str]:
    more = len(found) - _MAX_CHANGES
    return [*map(str, found[:_MAX_CHANGES]), *[f"and {more:,} more"] * (more > 0)]
