"""The support agent on crewAI. With the argument `react`, the model asks for tools in text."""

import os
import sys

os.environ |= {"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_TRACING_ENABLED": "false"}

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

model = LLM(model=MODEL, **CONNECTION)
if "react" in sys.argv:
    type(model).supports_function_calling = lambda self: False
agent = Agent(
    role="Support",
    goal="Answer customers",
    backstory=INSTRUCTIONS,
    llm=model,
    # crewAI's tools commonly have titles, which it turns into names for the model.
    tools=[tool(function.__name__.replace("_", " ").title())(function) for function in TOOLS],
)
task = Task(description=TASK, expected_output="One sentence.", agent=agent)
print(Crew(agents=[agent], tasks=[task]).kickoff())
