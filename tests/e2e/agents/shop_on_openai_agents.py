from agents import Agent, Runner, function_tool
from shop_tools import broken, find, ship

tools = [function_tool(find, name_override="shop_lookup"), *map(function_tool, (ship, broken))]
clerk = Agent(name="clerk", model="shop", tools=tools)
print(Runner.run_sync(Agent(name="desk", model="shop", handoffs=[clerk]), "go").final_output)
