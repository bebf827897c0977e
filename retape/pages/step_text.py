"""What a page shows as a step's request and result: a value, a conversation, or a remark."""

import re
from collections.abc import Iterable, Iterator

import attrs

from retape.cassettes import jsons
from retape.cassettes.dialects.base import ChatMessage
from retape.cassettes.model import Json
from retape.cassettes.traces import context
from retape.cassettes.traces.outputs import is_summary
from retape.cassettes.traces.steps import Run, Step
from retape.reports import conversation, one_step

_ABRIDGED = re.compile(r"… \(\d+ characters, SHA-256 [0-9a-f]{64}\)")


@attrs.frozen
class Part:
    heading: str
    value: Json = None
    remark: str = ""
    """Says why the value is incomplete or missing."""
    has_value: bool = True


def brief(step: Step, run: Run | None = None) -> tuple[Part, Part]:
    """The request and result as a trace holds them. A model call has only what its turn added."""
    parents = [run.numbered.get(number) for number in step.parents] if run else []
    tools = [parent for parent in parents if parent and parent.call_id is not None]
    turn = Run(step.run_id, [*tools, step], run.outcome if run else None)
    request, result = whole(step, turn)
    if dialect := one_step.chat_dialect(step):
        seen = context.context(turn, step, dialect)
        request = Part("Request", _text(_request(seen)), request.remark)
        answer = _text(_sections([context.answer(turn, step, dialect)]))
        if answer and not step.failed:
            result = Part("Answer", answer)
    return request, result


def whole(step: Step, run: Run) -> tuple[Part, Part]:
    """The arguments and output, as complete as `run` has them."""
    args = run.args(step)
    is_abridged = step.step not in run.whole_args and _ABRIDGED.search(jsons.spell(args))
    remark = "The trace holds only the start of a huge text here." if is_abridged else ""
    return Part("Arguments", args, remark), _result(step, run)


def whole_conversation(step: Step, run: Run) -> list[str]:
    """The lines that `show --step` prints for a model call, less the first. Empty for any other."""
    return list(one_step.lines(run, step))[1:] if one_step.chat_dialect(step) else []


def _result(step: Step, run: Run) -> Part:
    output = run.whole_outputs.get(step.step, step.output)
    if one_step.is_unanswered(step):
        remark = "No result: no later request gave the model one."
        if (crash := run.outcome and run.outcome.crash) and crash.type:
            remark += f" The agent crashed with {crash.type}: {crash.message}"
        elif run.outcome and run.outcome.exit_code:
            remark += f" The agent ended with exit status {run.outcome.exit_code}."
        return Part("Output", remark=remark, has_value=False)
    if step.failed and output is None:
        return Part("Error", remark=f"No result: the call failed ({step.status}).", has_value=False)
    heading = "Error" if step.failed else "Output"
    if step.step not in run.whole_outputs and is_summary(output):
        remark = (
            f"The trace holds only a summary: the start of {output['bytes']} bytes. "
            "A cassette of this run has the whole value."
        )
        return Part(heading, output["starts"], remark)
    remark = "The cassette had no answer, so this error is retape's own."
    return Part(heading, output, remark if step.source == "miss" else "")


def _request(seen: context.Context) -> Iterator[tuple[str, Json]]:
    yield from _sections(seen.messages)
    yield from map(conversation.tool_section, seen.tools)
    if seen.settings:
        yield "settings", seen.settings


def _sections(messages: Iterable[ChatMessage]) -> Iterator[tuple[str, Json]]:
    for message in messages:
        for _, heading, value in conversation.message_sections(message):
            yield heading, value


def _text(sections: Iterable[tuple[str, Json]]) -> str:
    return "\n".join(line for each in sections for line in conversation.section(*each)).rstrip()
