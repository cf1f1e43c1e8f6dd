"""A LangGraph agent of three steps: a model call, a tool call over HTTP, and a model call."""

import os
import sys

import httpx
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
def order_status(order_id: str) -> str:
    """Looks an order up."""
    return httpx.get(f"{os.environ['URL']}/order", params={"id": order_id}).json()["status"]


model = ChatOpenAI(model="gpt-4o-mini").bind_tools([order_status])
graph = StateGraph(MessagesState)
graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([order_status]))
graph.add_edge(START, "think")
graph.add_conditional_edges("think", tools_condition)
graph.add_edge("tools", "think")
state = graph.compile().invoke({"messages": [("user", f"Where is order {sys.argv[1]}")]})
print(state["messages"][-1].content)
