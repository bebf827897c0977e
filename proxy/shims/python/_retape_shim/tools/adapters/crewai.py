"""crewAI, which calls a tool's `run` for a model's tool call, and `invoke` for a ReAct action."""

from __future__ import annotations

import functools
import gc
import sys
from contextlib import suppress
from types import MethodType
from typing import Any

from .. import calls, patches, values
from ..heap import Heap

MODULE = "crewai.tools.base_tool"

_ERROR = "Error executing tool: "
_REACT_ERROR = "\nI encountered an error while trying to use the tool. This was the error: "


def hook(heap: Heap) -> dict[str, bool]:
    bases = sys.modules[MODULE].BaseTool, sys.modules[MODULE].CrewStructuredTool
    kinds = list(bases)
    for kind in kinds:
        kinds += kind.__subclasses__()
        for name, make in ("run", _run), ("invoke", _run), ("arun", _arun), ("ainvoke", _arun):
            if name in vars(kind):
                patches.wrap(kind, name, make)
    tools = [tool for base in bases for tool in heap.instances(base) if "name" in vars(tool)]
    _rebind(tools, heap)
    return {name: True for tool in tools for name in _names(tool)}


def _rebind(tools: list[Any], heap: Heap) -> None:
    """An agent at work holds each tool's `run` in a dictionary, as it was before being wrapped."""
    unwrapped = {id(t): getattr(getattr(type(t), "run", None), "__wrapped__", None) for t in tools}
    stale = [m for m in heap.instances(MethodType) if unwrapped.get(id(m.__self__)) is m.__func__]
    for table in gc.get_referrers(*stale) if stale else ():
        for key, method in list(table.items()) if type(table) is dict else ():
            if any(method is other for other in stale):
                table[key] = method.__self__.run
                patches.on_undo(functools.partial(table.__setitem__, key, method))


def _names(tool: Any) -> list[str]:
    """The name that crewAI gives the model, and the tool's own, which older releases give."""
    sanitize = getattr(sys.modules["crewai.utilities.string_utils"], "sanitize_tool_name", str)
    return [sanitize(tool.name), tool.name]


def _run(original: Any) -> Any:
    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = _take(self, original, args, kwargs)
        return _output(self, result) if result else original(self, *args, **kwargs)

    return run


def _arun(original: Any) -> Any:
    async def arun(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = _take(self, original, args, kwargs)
        return _output(self, result) if result else await original(self, *args, **kwargs)

    return arun


def _take(tool: Any, method: Any, args: Any, kwargs: dict[str, Any]) -> calls.Result | None:
    if method.__name__.endswith("invoke"):
        return calls.take(_names(tool), calls.parsed(args[0] if args else kwargs.get("input")))
    return calls.take(_names(tool), {str(n): value for n, value in enumerate(args)} | kwargs)


def _output(tool: Any, result: calls.Result) -> Any:
    """A recorded error is raised again, since crewAI counts, caches and words errors apart."""
    text = result.text
    if text.startswith(_ERROR):
        raise values.RecordedToolError(text.removeprefix(_ERROR))
    if text.startswith(_REACT_ERROR):
        raise values.RecordedToolError(text.removeprefix(_REACT_ERROR).partition(".\n Tool ")[0])
    if schema := getattr(tool, "result_schema", None):
        with suppress(ValueError):
            return schema.model_validate_json(text)
    return text
