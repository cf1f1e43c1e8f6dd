import copy
import random
import uuid

from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.exchanges import divergences, http

scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(max_size=20),
    st.dates().map(str), st.times().map(str), st.uuids(version=5).map(str),
    st.integers(10**9, 2 * 10**9),
)  # fmt: skip
documents = st.dictionaries(
    st.text(max_size=5),
    st.recursive(
        scalars,
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
        ),
        max_leaves=8,
    ),
    min_size=1,
    max_size=4,
)
uses_of_ids = st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=3), min_size=1, max_size=6)


def random_ids(seed):
    draw = random.Random(seed)
    return [str(uuid.UUID(int=draw.getrandbits(128), version=4)) for _ in range(6)]


def run_using(uses, ids):
    return [
        http(
            {"turn": turn, "text": " and ".join(ids[n] for n in used[1:])},
            f"https://a.test/{ids[used[0]]}",
        )
        for turn, used in enumerate(uses)
    ]


@given(uses_of_ids, st.permutations(range(12)))
def test_renaming_made_up_ids_never_diverges(uses, shuffled):
    """Also where the new names are the old ones in other places, as pinned entropy makes them."""
    pool = random_ids(1) + random_ids(2)
    renamed = [pool[index] for index in shuffled]
    assert divergences(run_using(uses, pool), run_using(uses, renamed)) == ()


@given(uses_of_ids, st.data(), st.sampled_from([1, 2]))
def test_breaking_the_pattern_of_ids_always_diverges(uses, data, seed):
    turn = data.draw(st.integers(0, len(uses) - 1))
    place = data.draw(st.integers(0, len(uses[turn]) - 1))
    changed = copy.deepcopy(uses)
    changed[turn][place] = data.draw(st.integers(0, 5))

    def pattern(run):
        flat = [n for used in run for n in used]
        return [flat.index(n) for n in flat]

    assume(pattern(changed) != pattern(uses))
    assert divergences(run_using(uses, random_ids(1)), run_using(changed, random_ids(seed)))


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@given(st.lists(documents, min_size=1, max_size=3), st.data(), scalars)
def test_changing_any_other_value_always_diverges(bodies, data, new):
    changed = copy.deepcopy(bodies)
    holder, key = data.draw(st.sampled_from([place for body in changed for place in places(body)]))
    assume(holder[key] != new or isinstance(holder[key], bool) != isinstance(new, bool))
    holder[key] = new
    assert divergences(map(http, bodies), map(http, changed))


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=5), min_size=1, max_size=4),
    st.randoms(),
)
def test_any_interleaving_of_concurrent_calls_passes(batches, draw):
    def run(shuffle, seed):
        ids = iter(random_ids(seed + n)[0] for n in range(99))
        for number, batch in enumerate(batches):
            batch = list(batch)
            shuffle(batch)
            for offset, kind in enumerate(batch):
                body = {"kind": kind, "batch": number, "key": next(ids)}
                yield http(body, at=10 * number + offset / 10, took=1 + draw.random())

    assert divergences(list(run(len, 0)), list(run(draw.shuffle, 100))) == ()


@given(st.permutations(range(5)))
def test_any_other_order_of_sequential_calls_diverges(order):
    found = divergences([http({"n": n}) for n in range(5)], [http({"n": n}) for n in order])
    assert {divergence.kind for divergence in found} == (
        set() if order == sorted(order) else {"order"}
    )
