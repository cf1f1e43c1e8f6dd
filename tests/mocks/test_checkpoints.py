"""The random part of a version in LangGraph's checkpoints binds, and its count does not."""

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.provenance import RunFacts
from replay_mocks.matching.rules import Rules

A, B, C = "0.3600049975530075", "0.9004088425706227", "5.443833364406985e-05"


def are_same(comparer, old, new, counts=(8, 8), table="checkpoint_blobs"):
    rows = (
        {"body": {"parameters": {"$4": f"{count:032}.{number}"}}}
        for count, number in zip(counts, (old, new), strict=True)
    )
    url = f"postgres://localhost:5432/shop/INSERT/{table}"
    comparison = comparer.compare(*rows, comparer.moment(1, 1), url=url)
    comparer.accept(comparison)
    return not comparison.real


def new_comparer():
    return Comparer(Rules(), RunFacts(), RunFacts())


def test_two_graphs_may_swap_their_numbers_but_must_keep_them():
    comparer = new_comparer()
    assert are_same(comparer, A, B) and are_same(comparer, B, A) and are_same(comparer, A, B)
    assert not are_same(comparer, A, C)
    assert are_same(new_comparer(), A, C)


def test_the_count_and_other_tables_are_still_compared():
    assert not are_same(new_comparer(), A, B, counts=(8, 9))
    assert not are_same(new_comparer(), A, B, table="refunds")
