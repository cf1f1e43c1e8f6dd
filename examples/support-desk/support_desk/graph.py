"""The agent: a model that calls tools until it has an answer."""

from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from support_desk import settings
from support_desk.logs import timed

PROMPT = SystemMessage(
    "You answer a shop's support tickets. Look the order up first. "
    "If it is lost, refund its total and tell the customer by mail."
)


def build_graph(tools: list[BaseTool], checkpointer: BaseCheckpointSaver) -> CompiledStateGraph:
    model = ChatOpenAI(model=settings.MODEL).bind_tools(tools)

    async def ask_model(state: MessagesState) -> MessagesState:
        with timed("model answered", model=settings.MODEL):
            return {"messages": [await model.ainvoke([PROMPT, *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", ask_model)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile(checkpointer=checkpointer)
