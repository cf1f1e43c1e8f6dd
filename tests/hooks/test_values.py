"""What the hooks make of awkward values and answers."""

import dataclasses
import datetime
import json

import pydantic
import pytest

import replay_hooks as hooks


@pytest.fixture
def posted(monkeypatch, server):
    """As in a recording."""
    server.default = lambda _: {"run": True, "id": 1}
    monkeypatch.setattr(hooks, "_HOST", server.url.removeprefix("http://"))
    monkeypatch.setattr(hooks, "_is_active", lambda: True)
    for stream in ("stdin", "stdout"):  # so that they are put back
        monkeypatch.setattr(hooks.sys, stream, getattr(hooks.sys, stream))
    return lambda: [json.loads(seen.body) for seen in server.requests]


@dataclasses.dataclass
class Node:
    parent: object = None


class Order(pydantic.BaseModel):
    number: int


def test_awkward_arguments_are_recorded(posted):
    ring, node, shared = [], Node(), [1]
    ring.append(ring)
    node.parent = node
    keyed = {datetime.date(2026, 1, 2): 1, 3: 3}
    assert hooks.tool(lambda *given: "ran")(ring, node, keyed, Order, [shared, shared]) == "ran"
    assert posted()[0]["arguments"]["given"] == [
        ["<itself>"],
        {"parent": "<itself>"},
        {"2026-01-02": 1, "3": 3},
        "<class Order>",
        [[1], [1]],
    ]


def test_keys_that_read_the_same_do_not_hide_a_value(posted):
    with pytest.raises(TypeError, match="two keys"):
        hooks.tool(lambda amounts: "ran")({object(): 1, object(): 2})
    assert posted() == []


def test_a_generator_is_not_passed_off_as_having_run(posted):
    @hooks.tool
    def pages():
        yield 1

    with pytest.raises(TypeError, match="pages has not run"):
        pages()
    assert posted()[1]["error"]["type"] == "TypeError"


def test_a_refusal_that_came_through_a_hooked_tool_is_a_refusal(posted):
    assert hooks.approval("refund", hooks.tool(lambda: (False, "ann"))) is False
    assert posted()[-1]["result"] == {"approved": False, "actor": "ann"}


def test_an_answer_that_was_not_awaited_is_no_approval():
    async def refuse():
        return False

    answer = refuse()
    with pytest.raises(TypeError, match="nobody has approved 'refund'"):
        hooks.approval("refund", lambda: answer)
    answer.close()
