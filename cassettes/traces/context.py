"""What a model had before it at one call: from a cassette's request, or rebuilt from a trace."""

import attrs
from msgspec.structs import replace

from retape.cassettes.dialects.base import (
    ChatMessage,
    Dialect,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from retape.cassettes.model import Json
from retape.cassettes.traces import dialogue
from retape.cassettes.traces.steps import Run, Step

_STORED = ("previous_response_id", "conversation")
"""The fields with which a request names earlier messages that the provider keeps."""
_SYSTEM_ROLES = ("system", "developer")


@attrs.frozen
class Context:
    settings: dict[str, Json]
    """The request's fields other than its system prompt, tools and messages."""
    tools: tuple[ToolDefinition, ...]
    messages: tuple[ChatMessage, ...]
    """The system prompt comes first."""
    is_rebuilt: bool
    """Whether the context was put together from a trace, which has only each turn's additions."""
    is_stored: bool
    """Whether the provider kept the earlier messages, so that the request did not send them."""


def context(run: Run, step: Step, dialect: Dialect) -> Context:
    chain = [step]
    while _is_partial(run, chain[-1]) and (earlier := continued(run, chain[-1])):
        chain.append(earlier)
    body: dict[str, Json] = {}
    messages: list[ChatMessage] = []
    is_stored, before = False, None
    for turn in reversed(chain):
        args = run.args(turn)
        body = args if turn.step in run.whole_args else body | args
        added = _messages(dialect, args)
        is_stored = any(map(body.get, _STORED))
        if before and is_stored:
            messages.append(answer(run, before, dialect))
        elif messages and added and messages[0].role == added[0].role in _SYSTEM_ROLES:
            messages[0] = added.pop(0)
        messages += added
        before = turn
    system = dialogue.read_parts(dialect.system, body)
    return Context(
        {key: value for key, value in body.items() if _is_setting(dialect, key, value)},
        dialogue.read_parts(dialect.tools, body),
        _with_result_names(run, [ChatMessage("system", system), *messages]),
        is_rebuilt=len(chain) > 1 and step.step not in run.whole_args,
        is_stored=is_stored,
    )


def answer(run: Run, step: Step, dialect: Dialect) -> ChatMessage:
    parts = dialogue.answer_parts(dialogue.answer_of(run, step, dialect))
    return ChatMessage("assistant", tuple(parts))


def continued(run: Run, step: Step) -> Step | None:
    """The model call whose conversation `step` continues."""
    first = run.numbered.get(step.parents[0]) if step.parents else None
    if first and first.step < step.step and first.api == step.api and dialogue.dialect_of(first):
        return first
    return None


def with_same_opening(run: Run, step: Step, dialect: Dialect) -> Step | None:
    """The latest earlier call with the same system prompt or, without one, the same first message.

    A context that was replaced by a summary shares nothing else with the call before it.
    """
    wanted = _opening(dialect, run.args(step))
    openings: dict[int, object] = {}
    found = None
    for other in run.steps:
        if other.step >= step.step or dialogue.dialect_of(other) is not dialect:
            continue
        earlier = continued(run, other) if _is_partial(run, other) else None
        opening = openings[earlier.step] if earlier else _opening(dialect, run.args(other))
        openings[other.step] = opening
        if wanted and opening == wanted and other.within == step.within:
            found = other
    return found


def _opening(dialect: Dialect, body: dict[str, Json]) -> object:
    first = dialogue.items_of(body.get(dialect.HISTORY))[:1]
    system = dialogue.read_parts(dialect.system, body)
    return system or [dialogue.message_of(dialect, item) for item in first]


def _is_partial(run: Run, step: Step) -> bool:
    return step.step not in run.whole_args or any(map(run.args(step).get, _STORED))


def _messages(dialect: Dialect, body: dict[str, Json]) -> list[ChatMessage]:
    items = dialogue.items_of(body.get(dialect.HISTORY))
    return [dialogue.message_of(dialect, item) for item in items]


def _is_setting(dialect: Dialect, key: str, value: Json) -> bool:
    body = {key: value}
    system = dialogue.read_parts(dialect.system, body)
    tools = dialogue.read_parts(dialect.tools, body)
    return key not in (dialect.HISTORY, "previous_response_id") and not (system or tools)


def _with_result_names(run: Run, messages: list[ChatMessage]) -> tuple[ChatMessage, ...]:
    """Most APIs tie a result to its tool by the call's id alone."""
    names = {step.call_id: step.tool for step in run.steps if step.call_id}
    named = []
    for message in messages:
        names |= {part.id: part.name for part in message.parts if isinstance(part, ToolCall)}
        parts = (
            replace(part, name=names.get(part.id, ""))
            if isinstance(part, ToolResult) and not part.name
            else part
            for part in message.parts
        )
        named.append(ChatMessage(message.role, tuple(parts)))
    return tuple(named)
