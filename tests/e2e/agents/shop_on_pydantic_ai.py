from pydantic_ai import Agent, FunctionToolset, ModelRetry, Tool
from shop_tools import Parcel, find, ran, ship


def broken() -> str:
    """Fails with the one error that pydantic-ai shows to the model."""
    ran("broken")
    raise ModelRetry("out of order")


shop = FunctionToolset([Tool(find, name="lookup")]).prefixed("shop")
agent = Agent("openai-chat:shop", tools=[ship, broken], toolsets=[shop], output_type=Parcel)
print(agent.run_sync("go").output.city)
