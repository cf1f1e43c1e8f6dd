import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_mocks.codecs import eventstream, rewrite

OLD, NEW = b"tok-9f8e7d6c5b4a", b"HIDDEN"
SWAP = {OLD: NEW}


def cut(data, places):
    return [data[a:b] for a, b in pairwise([0, *sorted(places), len(data)])]


def delta(piece):
    return json.dumps({"id": "c1", "delta": {"content": piece.decode()}}).encode()


def text_of(documents):
    return "".join(json.loads(document)["delta"]["content"] for document in documents)


CUTS = st.lists(st.integers(0, 40), max_size=12)
TEXT = b"a " + OLD + b" and " + OLD + b"."


@given(CUTS)
def test_a_value_is_replaced_wherever_chunks_cut_it(places):
    chunks = rewrite.replace_in_chunks(cut(TEXT, places), SWAP)
    assert b"".join(chunks) == b"a HIDDEN and HIDDEN."
    assert len(chunks) == len(places) + 1


@pytest.mark.parametrize("line", [b"data: %s\n\n", b"event: d\r\ndata:%s\r\n\r\n", b"%s\n"])
@given(CUTS, st.lists(st.integers(0, 200), max_size=5))
def test_a_value_is_replaced_across_deltas(line, deltas, chunks):
    stream = b"".join(line % delta(piece) for piece in cut(TEXT, deltas))
    edited = b"".join(rewrite.replace_in_chunks(cut(stream, chunks), SWAP))
    documents = re.findall(rb"\{.*\}", edited)
    assert text_of(documents) == "a HIDDEN and HIDDEN."
    assert len(documents) == len(deltas) + 1


@given(CUTS)
def test_a_value_is_replaced_across_messages(places):
    messages = rewrite.replace_in_messages([*map(delta, cut(TEXT, places))], SWAP)
    assert text_of(messages) == "a HIDDEN and HIDDEN."


@given(CUTS, st.lists(st.integers(0, 200), max_size=5))
def test_binary_frames_get_valid_checksums(deltas, chunks):
    stream = b"".join(
        eventstream.encode(eventstream.Frame(b"", delta(piece))) for piece in cut(TEXT, deltas)
    )
    frames, rest = eventstream.split(b"".join(rewrite.replace_in_chunks(cut(stream, chunks), SWAP)))
    assert (text_of(frame.payload for frame in frames), rest) == ("a HIDDEN and HIDDEN.", b"")


def test_chunks_with_nothing_to_replace_stay_as_they_were():
    chunks = [b"data: \xff", b"", b"\n\n"]
    assert rewrite.replace_in_chunks(chunks, SWAP) == chunks


def test_no_part_of_overlapping_values_is_left():
    assert rewrite.replace(b"<abcdef>", {b"abcd": b"1", b"cdef": b"2", b"ab": b"3"}) == b"<1>"


def test_a_replacement_is_not_replaced_again():
    assert rewrite.replace(b"a b", {b"a": b"b", b"b": b"a"}) == b"b a"


def test_only_what_lies_wholly_in_a_spared_match_stays():
    assert rewrite.replace(
        b"[12] 12 [1]2", {b"12": b"x", b"]2": b"y"}, re.compile(rb"\[\d+\]")
    ) == (b"[12] x [1y")


def test_thousands_of_values_are_all_found():
    values = {b"value-%05d-%s" % (n, b"x" * (n % 3)): b"%d" % n for n in range(3000)} | {b"!": b"?"}
    assert rewrite.replace(b" ".join(values), values) == b" ".join(values.values())
