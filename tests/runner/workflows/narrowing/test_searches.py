import json
import math

from hypothesis import given
from hypothesis import strategies as st

from replay_mocks.exchange import Body, Request, Response
from replay_runner.trace import trials
from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from replay_runner.workflows.narrowing import cutting, pieces
from replay_runner.workflows.narrowing.history import History
from replay_runner.workflows.narrowing.pieces import Piece


def search(parents, finding_of):
    history, tried = History(parents), 0
    while commit := history.next():
        history.mark(commit, finding_of(commit))
        tried += 1
    return history.suspects, tried


def line(length):
    return {str(n): [str(n - 1)] for n in range(length)}


@given(st.integers(1, 500), st.data())
def test_a_line_of_commits_is_halved(length, data):
    first = data.draw(st.integers(0, length - 1))
    suspects, tried = search(line(length), lambda c: "bad" if int(c) >= first else "good")
    assert suspects == [str(first)] and tried <= math.ceil(math.log2(length))


@given(st.integers(2, 30), st.data())
def test_the_culprit_stays_a_suspect_among_merges_and_skips(length, data):
    parents = {"0": ["good"]}
    for n in range(1, length):
        parents[str(n)] = list(map(str, data.draw(st.sets(st.integers(0, n - 1), min_size=1))))
    parents["tip"] = list(parents)
    culprit = data.draw(st.sampled_from(list(parents)))
    skipped = data.draw(st.sets(st.sampled_from(list(parents)[:-1]), max_size=3))
    bad = {culprit}
    for commit, earlier in parents.items():
        bad |= {commit} if bad.intersection(earlier) else set()
    suspects, _ = search(
        parents, lambda c: "skipped" if c in skipped else "bad" if c in bad else "good"
    )
    assert culprit in suspects and set(suspects[:-1]) <= skipped


def test_a_long_broken_stretch_is_not_tried_commit_by_commit():
    suspects, tried = search(
        line(1000), lambda c: "good" if int(c) < 100 else "skipped" if int(c) < 900 else "bad"
    )
    assert (suspects[0], suspects[-1]) == ("100", "900") and tried < 40


@given(st.sets(st.integers(0, 99), max_size=5))
def test_halving_keeps_just_what_is_needed(wanted):
    assert set(cutting.needed([range(100)], wanted.isdisjoint)) == wanted


def without(whole, *labels):
    every = [whole]
    for piece in every:
        every += piece.parts
    assert set(labels) <= {piece.label for piece in every}
    return whole.without({piece for piece in every if piece.label in labels})


def test_what_stays_keeps_its_spelling():
    text = '{\n  "a": 1.10,\n  "b": [1, 2e3, "\\u00e9"],\n  "c": "x\\ny\\n{"\n}\n'
    assert without(Piece(text)) == text
    assert without(Piece(text), ".b[0]", ".c line 2") == text.replace("1, 2e3", "2e3").replace(
        "y\\n", ""
    )
    assert without(Piece(text), ".a", ".c") == '{\n  "b": [1, 2e3, "\\u00e9"]\n}\n'


TEXTS = st.sampled_from(["", "a", 'é",]\\', "\n}\n", "[1, 2]"])
DOCUMENTS = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda d: st.lists(d) | st.dictionaries(TEXTS, d),
    max_leaves=4,
)


@given(st.lists(DOCUMENTS, min_size=1, max_size=4), st.sampled_from([None, 2]), st.data())
def test_a_list_without_an_item_is_still_json(document, indent, data):
    index = data.draw(st.integers(0, len(document) - 1))
    whole = Piece(json.dumps(document, indent=indent, ensure_ascii=False))
    assert json.loads(whole.without({whole.parts[index]})) == [
        *document[:index],
        *document[index + 1 :],
    ]


def test_only_the_payload_of_an_mcp_result_can_go():
    content = [{"type": "text", "text": json.dumps({"a": 1, "b": 2})}]
    reply = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": content}})
    for framing in ("{}\n", "event: message\r\ndata: {}\r\n\r\n"):
        response = Response(status=200, body=Body(framing.format(reply).encode()))
        request = Request(method="POST", url="https://tools.example/mcp")
        whole, parts = pieces.result_of(Http(request=request, response=response))
        assert [part.key for part in parts] == [".a", ".b"]
        assert whole.without({parts[0]}) == framing.format(reply.replace('\\"a\\": 1, ', ""))


def test_trials_of_a_killed_search_go_and_those_of_a_running_one_stay(tmp_path):
    store = Store(tmp_path)
    with trials.beside(store) as running:
        writer = running.create()
        (tmp_path / ".trials/killed/traces").mkdir(parents=True)
        trials.drop_abandoned(store)
        assert writer.folder.exists() and not (tmp_path / ".trials/killed").exists()
        assert store.ids() == []
    assert not list((tmp_path / ".trials").iterdir())
