import json

import pytest

from replay_runner.fork.steps import Calls
from replay_runner.trace.store import Store
from tests.support.stored import exchange, write_trace


def rpc(id, method):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": {"name": "refund"}}


@pytest.mark.parametrize(
    ("path", "body", "is_write"),
    [
        ("/search", {"query": "shoes"}, True),
        ("/jobs", {"query": '{"status": "old"}'}, True),
        ("/graphql", {"query": "{ order(id: 7) { total } }"}, False),
        ("/graphql", {"query": "query A { a } mutation B { refund }"}, True),
        ("/indexes/shoes/find?page=2", {}, False),
        ("/indexes/shoes/find/saved", {}, True),
        ("/v1/embeddings", {}, False),
        ("/mcp", [rpc(1, "tools/list"), rpc(2, "tools/call")], True),
        ("/mcp", [rpc(1, "tools/list"), rpc(2, "ping")], False),
    ],
)
def test_a_post_is_a_write_unless_it_is_known_to_read(tmp_path, path, body, is_write):
    sent, store = (
        exchange(1, json.dumps(body).encode(), url=f"http://shop.test{path}"),
        Store(tmp_path),
    )
    write_trace(store, events=[sent])
    calls = Calls(store.open("run"), ["/indexes/*/find", "http://shop.test/v1/embeddings"])
    assert calls.of(sent).is_write == is_write
