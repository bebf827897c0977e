"""A step while its trace is being built: linked to others by reference, and not yet numbered."""

import attrs

from retape.cassettes.dialects.base import Usage
from retape.cassettes.model import Effect, Exchange, Json
from retape.cassettes.traces.steps import Kind, Source


@attrs.define(eq=False)
class Node:
    kind: Kind
    tool: str
    args: Json
    whole_args: Json
    args_sha: str
    exchange: Exchange
    """For a tool that ran inside the agent, the model call that asked for it."""
    index: int
    """The exchange's position in the run."""
    source: Source
    output: Json = None
    status: int | str | None = None
    effect: Effect = "unknown"
    usage: Usage | None = None
    api: str | None = None
    parents: list["Node"] = attrs.Factory(list)
    within: "Node | None" = None
    children: list["Node"] = attrs.Factory(list)
    call_id: str | None = None
    """The model's id for a tool call, or "" if it gave none. None for any other step."""
    answered_by: "Node | None" = None
    """The model call that carried this tool's result."""
