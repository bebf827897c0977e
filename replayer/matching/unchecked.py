"""Finds the changes to a model request that lie inside the result of an unchecked tool.

Only the content of a result is excused. Its call id, its tool's name and its place in the
conversation are other fields of the request, which are compared as usual.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cached_property, reduce
from operator import getitem
from typing import TYPE_CHECKING

from retape import startup
from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.json_changes import Change
from retape.replayer.local_tools import local_tools
from retape.replayer.matching.tool_modes import ToolModes

if TYPE_CHECKING:
    from retape.cassettes.dialects.base import ToolResult


class UncheckedResults:
    def __init__(
        self, modes: ToolModes, baseline: Callable[[], Run], tools: Iterable[str] = ()
    ) -> None:
        """`tools` are unchecked whatever their mode. `baseline` is called only when needed."""
        self._modes, self._baseline, self._tools = modes, baseline, set(tools)

    def against(self, baseline: Run) -> "UncheckedResults":
        """The same excuses, for another trace of the baseline."""
        return UncheckedResults(self._modes, lambda: baseline, self._tools)

    @property
    def any(self) -> bool:
        return bool(self._tools) or self._modes.uses("unchecked")

    def covers(self, step: Step) -> bool:
        """Whether the result of a step of the baseline may differ."""
        if not self.any or step.step not in self._local:
            return False
        return step.tool in self._tools or self._modes.of(step.tool) == "unchecked"

    def checked(self, found: list[Change], old: Json, new: Json) -> list[Change]:
        """`found` without the excused changes. `old` and `new` are the requests' arguments."""
        if not self.any:
            return found
        verdicts: dict[jsons.Path, bool] = {}

        def is_excused(path: jsons.Path | str) -> bool:
            if isinstance(path, str):
                return False
            # No dialect needs more of a path to find a result, and one result has many changes.
            start = path[:6]
            if start not in verdicts:
                verdicts[start] = self._is_excused(old, new, start)
            return verdicts[start]

        return [change for change in found if not is_excused(change.path)]

    def _is_excused(self, old: Json, new: Json, path: jsons.Path) -> bool:
        result = result_at(old, path)
        if result is None:
            steps = self._steps_of_text(old, new, path)
        else:
            steps = self._steps_of(result) if result_at(new, path) else []
        return bool(steps) and all(map(self.covers, steps))

    def _steps_of_text(self, old: Json, new: Json, path: jsons.Path) -> list[Step]:
        """The tools whose results are all that changed in the text of a message."""
        if (texts := _observations(old, new, path)) is None:
            return []
        if steps := self._index.get((None, jsons.sha(texts[0]))):
            return list(steps.values())
        # The results of parallel calls have a line each.
        before, after = (text.split("\n") for text in texts)
        if len(before) == len(after):
            before = [a for a, b in zip(before, after, strict=True) if a != b]
        found = [self._index.get((None, jsons.sha(line)), {}) for line in before]
        return [step for steps in found for step in steps.values()] if all(found) else []

    def _steps_of(self, result: "ToolResult") -> list[Step]:
        """A step for each tool that may have given a recorded result. Hosts omit and reuse ids."""
        sha = jsons.sha(result.output)
        for key in ((result.id, sha), result.id or None, ("", sha)):
            if steps := self._index.get(key):
                return [steps[result.name]] if result.name in steps else list(steps.values())
        return []

    @cached_property
    def _local(self) -> set[int]:
        return {step.step for step in local_tools(self._baseline())}

    @cached_property
    def _index(self) -> dict[Hashable, dict[str, Step]]:
        index: dict[Hashable, dict[str, Step]] = {}
        for step in self._baseline().steps:
            if step.call_id is not None and step.status:
                for key in ((step.call_id, step.output_sha), (None, step.output_sha), step.call_id):
                    index.setdefault(key, {}).setdefault(step.tool, step)
        return index


def _observations(old: Json, new: Json, path: jsons.Path) -> tuple[str, str] | None:
    """The old and new result in the text at `path`, if the text around them is the same."""
    with suppress(LookupError, TypeError, AttributeError):
        items = [args[path[0]][path[1]] for args in (old, new)]
        if not all(startup.text_tools.in_result(item, path[2:]) for item in items):
            return None
        before, after = (
            startup.text_tools.results([startup.dialect_types.ToolCall("", None)], [item])[0]
            for item in items
        )
        old_text, new_text = (reduce(getitem, path, args) for args in (old, new))
        for label in re.finditer(r"Observation:[ \n]?|Error:\n", old_text):
            if old_text.startswith(before.output, label.end()):
                rest = old_text[label.end() + len(before.output) :]
                same_frame = new_text == old_text[: label.end()] + after.output + rest
                # An error has a label and an ending of its own.
                if same_frame or before.failed != after.failed:
                    return before.output, after.output
    return None


def result_at(args: Json, path: jsons.Path) -> "ToolResult | None":
    """The tool result whose content `path` leads into."""
    for dialect in startup.dialects.DIALECTS:
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            if path[0] != dialect.HISTORY:
                continue
            item, inside = args[path[0]][path[1]], path[2:]
            if not dialect.in_result(item, inside):
                continue
            if len(inside) > 2 and isinstance(inside[1], int):
                # One message may hold several results, each in a block of its own.
                item = item | {inside[0]: item[inside[0]][inside[1] : inside[1] + 1]}
            return next(iter(dialect.results(item)), None)
    return None
