"""Whether a recorded model request carries an answer, and so would miss if the answer changed."""

import re
from collections.abc import Iterator, Sequence

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run, Step
from retape.refresh.plan import Planned
from retape.refresh.values import as_text
from retape.replayer.json_changes import Change

_FRAME = frozenset({"role", "type", "model"})
_DEFINITIONS = frozenset({"tools", "toolConfig", "response_format"})
_TELLING = 4
"""A shorter value turns up in any prompt, so it counts only when it is one that changed."""


class Quotes:
    def __init__(self, run: Run) -> None:
        self._said = [(step, _prose(step.args)) for step in run.steps if step.kind == "model"]

    def quoting(self, call: Planned, output: Json, changes: Sequence[Change]) -> Step | None:
        """The first model call that carries `output`, which is the call's recorded answer."""
        # What a tool makes of an answer cannot be seen, so any answer within it counts.
        tools = {owner.step for owner in call.owners}
        asked = set(_texts(call.step.args))
        telling = {text for text in _texts(output) if len(text) >= _TELLING} - asked
        telling |= {text for change in changes for text in _texts(change.old)}
        telling |= {f'"{c.path[-1]}":' for c in changes if isinstance(c.path, tuple) and c.path}
        telling |= {jsons.spell(text)[1:-1] for text in telling}
        for step, prose in self._said:
            if step.step > call.step.step and (
                not tools.isdisjoint(step.parents) or any(_holds(prose, text) for text in telling)
            ):
                return step
        return None


def _prose(args: dict[str, Json]) -> str:
    said = {key: value for key, value in args.items() if key not in _DEFINITIONS}
    return "\n".join(
        as_text(leaf) for path, leaf in jsons.leaves(said) if path[1:] or isinstance(leaf, str)
        if path[-1] not in _FRAME
    )  # fmt: skip


def _texts(value: Json) -> Iterator[str]:
    for _, leaf in jsons.leaves(value):
        # An agent may quote a long text in part: its start, or some of its lines.
        for line in as_text(leaf).splitlines()[:2000]:
            if line.strip():
                yield line.strip()[:60]


def _holds(prose: str, text: str) -> bool:
    if text not in prose:
        return False
    return len(text) > 20 or bool(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", prose))
