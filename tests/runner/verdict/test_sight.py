"""A trace from outside is compared in all that its source saw, and in nothing else."""

import pytest

from replay_runner.trace.events import Connection, Exit
from replay_runner.verdict.compare import compare
from tests.support.exchanges import MadeTrace, http, stdout

PROCESS = ("stdout", "exit", "files", "connections")


def outside(*makers, lacks=()):
    trace = MadeTrace(*makers, source="gateway", lacks=(*PROCESS, *lacks))
    trace.events.remove(trace.exit)
    trace.exit = None
    return trace


def ending(trace, **fields):
    trace.exit = Exit(step=trace.exit.step, **fields)
    return trace


def causes(recorded, replayed):
    return [(d.cause, d.path) for d in compare(recorded, replayed).divergences]


def test_output_is_skipped_and_named_while_requests_still_count():
    report = compare(outside(http({"n": 1})), MadeTrace(http({"n": 1}), stdout("anything")))
    assert (report.verdict, report.contrasts) == ("identical", ())
    assert "the agent's output; its exit status" in report.not_compared[0]
    assert causes(outside(http({"n": 1})), MadeTrace(http({"n": 2}))) == [
        ("tool arguments changed", "n")
    ]


def test_a_failure_diverges_unless_the_source_saw_the_run_go_wrong():
    def crashed(status):
        return ending(MadeTrace(http(status=status)), status=1, exception="KeyError")

    assert causes(outside(http()), crashed(200)) == [("agent failed", "exit")]
    failed = compare(outside(http(status=500)), crashed(500))
    assert failed.verdict == "equivalent"
    assert [t.replayed for t in failed.tolerated] == ["exit status 1, KeyError"]
    stopped = ending(MadeTrace(http()), status=137, stopped_by="deadlock")
    assert causes(outside(http()), stopped) == [("agent failed", "exit")]


def test_a_crash_before_the_first_request_is_the_first_cause():
    crashed = ending(MadeTrace(), status=1, exception="OpenAIError")
    assert causes(outside(http()), crashed) == [("agent failed", "exit"), ("request not made", "")]


def test_a_capture_with_a_gap_is_never_reproduced():
    recorded = outside(http())
    recorded.complete = False
    assert causes(recorded, MadeTrace(http())) == [("trace incomplete", "exit")]


def test_a_blocked_connection_diverges_although_the_source_saw_no_connections():
    def blocked(step):
        return Connection(step=step, address="db.test:5432", outcome="blocked")

    assert causes(outside(http()), MadeTrace(http(), blocked)) == [
        ("connection not in the recording", "")
    ]


@pytest.mark.parametrize(
    ("lacks", "sent", "expected"),
    [
        ((), {"x-account": "a", "x-new": "1"}, ["headers.x-new"]),
        (("headers",), {"x-account": "a", "x-new": "1"}, []),
        (("headers",), {"x-account": "b"}, ["headers.x-account"]),
        (("headers",), {}, ["headers.x-account"]),
    ],
)
def test_only_headers_that_a_source_may_have_filtered_are_skipped(lacks, sent, expected):
    recorded = outside(http(headers=(("X-Account", "a"),)), lacks=lacks)
    report = compare(recorded, MadeTrace(http(headers=tuple(sent.items()))))
    assert [d.path for d in report.divergences] == expected
    assert any(text.endswith(": x-new") for text in report.not_compared) == (not expected)


def test_a_key_may_be_another_but_must_be_sent_and_an_issued_token_must_be_the_same():
    def run(key, token):
        login = http(headers=key, answer={"token": "REPLAY_SECRET_aaaaaaaaaaaa"})
        return login, http(url=f"https://shop.test/b?t=REPLAY_SECRET_{token}")

    recorded = outside(*run((("authorization", "Bearer REPLAY_SECRET_0123456789ab"),), "a" * 12))
    other_key = (("authorization", "Bearer REPLAY_SECRET_API_KEY"),)
    report = compare(recorded, MadeTrace(*run(other_key, "a" * 12)))
    assert report.verdict == "identical"
    assert "which credentials were sent" in report.not_compared[-1]
    assert causes(recorded, MadeTrace(*run((), "a" * 12)))[0][1] == "headers.authorization"
    assert causes(recorded, MadeTrace(*run(other_key, "API_KEY")))[0][1] == "url.query.t"
