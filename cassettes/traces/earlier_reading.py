"""Leaves out of a run what an earlier release did not read, so that it compares with its traces.

An earlier release read no model call within a WebSocket, no background answer and no namespace. The
steps of the connection and of the polls hold the same content, so a change in it is still seen.
"""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import attrs
from msgspec.structs import replace

from retape.cassettes import jsons
from retape.cassettes.dialects.reading import objects, present
from retape.cassettes.model import Json
from retape.cassettes.traces.background import is_unfinished
from retape.cassettes.traces.steps import Run, Step


def reduced(run: Run, other: Run) -> Run:
    """`run`, without each reading that the trace `other` lacks for the same calls."""
    if other.cassette:
        return run
    dropped: set[int] = set()
    if any(not inner for inner in _socket_steps(other)):
        dropped = {step.step for inner in _socket_steps(run) for step in inner}
    twins = {_sha(other, step): step for step in other.steps if step.kind == "model"}
    replaced: dict[int, Step] = {}
    for step in run.steps:
        twin = twins.get(_sha(run, step)) if step.kind == "model" else None
        if twin is None or step.output_sha == twin.output_sha:
            continue
        was_fetched = (
            is_unfinished(twin.output)
            and not is_unfinished(step.output)
            and _is_background(run, step)
        )
        output = run.whole_outputs.get(step.step, step.output)
        plain = _without_namespaces(output)
        if was_fetched or (plain != output and jsons.sha(plain) == twin.output_sha):
            replaced[step.step] = twin
    for step in run.steps if replaced else ():
        twin = replaced.get(step.parents[0]) if step.parents and step.call_id is not None else None
        if twin and is_unfinished(twin.output) and not twin.output.get("tool_calls"):
            dropped.add(step.step)
    return _rebuilt(run, dropped, replaced) if dropped or replaced else run


def _socket_steps(run: Run) -> Iterator[list[Step]]:
    """For each WebSocket to the Responses API that was used, the steps that were read from it."""
    for position, step in enumerate(run.steps):
        is_used = isinstance(step.args, dict) and "messages" in step.args
        if step.status == 101 and is_used and step.tool.rstrip("/").endswith("/responses"):
            later = (run.steps[index] for index in range(position + 1, len(run.steps)))
            yield list(takewhile(partial(_is_within, step), later))


def _is_within(connection: Step, step: Step) -> bool:
    # A model call within a WebSocket has the start time of the connection.
    return step.call_id is not None or (step.kind == "model" and step.ts == connection.ts)


def _sha(run: Run, step: Step) -> str | None:
    shas = run.excused.steps.get(step.step) if run.excused else None
    return shas[0] if shas else step.args_sha


def _is_background(run: Run, step: Step) -> bool:
    # A step's arguments omit the fields that are the same as in the turn before it.
    while isinstance(step.args, dict) and "background" not in step.args and step.parents:
        if (parent := run.numbered.get(step.parents[0])) is None or parent.step >= step.step:
            break
        step = parent
    return isinstance(step.args, dict) and step.args.get("background") is True


def _without_namespaces(output: Json) -> Json:
    if not isinstance(output, dict) or "tool_calls" not in output:
        return output
    calls = [present(call, but=("namespace",)) for call in objects(output["tool_calls"])]
    return output | {"tool_calls": calls}


def _rebuilt(run: Run, dropped: set[int], replaced: dict[int, Step]) -> Run:
    """`replaced` has, by step number, the step whose answer stands in."""
    kept = [step for step in run.steps if step.step not in dropped]
    numbers = {step.step: number for number, step in enumerate(kept, 1)}

    def moved[T](by_step: dict[int, T]) -> dict[int, T]:
        return {numbers[old]: value for old, value in by_step.items() if old in numbers}

    steps = []
    for step in kept:
        answer = replaced.get(step.step, step)
        fields = ("output", "output_sha", "schema", "status", "tokens", "usage")
        steps.append(
            replace(
                step,
                step=numbers[step.step],
                parents=tuple(numbers[parent] for parent in step.parents if parent in numbers),
                within=numbers.get(step.within or 0),
                **{name: getattr(answer, name) for name in fields},
            )
        )
    excused = run.excused
    if excused:
        shas = {
            number: (args_sha, replaced[number].output_sha if number in replaced else output_sha)
            for number, (args_sha, output_sha) in excused.steps.items()
        }
        excused = replace(excused, steps=moved(shas))
    return attrs.evolve(
        run,
        steps=steps,
        excused=excused,
        whole_args=moved(run.whole_args),
        whole_outputs=moved(run.whole_outputs | {n: s.output for n, s in replaced.items()}),
        exchanges=moved(run.exchanges),
        callers=moved(run.callers),
        billing=moved(run.billing),
    )
