"""Joins a background call of the Responses API with the later calls that fetch its answer."""

from collections.abc import Iterable
from contextlib import suppress

from retape.cassettes.dialects import openai_responses
from retape.cassettes.dialects.base import Answer
from retape.cassettes.model import Json
from retape.cassettes.traces.nodes import Node

_UNFINISHED = ("queued", "in_progress")


def join(nodes: Iterable[Node]) -> dict[Node, Node]:
    """Makes the fetched answer the output of the call that started it.

    Returns, for each such call, the poll or resumed stream that last added to its answer.
    """
    unfinished: dict[str, Node] = {}
    fetched_by: dict[Node, Node] = {}
    for node in nodes:
        if _starts_in_background(node):
            if (answer := _answer(node.output)).finish in _UNFINISHED:
                unfinished[answer.id] = node
        elif unfinished and (response_id := openai_responses.followed_id(node.tool)) in unfinished:
            start, content = unfinished[response_id], node.output
            if isinstance(start.output, list) and isinstance(content, list):
                content = start.output + content
            answer = _answer(content)
            is_finished = answer.finish not in ("", *_UNFINISHED)
            if is_finished or answer.tool_calls or answer.text:
                # A stream that broke off and was resumed has not failed.
                start.output, start.status, fetched_by[start] = content, 200, node
            if is_finished:
                del unfinished[response_id]
    return fetched_by


def is_unfinished(output: Json) -> bool:
    """Whether a model step's output is only the receipt for a background call."""
    return isinstance(output, dict) and output.get("finish") in _UNFINISHED


def _starts_in_background(node: Node) -> bool:
    is_creation = node.tool.startswith("POST ") and node.tool.rstrip("/").endswith("/responses")
    return is_creation and node.args.get("background") is True


def _answer(content: Json) -> Answer:
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        return openai_responses.answer(content)
    return Answer()
