import _quick  # noqa: F401
from agents import Agent, Runner, function_tool
from weather_tool import MODEL, QUESTION, weather

agent = Agent(name="forecaster", model=MODEL, tools=[function_tool(weather)])
result = Runner.run_sync(agent, QUESTION)
print([response.response_id for response in result.raw_responses])
print(result.final_output)
