"""Which differences are tolerated, and on what evidence."""

import hashlib
from datetime import UTC, datetime

import pytest

from replay_mocks.exchange import Origin
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.matcher import Matcher
from replay_mocks.matching.rules import Rules
from replay_runner.trace.events import Http
from replay_runner.verdict.compare import compare
from replay_runner.verdict.facts import facts_of
from tests.support.exchanges import START, MadeTrace, divergences, http, stdout

A, B = "0b0e7c3a-52f1-4d0e-9a55-6c1f3f1e2a10", "f47ac10b-58cc-4372-a567-0e02b2c3d479"
DAY = 86400


def diverges(old, new, **run):
    return bool(divergences([http({"v": old})], [http({"v": new})], **run))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"call_{A}", f"call_{B}"),
        (A.replace("-", ""), B.replace("-", "")),
        ("/tmp/tmpa1b2c3d4/x", "/tmp/tmpz9y8x7w6/x"),
        ("/tmp/tmp.Ab3dE6gH9j", "/tmp/tmp.Zy8xW5vU2t"),
        ("/tmp/job-aB3dE6", "/tmp/job-Zy8xW5"),
        ("/home/a/.cache/uv/.tmpDKXtct/x", "/home/a/.cache/uv/.tmp0fSBhZ/x"),
        ("http://localhost:41234/", "http://localhost:50001/"),
    ],
)
def test_tolerated(old, new):
    assert not diverges(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1, True), (0, False), (None, ""), ("1", 1), ([], {}), (2**63, 2**63 + 1),
        (hashlib.md5(b"a").hexdigest(), hashlib.md5(b"b").hexdigest()),
        (A, A[:-1] + "1"),
        (A.replace("-4d", "-5d"), B.replace("-43", "-53")),
        ("/tmp/export-Client", "/tmp/export-Vendor"),
        ("/tmp/report-a", "/tmp/report-b"),
        ("/w/.tmp000123", "/w/.tmp000456"),
        ("/tmp/order-A12345", "/tmp/order-A12346"),
        ("/tmp/jobs-aB3dE6", "/tmp/mail-Zy8xW5"),
        ("http://localhost:8000/", "http://localhost:8001/"),
        (1234567890, 1234567891),
        (1250, 1250.0),
        ("2027-01-05", "2027-01-06"),
        ("meet at 14:07", "meet at 14:08"),
        ("2027-01-05T10:00:00Z", "2027-01-05T10:00:01Z"),
        ("2027-01-05T10:00:00+01:00", "2027-01-05T10:00:00+02:00"),
        ("a b", "a  b"),
    ],
)  # fmt: skip
def test_not_tolerated(old, new):
    assert diverges(old, new)


def test_an_id_that_the_agent_was_given_never_binds():
    assert diverges(A, B, environment={"ORDER": A})
    assert diverges(A, B, environment={"ORDER": B.upper().replace("-", "")})
    orders = http(answer={"orders": [A, B]})
    (found,) = divergences([orders, http({"refund": A})], [orders, http({"refund": B})])
    assert found.detail == f"{A} came from the answer at step 1"


FORMATS = [
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S",
    "%Y%m%d_%H%M%S",
    "%Y%m%d%H%M%S%f",
    "%F_%H.%M.%S.%f",
    "%H:%M:%S",
    "%I:%M %p",
    "%F",
]


@pytest.mark.parametrize("form", [*FORMATS, int, float, lambda t: int(t * 1000)])
@pytest.mark.parametrize("later", [0.8, 365 * DAY + 3333])
def test_a_timestamp_binds_only_at_the_same_offset(form, later):
    def run(start, offset):
        at = start + 0.5 + offset
        value = form(at) if callable(form) else datetime.fromtimestamp(at, UTC).strftime(form)
        return MadeTrace(http({"at": value}), stdout(f"at {value}\n"), start=start)

    for offset in (0, 7 * DAY):
        assert compare(run(START, offset), run(START + later, offset)).divergences == ()
    assert compare(run(START, 0), run(START + later, DAY + 600)).divergences


def test_a_timestamp_from_an_answer_never_binds():
    clock = http(answer={"created": int(START)})
    assert divergences([clock, http({"t": int(START)})], [clock, http({"t": int(START) + 1})])


def test_headers_count_except_the_named_noise():
    def with_headers(**headers):
        return [http(headers=tuple((name.replace("_", "-"), v) for name, v in headers.items()))]

    old = with_headers(
        User_Agent="a", X_Stainless_Retry_Count="0", X_Account="1", Cookie="a=1; b=2"
    )
    assert divergences(old, with_headers(x_account="1", traceparent="t", cookie="b=2; a=1")) == ()
    (found,) = divergences(old, with_headers(x_account="2", cookie="a=1; b=2"))
    assert (found.path, found.cause) == ("headers.x-account", "header changed")


def test_json_with_a_repeated_key_is_compared_as_text():
    assert divergences([http(b'{"a": 1, "a": 2}')], [http(b'{"a": 9, "a": 2}')])
    assert not divergences([http(b'{"a": 1, "b": 2}')], [http(b'{"b":2,"a":1}')])


def test_the_dialled_address_counts_beside_the_host_header():
    (found,) = divergences([http(address="shop.test:443")], [http(address="other.test:443")])
    assert found.path == "url.address"


def test_a_clock_one_second_ahead_is_no_change_of_order():
    def run(lag):
        return MadeTrace(
            *(http({"t": int(START + n + lag)}) for n in (0.5, 1.5, 2.5)), start=START + lag
        )

    assert compare(run(0), run(0.6)).divergences == ()


def test_equal_requests_keep_their_callers_when_the_clock_is_ahead():
    def run(lag, tasks):
        steps = (http({"t": int(START + 0.5 + lag)}, origin=Origin(task=task)) for task in tasks)
        return MadeTrace(*steps, start=START + lag)

    recorded, replayed = run(0, [1, 2]), run(0.6, [2, 1])
    comparer = Comparer(Rules(), facts_of(recorded), facts_of(replayed))
    matcher = Matcher(recorded.of_type(Http), comparer)
    assert [matcher.match(e).recorded.origin.task for e in replayed.of_type(Http)] == [2, 1]


def test_each_write_in_a_batch_of_mcp_calls_is_an_effect():
    batch = [
        {"jsonrpc": "2.0", "id": name, "method": "tools/call", "params": {"name": name}}
        for name in ("refund", "notify")
    ]
    trace = MadeTrace(http(batch, "https://shop.test/mcp", answer=[]))
    assert [effect.subject.split()[0] for effect in compare(trace, trace).effects] == [
        "refund",
        "notify",
    ]
