import base64

import pytest

from replay_mocks.matching.differences import Difference
from replay_runner.calls.providers.embeddings import embeddings_in
from replay_runner.verdict.causes import Causes
from tests.support.modelcalls import exchange

VECTOR = [0.5, 0.25, 1.0]
PACKED = base64.b64encode(bytes(12)).decode()


@pytest.mark.parametrize(
    ("path", "body", "answer"),
    [
        ("/v1/embeddings", {"model": "e", "input": "a"}, {"data": [{"embedding": PACKED}]}),
        ("/openai/deployments/e/embeddings", {"input": "a"}, {"data": [{"embedding": VECTOR}]}),
        ("/api/embed", {"model": "e", "input": "a"}, {"embeddings": [VECTOR]}),
        ("/api/embeddings", {"model": "e", "prompt": "a"}, {"embedding": VECTOR}),
        ("/v2/embed", {"model": "e", "inputs": []}, {"embeddings": {"float": [VECTOR]}}),
        ("/v1beta/models/e:embedContent", {}, {"embedding": {"values": VECTOR}}),
        ("/v1beta/models/e:batchEmbedContents", {}, {"embeddings": [{"values": VECTOR}]}),
    ],
)
def test_each_providers_embeddings(path, body, answer):
    found = embeddings_in(exchange(path, body, answer))
    assert (found.model, found.vectors, found.dimensions) == ("e", 1, 3)


def test_a_request_that_may_store_them_is_not_one():
    assert embeddings_in(exchange("/v1/embeddings", {"input": "a", "collection": "docs"})) is None


@pytest.mark.parametrize(
    ("field", "cause"),
    [("input", "text to embed changed"), ("model", "model or parameters changed")],
)
def test_the_cause_of_a_change(field, cause):
    made = exchange("/v1/embeddings", {"model": "e", "input": "a"})
    assert Causes(made, made).of(Difference(("body", field), "a", "b")) == (cause, "")
