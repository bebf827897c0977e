"""The support agent on openai-agents."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

set_tracing_disabled(True)
agent = Agent(
    name="support",
    instructions=INSTRUCTIONS,
    model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(**CONNECTION)),
    tools=[function_tool(tool) for tool in TOOLS],
)
print(Runner.run_sync(agent, TASK).final_output)
