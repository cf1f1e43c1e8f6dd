import os

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph


def answer(state):
    return {"messages": [("assistant", f"You have said {len(state['messages'])} things.")]}


graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
with PostgresSaver.from_conn_string(os.environ["DATABASE_URL"]) as saver:
    saver.setup()
    agent = graph.compile(checkpointer=saver)
    for words in ("Hello", "Where is my order?"):
        state = agent.invoke({"messages": [("user", words)]}, {"configurable": {"thread_id": "7"}})
    print([message.content for message in state["messages"]])
