import gzip
import random
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from replay_mocks.codecs.compression import decode, encode

LIBRARIES = {"gzip": gzip, "deflate": zlib, "br": brotli, "zstd": zstandard}
TEXT = b"data: the same line again\n\n" * 50
each_encoding = pytest.mark.parametrize("name", LIBRARIES)


@each_encoding
def test_what_a_library_compressed_is_decoded_a_byte_at_a_time(name):
    packed = LIBRARIES[name].compress(TEXT)
    chunks = decode(name, [bytes([byte]) for byte in packed], whole=True)
    assert (len(chunks), b"".join(chunks)) == (len(packed), TEXT)


@each_encoding
@given(chunks=st.lists(st.binary(), min_size=1))
def test_a_library_decodes_what_we_encoded_in_one_step(name, chunks):
    assert LIBRARIES[name].decompress(b"".join(encode(name, chunks))) == b"".join(chunks)


@pytest.mark.parametrize("name", [*LIBRARIES, "gzip, br", "X-Gzip", "identity", ""])
@given(chunks=st.lists(st.binary()), finish=st.booleans())
def test_each_encoded_chunk_decodes_as_soon_as_it_arrives(name, chunks, finish):
    assert decode(name, encode(name, chunks, finish=finish)) == chunks


@each_encoding
def test_large_chunks_of_an_unfinished_stream_are_decoded_whole(name):
    chunks = [random.Random(0).randbytes(300_000), TEXT * 1000, b"end"]
    assert decode(name, encode(name, chunks, finish=False)) == chunks


@each_encoding
def test_a_cut_off_stream_cannot_pass_for_a_whole_one(name):
    cut_off = encode(name, [TEXT], finish=False)
    assert decode(name, cut_off) == [TEXT]
    assert decode(name, cut_off, whole=True) is None


@pytest.mark.parametrize("name", ["gzip", "zstd"])
def test_several_members_and_padding_are_one_body(name):
    packed = LIBRARIES[name].compress(b"one ") + LIBRARIES[name].compress(b"two")
    assert decode(name, [packed + b"\0\0", b"\0"], whole=True) == [b"one two", b""]


def test_deflate_without_its_wrapper_is_recognised_after_an_empty_chunk():
    assert decode("deflate", [b"", zlib.compress(TEXT, wbits=-15)]) == [b"", TEXT]


@pytest.mark.parametrize("name", [*LIBRARIES, "compress"])
def test_bytes_that_are_not_in_the_encoding_are_not_decoded(name):
    assert decode(name, [b"\xff\xfe not compressed at all"]) is None


@each_encoding
def test_bytes_after_the_end_cannot_hide(name):
    assert decode(name, [LIBRARIES[name].compress(TEXT), b"hidden words"], whole=True) is None
