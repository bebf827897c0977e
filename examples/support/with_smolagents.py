"""The support agent on smolagents. With the argument `code`, the model calls tools from Python."""

import sys

from smolagents import CodeAgent, LogLevel, OpenAIServerModel, ToolCallingAgent, tool
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

kind = CodeAgent if "code" in sys.argv else ToolCallingAgent
agent = kind(
    model=OpenAIServerModel(MODEL, api_base=CONNECTION["base_url"], api_key=CONNECTION["api_key"]),
    tools=[tool(function) for function in TOOLS],
    instructions=INSTRUCTIONS,
    verbosity_level=LogLevel.OFF,
)
print(agent.run(TASK))
