"""Finds a model request that quotes a tool's answer, and so would miss if the answer changed."""

import re
from collections.abc import Iterator, Sequence

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run, Step
from retape.refresh.plan import Planned
from retape.refresh.values import as_text
from retape.replayer.json_changes import Change

_STRUCTURAL_FIELDS = frozenset({"role", "type", "model"})
_DEFINITION_FIELDS = frozenset({"tools", "toolConfig", "response_format"})
_MIN_CHARS = 4
"""A shorter value appears in prompts by chance, so counts as a quote only if the value changed."""


class Quotes:
    def __init__(self, run: Run) -> None:
        self._prompts = [(step, _prompt(step.args)) for step in run.steps if step.kind == "model"]

    def first_quoting_call(
        self, call: Planned, output: Json, changes: Sequence[Change]
    ) -> Step | None:
        """The first model call that quotes `output`, which is the recorded answer of `call`."""
        # A tool may transform an answer, so a model call that gets the tool's result is assumed to
        # quote every answer that the tool received.
        tools = {owner.step for owner in call.owners}
        arguments = set(_fragments(call.step.args))
        fragments = {text for text in _fragments(output) if len(text) >= _MIN_CHARS} - arguments
        fragments |= {text for change in changes for text in _fragments(change.old)}
        fragments |= {f'"{c.path[-1]}":' for c in changes if isinstance(c.path, tuple) and c.path}
        fragments |= {jsons.spell(text)[1:-1] for text in fragments}
        for step, prompt in self._prompts:
            if step.step > call.step.step and (
                not tools.isdisjoint(step.parents)
                or any(_contains(prompt, text) for text in fragments)
            ):
                return step
        return None


def _prompt(args: dict[str, Json]) -> str:
    """The text of a model request, without its tool definitions and structural fields."""
    content = {key: value for key, value in args.items() if key not in _DEFINITION_FIELDS}
    return "\n".join(
        as_text(leaf) for path, leaf in jsons.leaves(content) if path[1:] or isinstance(leaf, str)
        if path[-1] not in _STRUCTURAL_FIELDS
    )  # fmt: skip


def _fragments(value: Json) -> Iterator[str]:
    for _, leaf in jsons.leaves(value):
        # An agent may quote a long text in part: its start, or some of its lines.
        for line in as_text(leaf).splitlines()[:2000]:
            if line.strip():
                yield line.strip()[:60]


def _contains(prompt: str, text: str) -> bool:
    if text not in prompt:
        return False
    return len(text) > 20 or bool(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", prompt))
