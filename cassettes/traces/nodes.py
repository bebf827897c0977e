"""The mutable form of a trace step, used while a trace is built. Nodes refer to each other
directly, because steps are numbered only at the end."""

import msgspec

from retape.cassettes.dialects.base import Usage
from retape.cassettes.model import Effect, Exchange, Json
from retape.cassettes.traces.steps import Kind, Source


class Node(msgspec.Struct, eq=False):
    kind: Kind
    tool: str
    args: Json
    whole_args: Json
    """The complete arguments. `args` may omit the history that an earlier call already sent."""
    args_sha: str
    exchange: Exchange
    """The step's exchange. For a tool that ran inside the agent, the model call that asked for
    it."""
    index: int
    """The exchange's position in the run."""
    source: Source
    """Where the response came from, such as the cassette or a live service."""
    output: Json = None
    status: int | str | None = None
    effect: Effect = "unknown"
    usage: Usage | None = None
    api: str | None = None
    """For a model call, the name of the provider API that it used."""
    parents: list["Node"] = msgspec.field(default_factory=list)
    """The earlier steps that this step follows from."""
    within: "Node | None" = None
    """The tool call during which this step was made. `children` is the reverse link."""
    children: list["Node"] = msgspec.field(default_factory=list)
    call_id: str | None = None
    """The model's id for a tool call, or "" if it gave none. None for any other step."""
    answered_by: "Node | None" = None
    """The model call whose request sent this tool's result to the model."""

    @property
    def stored_usage(self) -> dict[str, int] | None:
        """The counts that a step keeps."""
        names = ("input", "output", "cached", "reasoning")
        return {name: getattr(self.usage, name) for name in names} if self.usage else None
