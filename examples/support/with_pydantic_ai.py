"""The support agent on pydantic-ai."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

model = OpenAIChatModel(MODEL, provider=OpenAIProvider(**CONNECTION))
print(Agent(model, instructions=INSTRUCTIONS, tools=TOOLS).run_sync(TASK).output)
