"""One step in full, as plain lines. Recorded text is indented, and so cannot pass for a mark."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import UNSET

from retape.cassettes.dialects.base import ChatMessage, Dialect
from retape.cassettes.model import Json
from retape.cassettes.traces import context, dialogue
from retape.cassettes.traces.outputs import is_summary
from retape.cassettes.traces.steps import Run, Step
from retape.reports import conversation
from retape.reports.marks import Section, marked
from retape.reports.text import count, plain

_REBUILT = (
    "This run is a trace, which holds only what each turn added, so the request is rebuilt.",
    "A trace cannot show what was dropped: such a message or setting is still printed here.",
    "A rewritten message may show as added, and a repeated one may be missing.",
    "A cassette has the exact requests.",
)
_STORED = "The provider kept the earlier messages. Those that are in this run are printed too."


def lines(run: Run, step: Step) -> Iterator[str]:
    facts = (
        f"step {step.step} of run {plain(run.id, 100)}: {step.kind} {plain(step.tool, 300)}",
        "" if step.status is None else plain(str(step.status), 40),
        step.source if step.source in ("miss", "injected") else "",
        count(step.tokens, "token") if step.tokens else "",
        "" if step.within is None else f"inside step {step.within}",
    )
    yield " · ".join(filter(None, facts))
    if step.source == "miss":
        yield "The cassette had no answer to this request, so the error below is retape's own."
    if step.step not in run.whole_outputs and is_summary(step.output):
        yield "The result was too large for a trace, which holds only its size and its start."
    if dialect := chat_dialect(step):
        yield from _model_call(run, step, dialect)
    else:
        yield from _other_call(run, step)


def chat_dialect(step: Step) -> Dialect | None:
    """The dialect of a model call whose request holds a conversation."""
    dialect = dialogue.dialect_of(step)
    return dialect if dialect and dialect.HISTORY else None


def is_unanswered(step: Step) -> bool:
    """Whether a model asked for this tool, and never got its result."""
    return step.call_id is not None and step.status is None and step.output is None


def _other_call(run: Run, step: Step) -> Iterator[str]:
    if step.step not in run.whole_args and step.kind == "http":
        yield "This run is a trace, which shortens a huge text, and a long list sent before."
    if inner := [str(other.step) for other in run.steps if other.within == step.step]:
        yield f"Steps inside it: {', '.join(inner)}."
    yield ""
    yield from conversation.section("arguments", run.args(step))
    if is_unanswered(step):
        yield "No later request in this run gave the model a result."
    else:
        yield from _result(run, step)


def _result(run: Run, step: Step) -> Iterator[str]:
    result = run.whole_outputs.get(step.step, step.output)
    if result is UNSET:
        yield "The trace holds only the hash of the result."
    else:
        yield from conversation.section("error" if step.failed else "result", result)


def _model_call(run: Run, step: Step, dialect: Dialect) -> Iterator[str]:
    seen = context.context(run, step, dialect)
    continued = context.continued(run, step)
    earlier = continued or context.with_same_opening(run, step, dialect)
    sections = [("", section) for section in _request(seen)]
    if earlier:
        before = context.context(run, earlier, dialect)
        answered = set(_sections([context.answer(run, earlier, dialect)]))
        sections = list(marked(_request(before), [section for _, section in sections], answered))
        marks = Counter(mark for mark, _ in sections)
        changes = ", ".join(
            f"{marks[m]} {m}" for m in ("added", "dropped", "rewritten") if marks[m]
        )
        if not continued:
            yield f"This call continues no other. Step {earlier.step} has the same opening."
        yield f"Since step {earlier.step}: {changes or 'no change'}."
        if before.is_rebuilt and not seen.is_rebuilt:
            yield f"Step {earlier.step} is rebuilt from a trace, and may have sent less."
    else:
        yield "No earlier call in this run belongs to this conversation."
    yield from _REBUILT if seen.is_rebuilt else ()
    yield from [_STORED] * seen.is_stored
    yield from ("", "=== request", "")
    for mark, section in sections:
        yield from (f"[{mark}] {section.heading}" if mark else section.heading, *section.lines, "")
    yield from ("=== answer", "")
    answer = [] if step.source == "miss" else list(_sections([context.answer(run, step, dialect)]))
    for section in answer:
        yield from (section.heading, *section.lines, "")
    if step.failed or not answer:
        yield from _result(run, step)
    elif isinstance(step.output, dict) and (finish := step.output.get("finish")):
        yield f"finish reason: {plain(str(finish), 100)}"
    asked = (tool for tool in run.steps if tool.call_id is not None)
    if numbers := [str(tool.step) for tool in asked if tool.parents[:1] == (step.step,)]:
        yield f"Steps with the results of these calls: {', '.join(numbers)}."


def _request(seen: context.Context) -> list[Section]:
    settings = [_section("settings", seen.settings)] if seen.settings else []
    tools = [_section(*conversation.tool_section(tool)) for tool in seen.tools]
    return [*settings, *tools, *_sections(seen.messages)]


def _sections(messages: Iterable[ChatMessage]) -> Iterator[Section]:
    for message in messages:
        for call_id, heading, value in conversation.message_sections(message):
            yield _section(heading, value, call_id)


def _section(heading: str, value: Json, call_id: str = "") -> Section:
    first, *rest, _ = conversation.section(heading, value)
    return Section(first, tuple(rest), call_id)
