import _quick  # noqa: F401
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from weather_tool import MODEL, QUESTION, weather

result = Agent(OpenAIChatModel(MODEL), tools=[weather]).run_sync(QUESTION)
print([m.provider_response_id for m in result.all_messages() if m.kind == "response"])
print(result.output)
