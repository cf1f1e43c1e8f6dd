"""Recognises the requests to a model's provider that store nothing and are no conversation."""

import re
from typing import NamedTuple

from replay_runner.base.loose_json import Object


class _Question(NamedTuple):
    asks_for: str
    path: str
    """A pattern for the path's end."""
    keys: str = ""
    """Where any service might have such a path: all that the body may hold, its subject first."""


_OPTIONS = "model user dimensions encoding_format input_type truncate truncation"
_COHERE_OPTIONS = "embedding_types output_dimension max_tokens priority"
_QUESTIONS = (
    _Question("embeddings", "/embeddings", f"input {_OPTIONS} output_dimension output_dtype task"),
    _Question("embeddings", "/api/embed", f"input {_OPTIONS} options keep_alive"),
    _Question("embeddings", "/api/embeddings", "prompt model options keep_alive"),
    *(
        _Question("embeddings", r"/v\d/embed", f"{subject} {_OPTIONS} {_COHERE_OPTIONS}")
        for subject in ("texts", "images", "inputs")
    ),
    _Question("embeddings", "/models/[^/]+:(?:embedContent|batchEmbedContents)"),
    _Question("embeddings", "/publishers/google/models/[^/]*embedding[^/]*:predict"),
    _Question("embeddings", r"/model/[^/]*(?:titan-embed|cohere\.embed)[^/]*/invoke"),
    _Question("a ranking", "/rerank", f"documents query {_OPTIONS} top_n top_k return_documents"),
    _Question("a moderation", "/v1/moderations", "input model"),
    _Question("a count of tokens", "/v1/messages/count_tokens|/v1/responses/input_tokens"),
    _Question("a count of tokens", "/models/[^/]+:countTokens|/model/[^/]+/count-tokens"),
)


def question_in(path: str, body: Object) -> str:
    """Returns what a POST to this path asks for, or "" if it is no such request."""
    for asks_for, ending, listed in _QUESTIONS:
        keys = listed.split()
        has_its_keys = not keys or (keys[0] in body and body.keys() <= set(keys))
        if has_its_keys and re.search(f"(?:{ending})/?$", path):
            return asks_for
    return ""
