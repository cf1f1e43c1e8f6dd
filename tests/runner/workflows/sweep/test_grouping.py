from replay_runner.verdict.report import Divergence
from replay_runner.workflows.sweep import grouping
from replay_runner.workflows.sweep.report import Result


def failed(name, recorded, replayed, *, path="body.messages[0].content", url="/v1/chat", **more):
    first = Divergence(
        step=1, kind="changed", cause="changed", subject=f"POST https://api.test{url}", path=path,
        recorded=recorded, replayed=replayed,
    )  # fmt: skip
    return Result(
        verdict="diverged", status="diverged", trace_id=name, divergences=(first,), **more
    )


def groups(*results):
    return [[result.trace_id for result in group] for group in grouping.by_cause(results)]


def test_one_edit_is_one_cause_whatever_surrounds_it():
    assert groups(
        failed("a", "Be kind to Ann.", "Be curt to Ann.", exchanges=9, program="one"),
        failed(
            "b", "Be kind to Bo.", "Be curt to Bo.", path="body.messages[4].content", exchanges=2
        ),
        failed("c", "Be brief now.", "Be slow now."),
        failed("d", "Be brief here.", "Be slow here."),
        failed("e", "Be brief there.", "Be slow there."),
    ) == [["c", "d", "e"], ["b", "a"]]


def test_ids_and_values_do_not_split_a_cause():
    assert groups(
        failed("a", 10, 11, url="/orders/41/refund?at=1", path="body.amount"),
        failed("b", 20, 22, url="/orders/ord_7fa/refund", path="body.amount"),
        failed("c", 20, 22, url="/orders/42/charge", path="body.amount"),
        failed("d", 20, 22, url="/orders/42/refund", path="body.fee"),
    ) == [["a", "b"], ["c"], ["d"]]


def test_edits_that_differ_in_every_trace_are_one_cause_in_each_program():
    assert groups(
        failed("a", "my parcel", "MY PARCEL", program="one"),
        failed("b", "a refund", "A REFUND", program="one"),
        failed("c", "be nice", "be terse", program="two"),
    ) == [["a", "b"], ["c"]]


def test_errors_never_join_a_divergence():
    errors = [
        Result(verdict="error", status="error", trace_id=name, error=f"trace {name} is damaged")
        for name in ("first", "second")
    ]
    assert groups(*errors, failed("a", 1, 2)) == [["a"], ["first", "second"]]
