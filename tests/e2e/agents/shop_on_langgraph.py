import asyncio

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import ToolNode, create_react_agent
from shop_tools import broken, find, ship

tools = ToolNode([tool("shop_lookup")(find), tool(ship), tool(broken)], handle_tool_errors=True)
agent = create_react_agent(ChatOpenAI(model="shop"), tools)
print(asyncio.run(agent.ainvoke({"messages": "go"}))["messages"][-1].content)
