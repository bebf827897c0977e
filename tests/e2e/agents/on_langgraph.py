import _quick  # noqa: F401
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from weather_tool import MODEL, QUESTION, weather

model = ChatOpenAI(model=MODEL).bind_tools([weather])

graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([weather]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")

messages = graph.compile().invoke({"messages": [("user", QUESTION)]})["messages"]
print([message.response_metadata["id"] for message in messages if message.type == "ai"])
print(messages[-1].text)
