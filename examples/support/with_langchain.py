"""The support agent on LangChain's tools and messages."""

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

tools = {function.__name__: tool(function) for function in TOOLS}
model = ChatOpenAI(model=MODEL, **CONNECTION).bind_tools(list(tools.values()))
messages = [SystemMessage(INSTRUCTIONS), HumanMessage(TASK)]
while (reply := model.invoke(messages)).tool_calls:
    messages += [reply, *(tools[call["name"]].invoke(call) for call in reply.tool_calls)]
print(reply.content)
