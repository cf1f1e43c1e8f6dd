import os

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt


def answer(state):
    return {"messages": [("assistant", f"You have said {len(state['messages'])} things.")]}


def ask(_state):
    return {"messages": [("user", interrupt("Refund 10?"))]}


approval = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
graph = StateGraph(MessagesState).add_node(answer).add_node("approval", approval)
graph.add_edge(START, "approval").add_edge("approval", "answer")
with PostgresSaver.from_conn_string(os.environ["DATABASE_URL"]) as saver:
    saver.setup()
    agent, thread = graph.compile(checkpointer=saver), {"configurable": {"thread_id": "7"}}
    agent.invoke({"messages": [("user", "Where is my order?")]}, thread)
    state = agent.invoke(Command(resume="yes"), thread)
    print([message.content for message in state["messages"]])
