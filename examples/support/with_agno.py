"""The support agent on Agno. The model knows each tool by a name that its function lacks.

With the argument `async`, it runs on an event loop.
"""

import asyncio
import sys

from agno.agent import Agent
from agno.models.openai.like import OpenAILike
from agno.tools import tool
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS


def renamed(function):
    name, function.__name__ = function.__name__, "implementation"
    return tool(name=name)(function)


agent = Agent(
    model=OpenAILike(id=MODEL, **CONNECTION),
    tools=list(map(renamed, TOOLS)),
    instructions=INSTRUCTIONS,
    telemetry=False,
)
print((asyncio.run(agent.arun(TASK)) if "async" in sys.argv else agent.run(TASK)).content)
