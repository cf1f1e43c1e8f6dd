"""What the hooks make of awkward values and answers."""

import collections
import dataclasses
import datetime
import enum
import io
import json
import pathlib
import uuid
from decimal import Decimal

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
    return lambda: [json.loads(seen.body) for seen in server.requests if "version" not in seen.path]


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
    assert hooks.tool(lambda amounts: "ran")({object(): 1, object(): 2, 3: 3, "3": 4}) == "ran"
    assert posted()[0]["arguments"]["amounts"] == {
        "3": 3,
        "<others>": [["3", 4], ["<object>", 1], ["<object>", 2]],
    }


def test_describing_runs_none_of_the_agents_code(posted):
    ran = []

    class Lazy(dict):
        __getattr__ = __iter__ = __str__ = __repr__ = items = lambda *_: ran.append("a method")
        __class__ = model_dump = property(lambda _: ran.append("a property"))

    class Proxy:
        __dict__ = __class__ = property(lambda _: ran.append("a property"))
        __getattribute__ = __str__ = lambda *_: ran.append("a method")

    given = Lazy(a=1), Proxy(), (n for n in [1, 2]), iter([3]), io.StringIO("text")
    take = hooks.tool(lambda _lazy, _proxy, *rest: [list(each) for each in rest])
    assert (take(*given), ran) == ([[1, 2], [3], ["text"]], [])
    assert posted()[0]["arguments"]["rest"][1:] == [{"of 0": [3]}, {"content": "text"}]


def test_a_monotonic_reading_is_left_out_and_a_setting_is_not(posted):
    limiter = Account(2094.257334348)
    limiter.started_at, limiter.deadline = 2094.257334348, 2.5
    hooks.checkpoint("limiter", limiter)
    assert list(posted()[0]["details"].values()) == [2094.257334348, "<clock reading>", 2.5]


def test_an_object_that_doubles_at_each_level_is_bounded(posted):
    def doubled(leaf):
        for _ in range(200):
            leaf = [leaf, leaf]
        return leaf

    for leaf in (1, 1, 2):
        hooks.checkpoint("doubled", doubled(leaf))
    first, again, other = map(json.dumps, posted())
    assert first == again != other and len(first) < 10_000_000


def test_a_functions_exception_is_raised_whatever_it_holds(posted):
    def fail():
        raise KeyError({object(): 1, object(): 2})

    with pytest.raises(KeyError):
        hooks.tool(fail)()
    assert posted()[-1]["error"]["type"] == "KeyError"


class Size(enum.Enum):
    LARGE = 2


class Account:
    def __init__(self, balance):
        self.balance = balance


Point = collections.namedtuple("Point", "x y")


def replayed(server, posted):
    """Returns what the last recorded call gives in a replay."""
    report = posted()[-1]
    server.default = lambda _: report | {"run": False}
    return hooks.tool(lambda: 1 / 0)()


@pytest.mark.parametrize(
    "value",
    [
        {"a": [1, 2.5, None, True]}, Decimal("12.50"), (1, [Decimal(2)]), {3: "c", 4: (1,)}, {2, 1},
        datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC), {datetime.date(2026, 1, 2): Size.LARGE},
        uuid.UUID(int=7), pathlib.Path("/a"), Point(1, Decimal(2)), Node(Node((1,))), [Order(number=7)],
        collections.Counter("aab"), (), {"none": {}},
    ],
    ids=repr,
)  # fmt: skip
def test_a_recording_returns_the_real_object_and_a_replay_its_like(posted, server, value):
    assert hooks.tool(lambda: value)() is value
    assert repr(replayed(server, posted)) == repr(value)


def test_a_plain_object_comes_back_with_its_attributes(posted, server):
    hooks.tool(lambda: Account(Decimal(5)))()
    account = replayed(server, posted)
    assert (type(account), account.balance) == (Account, Decimal(5))


@pytest.mark.parametrize(
    "value",
    [(n for n in [1]), [b"raw"], {object(): 1, object(): 2}, Account(io.StringIO()), io.StringIO(),
     datetime.timedelta(1), collections.defaultdict(list)],
    ids=range(7),
)  # fmt: skip
def test_a_replay_says_when_it_cannot_make_a_result_again(posted, server, value):
    assert hooks.tool(lambda: value)() is value
    with pytest.raises(hooks.NotRecorded, match="cannot make this function's result again"):
        replayed(server, posted)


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
