"""One module for each framework that has tool objects of its own. Each provides two names.

`MODULE` is a module of the framework. The adapter is used only once the agent has imported it.

`hook(heap)` wraps, with `patches.wrap`, the method through which the framework runs a tool. The
wrapper calls `calls.take`, and runs the original only if that gives None. `hook` returns the tools
that it sees in `heap`, by the name that the model knows: True for a tool that the wrapper covers,
and False for one that needs no serving, such as a handoff or a final answer.
"""

from typing import Any

from . import (
    agno,
    crewai,
    dspy,
    langchain,
    llama_index,
    openai_agents,
    pydantic_ai,
    smolagents,
    strands,
)

ADAPTERS: list[Any] = [
    agno,
    crewai,
    dspy,
    langchain,
    llama_index,
    openai_agents,
    pydantic_ai,
    smolagents,
    strands,
]
