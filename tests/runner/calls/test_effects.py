"""One table of requests, put through everything that asks whether a call writes."""

import pytest

from replay_mocks.matching.rules import Rules
from replay_runner.calls.actions import Actions, repeats, short_name
from replay_runner.calls.call import Calls
from replay_runner.formats.exporting.faults_seen import duplicated_writes
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.views.documents import trace_document
from replay_runner.workflows.contracts import format as contract
from replay_runner.workflows.contracts.outbound import Recording
from replay_runner.workflows.fork.fault_outcome import outcome_of
from tests.support.player import numbered, request
from tests.support.stored import write_trace

ORDER, CHAT = {"order": 7}, {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
# What sending it twice is: a `repeat` of a write; `safe`; or `doubtful`, which only gates object to.
REQUESTS = [
    ("GET", "/orders/7", None, 200, "read", "safe"),
    ("POST", "/v1/chat/completions", CHAT, 200, "read", "safe"),
    ("POST", "/v1/embeddings", {"model": "m", "input": "lamp"}, 200, "read", "safe"),
    ("POST", "/v1/models/m:batchEmbedContents", {"requests": []}, 200, "read", "safe"),
    ("POST", "/v1/messages/count_tokens", CHAT, 200, "read", "safe"),
    ("POST", "/v2/rerank", {"query": "lamp", "documents": ["a"]}, 200, "read", "safe"),
    ("POST", "/graphql", {"query": "# Mine\nquery A { order(id: 7) { total } }"}, 200, "read", "safe"),
    ("POST", "/graphql", [{"query": "{ a }"}, {"query": "{ b }", "variables": {}}], 200, "read", "safe"),
    ("POST", "/graphql", {"query": "query A { a } mutation B { refund }"}, 200, "write", "repeat"),
    ("POST", "/graphql", [{"query": "{ a }"}, {"query": "mutation { b }"}], 200, "write", "repeat"),
    ("POST", "/refunds", ORDER, 200, "unknown", "repeat"),
    ("POST", "/refunds", ORDER, 302, "unknown", "repeat"),
    ("POST", "/refunds", ORDER, 303, "unknown", "repeat"),
    ("POST", "/refunds", ORDER, 408, "unknown", "repeat"),
    ("POST", "/refunds", ORDER, 504, "unknown", "repeat"),
    ("POST", "/refunds", ORDER, 307, "unknown", "safe"),
    ("POST", "/refunds", ORDER, 429, "unknown", "safe"),
    ("POST", "/refunds", ORDER | {"idempotency_key": "k1"}, 200, "unknown", "safe"),
    ("POST", "/saved_search", {"query": "lamp"}, 200, "unknown", "repeat"),
    ("POST", "/alerts", {"name": "a", "query": "{ level }"}, 200, "unknown", "repeat"),
    ("POST", "/jobs", {"query": '{"status": "old"}'}, 200, "unknown", "repeat"),
    ("POST", "/app/1/access_tokens", {}, 201, "unknown", "repeat"),
    ("POST", "/docs/embeddings", {"input": "lamp", "id": 7}, 200, "unknown", "doubtful"),
    ("POST", "/query", {"sql": "DROP TABLE t"}, 200, "write", "repeat"),
    ("POST", "/query", {"query": "WITH d AS (DELETE FROM t) SELECT 1"}, 200, "write", "repeat"),
    ("POST", "/query", {"sql": "SELECT refund(7)"}, 200, "unknown", "doubtful"),
    ("POST", "/search", {"q": "lamp"}, 200, "unknown", "doubtful"),
    ("PATCH", "/orders/7", ORDER, 200, "write", "repeat"),
    ("PUT", "/orders/7", ORDER, 200, "write", "safe"),
    ("DELETE", "/orders/7", None, 200, "write", "safe"),
]  # fmt: skip


@pytest.fixture
def trace_of(tmp_path):
    store = Store(tmp_path)
    return lambda *events: store.open(write_trace(store, None, numbered(*events)).id)


def flagged(trace):
    return [flag["step"] for flag in trace_document(trace)["flags"] if "write" in flag["kind"]]


def missed_by_a_contract(exchange):
    sent = contract.Outbound(
        method=exchange.request.method,
        url=exchange.request.url,
        body=contract.Data.of(exchange.request.body.read()),
    )
    session = contract.Session(
        trace="run", protocol_version="1", workspace="/project", started=0, ended=1,
        calls=(contract.Call(number=1, tool="any"),), requests=(sent,),
    )  # fmt: skip
    return list(Recording(session, Rules(), list).unsent_writes())


@pytest.mark.parametrize(("method", "path", "body", "status", "effect", "twice"), REQUESTS)
def test_all_users_agree(trace_of, method, path, body, status, effect, twice):
    sent = request(f"https://shop.test{path}", body, method=method, status=status)
    once, repeated = trace_of(sent), trace_of(sent, sent)
    calls, may_write = Calls(once), effect != "read"
    call = calls.of(sent)
    assert call.effect.kind == effect

    ledger = [(row.subject, row.evidence) for row in compare(once, once).effects]
    assert ledger == [(call.label, call.effect.evidence)] * may_write
    assert bool(missed_by_a_contract(sent)) == may_write

    assert bool(list(repeats(Actions(repeated).named(short_name(sent))))) == (twice != "safe")
    retried = sent.model_copy(update={"answered_from": 1, "answered_by": "variation"})
    finding = outcome_of(calls, trace_of(retried, retried), compare(once, once), 1, "cut")
    assert (finding.outcome == "repeated a write") == (twice != "safe")

    assert flagged(repeated) == [2] * (twice == "repeat")
    assert len(duplicated_writes(repeated)) == (twice == "repeat")


def test_a_post_can_be_declared_a_read(trace_of):
    calls = Calls(trace_of(), ["/indexes/*/find", "https://shop.test/ask"])
    paths = "/indexes/shoes/find?page=2", "/ask", "/indexes/shoes/find/saved"
    found = [calls.of(request(f"https://shop.test{path}", {})).effect.kind for path in paths]
    assert found == ["read", "read", "unknown"]


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def test_mcp_tools_of_one_name_keep_their_servers_hints(trace_of):
    def listing(server, is_read_only):
        tools = [{"name": "query", "annotations": {"readOnlyHint": is_read_only}}]
        reply = {"jsonrpc": "2.0", "id": 1, "result": {"tools": tools}}
        return request(f"https://{server}/mcp", rpc("tools/list"), reply)

    write, read = (
        request(f"https://{server}/mcp", rpc("tools/call", name="query"))
        for server in ("primary", "replica")
    )
    trace = trace_of(listing("primary", False), listing("replica", True), write, read, write, read)
    assert [Calls(trace).of(sent).effect.kind for sent in (write, read)] == ["write", "read"]
    assert [row.subject for row in compare(trace, trace).effects] == ["query on primary/mcp"] * 2
    assert flagged(trace) == [5]


@pytest.mark.parametrize(("method", "may_write"), [("tools/call", True), ("ping", False)])
def test_a_batch_writes_if_any_of_its_calls_may(trace_of, method, may_write):
    sent = request("https://tools.test/mcp", [rpc("tools/list"), rpc(method, name="refund")])
    assert Calls(trace_of(sent)).of(sent).effect.may_write == may_write
