"""Tells the tools that run inside the agent from those that a provider or an MCP server runs."""

import re

from retape.cassettes.kinds.mcp import API as MCP
from retape.cassettes.traces.steps import Run, Step


def local_tools(run: Run) -> list[Step]:
    """The calls that a model asked the agent's own code to carry out, with or without a result."""
    # A hosted tool's result comes with the answer, so no model call follows from the tool.
    sent_back = {number for step in run.steps if step.kind == "model" for number in step.parents}
    forwarded = {
        step.within
        for step in run.steps
        if (step.api, step.kind) == (MCP, "tool")
        # A framework may put the server's name before the name of an MCP tool.
        if _letters(run.owner(step).tool).endswith(_letters(step.tool))
    }
    return [
        step
        for step in run.steps
        if step.call_id is not None and step.step not in forwarded
        if step.status is None or step.step in sent_back
    ]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
