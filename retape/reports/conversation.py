"""A run's dialogue as plain lines, with no ids or times, so that two versions diff well.

Only a heading starts in the first column. Recorded text is indented, and so cannot pass for one.
"""

import re
from collections.abc import Iterator

from retape.cassettes import jsons
from retape.cassettes.dialects.base import (
    Attachment,
    ChatMessage,
    Reasoning,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from retape.cassettes.http.pieces import map_strings
from retape.cassettes.model import Json
from retape.cassettes.traces.dialogue import Entry, conversations
from retape.cassettes.traces.steps import Run
from retape.reports.text import count, plain

_INDENT = "  "
_LINE_CHARS = 300
_ENCODED = re.compile(r"data:([\w.+/-]{1,80})[^,]{0,80};base64,|(?=[\w+/-]{200})", re.ASCII)


def lines(run: Run) -> Iterator[str]:
    found = conversations(run)
    numbers = {c: n for n, c in enumerate((c for c in found if c.models), 1)}
    for conversation in found:
        if conversation.models:
            facts = [f"conversation {numbers[conversation]} with {', '.join(conversation.models)}"]
            if conversation.within:
                facts.append(f"inside {conversation.within}")
            if conversation.branch_of in numbers:
                facts.append(f"a branch of conversation {numbers[conversation.branch_of]}")
            yield from (f"=== {plain(', '.join(facts), _LINE_CHARS)}", "")
        for entry in conversation.entries:
            yield from _entry(entry)
    if run.outcome and run.outcome.output:
        yield from section("stdout", run.outcome.output.text)
    if run.outcome and (crash := run.outcome.crash) and crash.type:
        yield from section("exception", f"{crash.type}: {crash.message}")
    if run.outcome and run.outcome.exit_code is not None:
        yield f"exit status {run.outcome.exit_code}"


def text_lines(text: str) -> Iterator[str]:
    """`text` with its line breaks and tabs, and every other control character escaped."""
    for line in text.replace("\r\n", "\n").split("\n"):
        yield "\t".join(map(plain, line.split("\t")))


def _entry(entry: Entry) -> Iterator[str]:
    if isinstance(entry, ChatMessage):
        for _, heading, value in message_sections(entry):
            yield from section(heading, value)
    elif isinstance(entry, ToolDefinition):
        yield from section(*tool_section(entry))
    elif entry.kind == "model" and entry.failed:
        yield from (f"model call failed: {plain(str(entry.status), 40)}", "")
    else:
        call = f"{entry.tool} {_one_line(entry.args)}" if entry.args else entry.tool
        status = "" if entry.status is None else f" -> {plain(str(entry.status), 40)}"
        yield from (f"{entry.kind} {plain(call, 2 * _LINE_CHARS)}{status}", "")


def tool_section(tool: ToolDefinition) -> tuple[str, str]:
    """The heading and text of an offered tool."""
    schema = "" if tool.parameters is None else jsons.spell(tool.parameters)
    return f"offered tool {tool.name}", f"{tool.description}\n{schema}".strip()


def message_sections(message: ChatMessage) -> Iterator[tuple[str, str, Json]]:
    """The call id (or ""), heading and value of each part that is not empty."""
    role = message.role if message.role.isalpha() else "message"
    for part in message.parts:
        match part:
            case Reasoning(text) if text:
                yield "", "reasoning", text
            case ToolCall():
                yield part.id, f"call {part.name}", part.args
            case ToolResult():
                yield part.id, f"{'error' if part.failed else 'result'} {part.name}", part.output
                role = role if role == "assistant" else "result, continued"
            case Attachment(kind, content):
                yield "", role, f"[{kind} {_one_line(content)}]"
            case str() if part:
                yield "", role, part


def section(heading: str, value: Json) -> Iterator[str]:
    yield f"{plain(heading.strip(), _LINE_CHARS)}:"
    if value not in ("", {}):
        yield from (_INDENT + line if line else "" for line in _value(value))
    yield ""


def _value(value: Json) -> Iterator[str]:
    """A text as it is, and an object or array with a line for each member."""
    if isinstance(value, str):
        yield from text_lines(_without_data(value))
    elif value and isinstance(value, dict | list):
        members = (
            [(f"{plain(key)}:", value[key]) for key in sorted(value)]
            if isinstance(value, dict)
            else [("-", item) for item in value]
        )
        for label, member in members:
            first, *rest = _value(member)
            if rest or (member and isinstance(member, dict | list)):
                yield label
                yield from (_INDENT + line if line else "" for line in (first, *rest))
            else:
                # Quotes tell the text "17" from the number.
                is_text = isinstance(member, str)
                yield f'{label} "{first}"' if is_text else f"{label} {first}"
    else:
        yield jsons.spell(value)


def _one_line(value: Json) -> str:
    """A long value is cut, and ends in its hash so that a change in the rest still shows."""
    text = jsons.spell(map_strings(value, lambda _, text: _without_data(text)))
    return text if len(text) <= _LINE_CHARS else f"{text[:_LINE_CHARS]}… {jsons.sha(text)[:8]}"


def _without_data(text: str) -> str:
    """`text`, or a description of it if it is a file in base64."""
    if (match := _ENCODED.match(text)) and not re.search(r"\s", text[match.end() :][:200]):
        is_whole = match[1] or re.fullmatch(r"[\w+/=\r\n-]*", text, re.ASCII)
        if is_whole:
            size = count(len(text[match.end() :].rstrip("=")) * 3 // 4, "byte")
            return f"({match[1] or 'data'}, {size}, {jsons.sha(text)[:8]})"
    return text
