import random

from hypothesis import given
from hypothesis import strategies as st

from replay_runner.trace.pack import MAX_DEPTH, Lane, Pack

PIECES = st.binary(max_size=20) | st.builds(
    lambda seed, size: random.Random(seed).randbytes(size),
    st.integers(0, 9),
    st.sampled_from([100, 300, 20_000]),
)
EDITS = st.tuples(
    st.integers(0, 50), st.floats(0, 1), st.floats(0, 1), PIECES, st.sampled_from(Lane)
)


@given(st.lists(EDITS, min_size=1, max_size=25), st.randoms())
def test_blobs_come_back_in_any_order(tmp_path_factory, edits, order):
    path = tmp_path_factory.mktemp("pack") / "blobs.pack"
    written, blobs, ids = Pack(path, create=True), [b""], {}
    for parent, start, end, piece, lane in edits:
        old = blobs[-1 - parent % len(blobs)]
        blobs.append(old[: int(start * len(old))] + piece + old[int(end * len(old)) :])
        ids[written.add(blobs[-1], lane)] = blobs[-1]
    assert len(ids) == len(set(blobs[1:]))
    for pack in (written, Pack(path)):
        pack.check()
        for blob_id in order.sample(sorted(ids), len(ids)):
            assert pack.read(pack.records[blob_id]) == ids[blob_id]


def test_a_long_history_has_a_bounded_depth(tmp_path):
    pack, history = Pack(tmp_path / "pack", create=True), b"x" * 100
    for number in range(MAX_DEPTH + 20):
        history += b"%d," % number
        last = pack.add(history, Lane.REQUEST)
    pack = Pack(tmp_path / "pack")
    assert max(record.depth for record in pack.records.values()) == MAX_DEPTH
    assert pack.read(pack.records[last]) == history


def test_an_id_says_nothing_about_the_content(tmp_path):
    assert len({Pack(tmp_path / name, create=True).add(b"yes", Lane.OTHER) for name in "ab"}) == 2
