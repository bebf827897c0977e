"""Reads a run as conversations, with each message once although every turn resends it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import attrs
from msgspec.structs import replace

from retape.cassettes import jsons
from retape.cassettes.dialects import DIALECTS
from retape.cassettes.dialects.base import (
    Answer,
    Attachment,
    ChatMessage,
    Dialect,
    Part,
    Reasoning,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from retape.cassettes.dialects.reading import objects
from retape.cassettes.http import bodies
from retape.cassettes.http.pieces import is_history
from retape.cassettes.model import Json
from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.cassettes.traces.outputs import abridged
from retape.cassettes.traces.steps import Run, Step

_DIALECTS = {dialect.NAME: dialect for dialect in DIALECTS if dialect.HISTORY}
_UNREADABLE = (LookupError, TypeError, ValueError, AttributeError)

type Entry = ChatMessage | ToolDefinition | Step
"""A step is a call that is no part of the dialogue, or a model call that failed."""


@attrs.define(eq=False)
class Conversation:
    models: list[str] = attrs.Factory(list)
    """Empty for the calls that came before any model call."""
    entries: list[Entry] = attrs.Factory(list)
    within: str | None = None
    """The tool that held this conversation."""
    branch_of: "Conversation | None" = None
    """The conversation whose earlier messages this one shares."""


@attrs.define
class _Turn:
    conversation: Conversation
    system: tuple[Part, ...]
    tools: tuple[ToolDefinition, ...]
    answer: Answer
    is_continued: bool = False


def conversations(run: Run) -> list[Conversation]:
    """In the order in which they began."""
    found = [current := Conversation()]
    turns: dict[int, _Turn] = {}
    failed: dict[str | None, _Turn] = {}
    for step in run.counted:
        if (dialect := dialect_of(step)) is None:
            if step.call_id is None and not is_housekeeping(step):
                asker = turns.get(next(iter(run.owner(step).parents), 0))
                (asker.conversation if asker else current).entries.append(step)
            continue
        if (turn := failed.pop(step.args_sha, None)) is None:
            previous = turns.get(step.parents[0]) if step.parents else None
            if previous and not previous.is_continued:
                current, previous.is_continued = previous.conversation, True
            else:
                owner = run.owner(step).tool if step.within else None
                found.append(
                    current := Conversation(
                        [], [], owner, previous.conversation if previous else None
                    )
                )
            turn = _ask(run, step, dialect, current, previous)
        current, turn.answer = turn.conversation, answer_of(run, step, dialect)
        turns[step.step] = turn
        current.models += [step.tool] * (step.tool not in current.models)
        if parts := tuple(answer_parts(turn.answer)):
            current.entries.append(ChatMessage("assistant", parts))
        if step.failed:
            current.entries.append(step)
            failed[step.args_sha] = turn
    return [conversation for conversation in found if conversation.entries]


def dialect_of(step: Step) -> Dialect | None:
    """The dialect that reads the step, if it is a turn of a conversation."""
    is_readable = step.kind == "model" and isinstance(step.args, dict)
    return _DIALECTS.get(step.api or "") if is_readable else None


def user_request(run: Run, step: Step) -> str:
    """The user's latest text among the messages that a model call adds, or ""."""
    dialect = dialect_of(step)
    parents = (run.numbered.get(number) for number in step.parents)
    # A tool's result may travel as a user's text.
    if dialect is None or any(parent and parent.call_id is not None for parent in parents):
        return ""
    for item in reversed(items_of(step.args.get(dialect.HISTORY))):
        message = message_of(dialect, item)
        texts = [part for part in message.parts if isinstance(part, str) and part.strip()]
        if message.role == "user" and texts:
            return texts[-1]
    return ""


def items_of(history: Json) -> list[Json]:
    """The items of a conversation, which some APIs also accept as one text."""
    return history if isinstance(history, list) else [history] * (history is not None)


def _ask(
    run: Run, step: Step, dialect: Dialect, conversation: Conversation, previous: _Turn | None
) -> _Turn:
    """Adds to `conversation` what a request says that its previous turn did not."""
    body, entries = run.args(step), conversation.entries
    system, tools = read_parts(dialect.system, body), read_parts(dialect.tools, body)
    if system and not (previous and previous.system == system):
        entries.append(ChatMessage("system", system))
    entries += [tool for tool in tools if not (previous and tool in previous.tools)]
    names = {call.id: call.name for call in previous.answer.tool_calls} if previous else {}
    for item in _new_items(step.args.get(dialect.HISTORY), body.get(dialect.HISTORY)):
        message = message_of(dialect, item)
        parts = []
        for part in message.parts:
            if isinstance(part, ToolCall):
                names[part.id] = part.name
            elif isinstance(part, ToolResult) and not part.name:
                part = replace(part, name=names.get(part.id, ""))
            if not (previous and message.role == "assistant" and _repeats(part, previous.answer)):
                parts.append(part)
        if parts:
            entries.append(ChatMessage(message.role, tuple(parts)))
    return _Turn(conversation, system, tools, Answer())


def read_parts[T](read: Callable[[Json], Iterable[T]], body: Json) -> tuple[T, ...]:
    with suppress(*_UNREADABLE):
        return tuple(read(body))
    return ()


def _new_items(added: Json, whole: Json) -> list[Json]:
    if not is_history(whole):
        return items_of(whole)
    if not added:
        return []
    # A step's own arguments cut a very long text short, so the request's items are preferred.
    tail = whole[-len(added) :]
    return tail if jsons.same(abridged(tail), added) else list(added)


def message_of(dialect: Dialect, item: Json) -> ChatMessage:
    if isinstance(item, dict):
        with suppress(*_UNREADABLE):
            return dialect.message(item)
    return ChatMessage("user", (jsons.as_text(item),))


def _repeats(part: Part, answer: Answer) -> bool:
    """Whether a part of an assistant's message only sends `answer` back to the model."""
    if isinstance(part, str):
        return part.strip() in answer.text
    if isinstance(part, ToolCall):
        return any((part.name, part.args) == (c.name, c.args) for c in answer.tool_calls)
    return True


def answer_of(run: Run, step: Step, dialect: Dialect) -> Answer:
    output = run.whole_outputs.get(step.step, step.output)
    output = output if isinstance(output, dict) else {}
    index = run.exchanges.get(step.step)
    if run.cassette and index is not None and (response := run.cassette.exchanges[index].response):
        with suppress(*_UNREADABLE):
            answer = dialect.answer(bodies.content(response))
            # A background call's own response holds only the start of its answer.
            if answer.finish == output.get("finish", answer.finish):
                return answer
    calls = (ToolCall(str(c.get("name")), c.get("args")) for c in objects(output.get("tool_calls")))
    other = tuple(objects(output.get("other")))
    return Answer(str(output.get("text") or ""), tuple(calls), other=other)


def answer_parts(answer: Answer) -> Iterator[Part]:
    for kind, value in (field for other in answer.other for field in other.items()):
        if kind == "reasoning":
            yield Reasoning(str(value))
        else:
            yield f"({kind}) {value}" if isinstance(value, str) else Attachment(kind, value)
    if answer.text:
        yield answer.text
    for call in answer.tool_calls:
        yield call
        if call.result:
            yield replace(call.result, name=call.name)
