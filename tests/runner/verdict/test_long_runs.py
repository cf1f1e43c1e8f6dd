"""In a long run, what is far away is still found, and nothing is weighed against everything."""

import random
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.rules import Rule, Rules
from replay_mocks.matching.value_index import ValueIndex, finder
from replay_runner.trace.events import FileChange
from tests.support.exchanges import divergences, http

draw = random.Random(1)


def new_id():
    return str(uuid.UUID(int=draw.getrandbits(128), version=4))


def created(path):
    return lambda step: FileChange(step=step, at=step, path=path, change="created")


@pytest.mark.parametrize(
    ("noise", "rules"),
    [
        (new_id, Rules()),
        (lambda: [draw.random()] * draw.randrange(3), Rules(ignore=(Rule(json_path="noise"),))),
        (lambda: f"took {draw.randrange(999)} ms", Rules(ignore=(Rule(pattern=r"\d+ ms"),))),
        (lambda: {"properties": {}, "required": draw.sample("abcdef", 6)}, Rules()),
        (lambda: [new_id(), float("nan")], Rules()),
    ],
)
def test_a_request_that_comes_far_too_early_finds_its_own_answer(noise, rules):
    def run(order):
        return [http({"n": n, "noise": noise()}) for n in order]

    (found,) = divergences(run(range(40)), run([39, *range(39)]), rules=rules)
    assert (found.kind, found.detail) == ("order", "step 40 came before step 1")


@pytest.mark.parametrize("lists", [(["a", "x", "z"], ["a", "z"]), (["a"], ["a", "x"])])
@pytest.mark.parametrize("direction", [1, -1])
def test_an_early_request_is_found_with_or_without_an_ignored_item(lists, direction):
    old, new = lists[::direction]
    recorded = [http({"n": n, "items": old}) for n in range(40)]
    replayed = [http({"n": n, "items": new}) for n in (39, *range(39))]
    (found,) = divergences(recorded, replayed, rules=Rules(ignore=(Rule(json_path="items[1]"),)))
    assert (found.kind, found.detail) == ("order", "step 40 came before step 1")


@pytest.mark.parametrize(
    "step",
    [
        lambda side, n: http({"n": n, "word": f"{side} {n}"}),
        lambda side, n: http({"n": n}, f"https://{side}.test/"),
        lambda side, n: http({"n": n, "id": new_id()}),
        lambda side, n: created(f"{side}/{n}.txt"),
    ],
)
def test_four_times_the_steps_are_weighed_about_four_times_as_often(step, monkeypatch):
    compare, calls = Comparer.compare, []
    monkeypatch.setattr(Comparer, "compare", lambda *a, **k: calls.append(1) or compare(*a, **k))

    def weighings(count):
        calls.clear()
        divergences(*([step(side, n) for n in range(count)] for side in ("old", "new")))
        return len(calls)

    assert weighings(200) <= 5 * weighings(50)


@given(
    st.uuids(),
    st.lists(st.binary(max_size=8) | st.text(max_size=8).map(str.encode), min_size=3, max_size=3),
    st.integers(0, 2),
)
def test_a_uuid_is_found_in_any_spelling_and_among_any_bytes(value, around, spelling):
    spelled = (value.bytes, str(value).upper().encode(), value.hex.encode())[spelling]
    pieces = [around[0], around[1] + spelled + around[2]]
    assert ValueIndex(pieces).holds(str(value), is_time=False)
    without = b"\0".join(around).lower()
    found = ValueIndex(around).holds(str(value), is_time=False)
    assert found == finder(str(value), is_time=False)(without)
