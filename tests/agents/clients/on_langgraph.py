import uuid
from datetime import datetime

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from shop import order_status

ticket = str(uuid.uuid4())
model = ChatOpenAI(model="gpt-4o-mini").bind_tools([order_status])


def think(state):
    system = f"You are a polite support agent on ticket {ticket}. It is {datetime.now()}."
    return {"messages": [model.invoke([("system", system), *state["messages"]])]}


graph = StateGraph(MessagesState)
graph.add_node("think", think)
graph.add_node("tools", ToolNode([order_status]))
graph.add_edge(START, "think")
graph.add_conditional_edges("think", tools_condition)
graph.add_edge("tools", "think")
state = graph.compile(checkpointer=InMemorySaver()).invoke(
    {"messages": [("user", "Where are orders 1042 and 1043?")]},
    {"configurable": {"thread_id": ticket}},
)
print(state["messages"][-1].content)
