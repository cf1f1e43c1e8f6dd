import pytest

from replay_runner.workflows.contracts import rating, results, schemas
from replay_runner.workflows.contracts.format import Call, Contract, Failure, Session, Tool
from replay_runner.workflows.contracts.report import Tally

ORDER, NOTE = {"type": "integer"}, {"type": "string", "default": ""}
OUTPUT = {"type": "object", "properties": {"total": {"type": "integer"}}}


def definition(required=("order",), more=None, **properties):
    schema = {"properties": properties or {"order": ORDER, "note": NOTE}, "required": [*required]}
    return {"inputSchema": schema, "annotations": {"idempotentHint": True}, **(more or {})}


def contract():
    def session(trace, *arguments):
        calls = [
            Call(number=n, tool="refund", arguments=given, result_shape={})
            for n, given in enumerate(arguments, 1)
        ]
        return Session(
            trace=trace,
            protocol_version="2025-11-25",
            workspace="/w",
            started=0,
            ended=1,
            calls=calls,
        )

    return Contract(
        format=1, server="shop", traces=("a", "b"), unused_tools=("audit",),
        tools={"refund": Tool(definition=definition(), calls=3, traces=2)},
        sessions=[session("a", {"order": 1}, {"order": 200, "note": "x"}), session("b", {"order": 3})],
    )  # fmt: skip


def findings(**listed):
    tally = Tally(contract())
    for rated in rating.rate_listing(contract(), {"audit": {}, **listed}):
        tally.add(*rated)
    return [f"{f.rating}: {f.message}" for f in tally.report("", str).findings]


ALL, ONE = "3 calls in 2 traces", "1 call in 1 trace"


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (definition(), []),
        (definition(["order", "note"]),
         ["breaking: new required argument `note` breaks 2 calls in 2 traces"]),
        (definition(order=ORDER), [f"breaking: removing argument `note` breaks {ONE}"]),
        (definition(order=ORDER, note=NOTE, why=NOTE), ["compatible: new optional argument `why`"]),
        (definition(order={"type": "string"}, note=NOTE),
         [f"breaking: a changed `type` of argument `order` breaks {ALL}"]),
        (definition(order=ORDER | {"maximum": 100}, note=NOTE),
         [f"breaking: a changed `maximum` of argument `order` breaks {ONE}"]),
        (definition(order={"type": "number"}, note=NOTE),
         [f"compatible: a changed input schema touches {ALL}"]),
        (definition(order=ORDER, note=NOTE | {"default": "none"}),
         ["breaking: a new default for `note` breaks 2 calls in 2 traces"]),
        (definition(more={"annotations": {}}),
         [f"breaking: `idempotentHint` going from true to false breaks {ALL}"]),
        (definition(more={"description": "Refunds."}),
         [f"compatible: a changed description touches {ALL}"]),
        (definition(order={"type": "whole"}),
         [f"breaking: an input schema that cannot be used breaks {ALL}"]),
    ],
)  # fmt: skip
def test_a_changed_definition(now, expected):
    assert findings(refund=now) == expected


def test_only_a_new_tool_with_the_same_arguments_is_a_rename():
    assert findings(repay=definition()) == [f"breaking: renaming `refund` to `repay` breaks {ALL}"]
    assert findings(refunds=definition(day=NOTE)) == [
        f"breaking: removing `refund` breaks {ALL}",
        "compatible: new tool `refunds`",
    ]


def shape(value):
    return results.shape_of({"structuredContent": value})


@pytest.mark.parametrize(
    ("recorded", "live", "expected"),
    [
        ({"a": 1}, {"a": 2.5}, []),
        ({"a": 1}, {"a": True}, ["breaking: result field `.a` going from number to boolean"]),
        ({"a": {"b": 1}}, {}, ["breaking: removing result field `.a`"]),
        ({"a": [{"b": 1}]}, {"a": []}, ["breaking: an empty list at `.a`"]),
        ({"a": [{"b": 1}]}, {"a": [{"c": {"d": 1}}]},
         ["breaking: removing result field `.a[].b`", "compatible: new result field `.a[].c`"]),
        ({"a.b": 1}, {"a": {"b": 1}},
         ["compatible: new result field `.a`", 'breaking: removing result field `["a.b"]`']),
    ],
)  # fmt: skip
def test_a_changed_shape(recorded, live, expected):
    changes = rating.rate_shape(shape(recorded), shape(live), shape(recorded))
    assert [f"{c.rating}: {c.what}".replace("structuredContent", "") for c in changes] == expected


def test_a_type_that_another_call_returned_is_no_change():
    ever_seen = results.merged([shape({"a": None}), shape({"a": "x"})])
    assert list(rating.rate_shape(shape({"a": None}), shape({"a": "y"}), ever_seen)) == []


def test_a_result_must_fit_the_recorded_schema_too():
    tool = Tool(definition={"outputSchema": OUTPUT}, calls=1, traces=1)
    call = Call(number=1, tool="refund", result_shape=shape({"total": 1}))
    reply = {"result": {"content": [], "structuredContent": {"total": 1.5}}}
    (change,) = rating.rate_reply(tool, {"outputSchema": {"type": "object"}}, call, reply)
    assert change.what == "a result that does not fit the recorded output schema"


def test_an_error_in_another_form_is_compatible():
    call = Call(number=1, tool="refund", error=Failure(message="no"))
    reply = {"error": {"code": -32602, "message": "no"}}
    (change,) = rating.rate_reply(Tool(calls=1, traces=1), {}, call, reply)
    assert (change.rating, change.kind) == ("compatible", "error")


def test_a_remote_reference_is_not_fetched(server):
    with pytest.raises(schemas.UnusableSchema, match="not part of it"):
        schemas.violations({"$ref": f"{server.url}/schema"}, {})
    assert server.connections == []
