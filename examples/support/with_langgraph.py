"""The support agent as a LangGraph graph."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

model = ChatOpenAI(model=MODEL, **CONNECTION).bind_tools(TOOLS)
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
graph.add_node("tools", ToolNode(TOOLS, handle_tool_errors=True))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
state = graph.compile().invoke({"messages": [("system", INSTRUCTIONS), ("user", TASK)]})
print(state["messages"][-1].content)
