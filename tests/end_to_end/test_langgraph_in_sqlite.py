"""LangGraph's checkpoints in a SQLite file, whose blobs hold times and ids."""

import os
import sqlite3
from contextlib import closing

import pytest

from tests.support.edits import causes_after, passes_after

AGENT = """
    import asyncio, operator, sqlite3
    from typing import Annotated, TypedDict
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph
    from langgraph.graph.message import add_messages
    from langgraph.types import Command, interrupt

    class State(TypedDict):
        messages: Annotated[list, add_messages]
        amounts: Annotated[list, operator.add]

    def ask(state):
        return {"messages": [("ai", json.dumps(call("/orders/7")))]}

    graph = StateGraph(State)
    graph.add_node("ask", ask)
    graph.add_node("price", lambda state: {"amounts": [10]})
    graph.add_node("fee", lambda state: {"amounts": [2]})
    graph.add_node("approve", lambda state: {"messages": [("user", interrupt("refund?"))]})
    for edge in (START, "ask"), ("ask", "price"), ("ask", "fee"), (["price", "fee"], "approve"):
        graph.add_edge(*edge)
    config = {"configurable": {"thread_id": "ticket"}}
    inputs = {"messages": [("user", "hello")]}, Command(resume="yes")

    def plain():
        saver = SqliteSaver(sqlite3.connect("memory.db", check_same_thread=False))
        for each in inputs:
            graph.compile(checkpointer=saver).invoke(each, config)

    async def in_a_loop():
        async with AsyncSqliteSaver.from_conn_string("memory.db") as saver:
            for each in inputs:
                await graph.compile(checkpointer=saver).ainvoke(each, config)
    # the end
    %s
"""


@pytest.mark.parametrize("start", ["plain()", "asyncio.run(in_a_loop())"])
def test_checkpoints_replay_and_a_changed_state_diverges(project, start):
    project.record_python(AGENT % start)
    for _ in range(int(os.environ.get("REPLAY_TEST_TIMES", 1))):
        assert project.replay()["divergences"] == []
    assert passes_after(project, "# the end", "# done")["divergences"] == []
    paths = [path for _, path in causes_after(project, "[10]", "[99]")]
    assert any(path.startswith('files["memory.db"].writes') for path in paths)


def test_a_task_id_in_a_table_of_ones_own_is_compared(project):
    with closing(sqlite3.connect(project.root / "own.db")) as db:
        db.execute("create table writes(task_id, done)")
    project.record_python("""
        import sqlite3, uuid
        with sqlite3.connect("own.db") as db:
            db.execute("insert into writes values (?, 1)", [str(uuid.uuid5(uuid.NAMESPACE_URL, "a"))])
    """)
    assert causes_after(project, '"a"', '"b"') == [
        ("file changed", 'files["own.db"].writes["row 1"].task_id')
    ]
