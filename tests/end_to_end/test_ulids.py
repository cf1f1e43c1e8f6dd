"""Ids that begin with the time, as the `llm` command makes them."""

from tests.support.edits import causes_after, passes_after


def test_a_ulid_binds_only_if_it_was_made_in_its_run(project):
    project.record_python("""
        from ulid import ULID
        made = lambda: str(ULID())
        key, order = made(), str(ULID.from_bytes(bytes([1, 128, *range(14)])))
        call("/refunds", {"key": key, "order": order, "log": made().lower()})
        call("/mails", {"refund": key})
    """)
    assert [path for _, path in causes_after(project, ": key})", ": made()})")] == ["refund"]
    assert [path for _, path in causes_after(project, "1, 128", "1, 129")] == ["order"]
    assert [path for _, path in causes_after(project, "made().lower()", "made()")] == ["log"]
    report = passes_after(project, "from ulid", "import time; time.sleep(0.02)\nfrom ulid")
    assert {each["reason"] for each in report["tolerated"]} == {
        "a ULID that holds a time within its run"
    }
