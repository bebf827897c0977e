"""Recognises the MCP steps that an SDK makes by itself, which a diff treats more leniently."""

from retape.cassettes.http import mcp
from retape.cassettes.kinds.mcp import API as API
from retape.cassettes.traces.nodes import Node
from retape.cassettes.traces.steps import Step

_HOUSEKEEPING = mcp.LISTINGS | {"initialize", "server/discover", "roots/list", mcp.LISTEN}


def is_housekeeping(step: Node | Step) -> bool:
    """Whether an SDK makes the call by itself, at a moment of its own choosing."""
    return step.api == API and step.kind == "http" and step.tool.split(" ")[0] in _HOUSEKEEPING


def is_optional(step: Step) -> bool:
    """Whether a run may lack the step. A quick agent ends before it answers `roots/list`."""
    return step.api == API and step.tool.startswith("roots/list ")


def lists_tools(step: Step) -> bool:
    return step.api == API and step.tool.startswith("tools/list ")
