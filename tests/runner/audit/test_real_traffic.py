import re

from replay_runner.audit.erase import Request, erase
from replay_runner.calls.providers.decode import decode
from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from tests.support import corpus
from tests.support.stored import write_trace


def answers(store):
    return [
        call for made in store.open("run").of_type(Http) if (call := decode(made)) and call.text
    ]


@corpus.required
def test_a_phrase_leaves_each_providers_answer_and_the_rest_still_decodes(tmp_path):
    erased = 0
    for name in corpus.CASSETTES:
        store = Store(tmp_path / name)
        write_trace(store, events=[Http(**dict(made)) for made in corpus.exchanges(name)])
        before = answers(store)
        if phrase := before and re.search(
            r"\b[a-z]{4,} [a-z]{2,} [a-z]{3,}\b", before[-1].text, re.I
        ):
            assert erase(store, Request([phrase[0]], "dpo", "asked")).left == {}
            after, erased = answers(store), erased + 1
            assert [len(call.text) for call in after] == [len(call.text) for call in before]
            assert phrase[0].lower() not in repr(after).lower(), name
    assert erased >= 20
