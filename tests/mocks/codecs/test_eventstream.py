import struct
from dataclasses import replace
from zlib import crc32

import pytest
from botocore.eventstream import EventStreamBuffer

from replay_mocks.codecs import eventstream
from replay_mocks.codecs.eventstream import Frame

FIRST = eventstream.frame({":event-type": "chunk", "näme": "välue"}, b'{"text":"secret"}')
SECOND = eventstream.frame({}, b"")
EVERY_HEADER_TYPE = [
    (b"\x01a\x00", True),
    (b"\x01b\x01", False),
    (b"\x01c\x02\xff", -1),
    (b"\x01d\x03\x01\x00", 256),
    (b"\x01e\x04\xff\xff\xff\xfe", -2),
    (b"\x01f\x05" + (2**40).to_bytes(8), 2**40),
    (b"\x01g\x06\x00\x02\x00\xff", b"\x00\xff"),
    (b"\x01h\x07\x00\x02ok", "ok"),
    (b"\x01i\x08" + (1_700_000_000_000).to_bytes(8), 1_700_000_000_000),
    (b"\x01j\x09" + bytes(range(16)), bytes(range(16))),
]


def read_with_botocore(data):
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    return [(message.headers, message.payload) for message in buffer]


def test_botocore_reads_what_is_encoded():
    data = eventstream.encode(FIRST) + eventstream.encode(SECOND)
    assert read_with_botocore(data) == [
        ({":event-type": "chunk", "näme": "välue"}, b'{"text":"secret"}'),
        ({}, b""),
    ]
    assert eventstream.split(data) == ([FIRST, SECOND], b"")


def test_a_new_payload_gets_valid_checksums():
    data = eventstream.encode(replace(FIRST, payload=b'{"text":"<redacted>"}'))
    assert read_with_botocore(data) == [(FIRST.headers, b'{"text":"<redacted>"}')]


def test_every_header_type_reads_as_in_botocore():
    frame = Frame(b"".join(raw for raw, _ in EVERY_HEADER_TYPE), b"")
    assert list(frame.headers.values()) == [value for _, value in EVERY_HEADER_TYPE]
    assert read_with_botocore(eventstream.encode(frame)) == [(frame.headers, b"")]


@pytest.mark.parametrize("raw", [raw for raw, _ in EVERY_HEADER_TYPE])
def test_a_cut_header_is_left_out(raw):
    for size in range(len(raw)):
        assert Frame(FIRST.raw_headers + raw[:size], b"").headers == FIRST.headers


def test_a_header_of_unknown_type_is_left_out():
    assert Frame(FIRST.raw_headers + b"\x01k\x63abc", b"").headers == FIRST.headers


def test_a_partial_frame_remains():
    data = eventstream.encode(FIRST)
    for size in range(len(data)):
        assert eventstream.split(data + data[:size]) == ([FIRST], data[:size])


def test_any_changed_byte_ends_the_valid_frames():
    data = eventstream.encode(FIRST)
    for index in range(len(data)):
        damaged = bytearray(data)
        damaged[index] ^= 1
        assert eventstream.split(data + damaged + data) == ([FIRST], damaged + data)


def with_crc(data):
    return data + crc32(data).to_bytes(4)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b'data: {"not": "an event stream"}\n\n',
        bytes(64),
        with_crc(struct.pack(">II", 0, 0)) + bytes(8),
        with_crc(with_crc(struct.pack(">II", 16, 9))),
        with_crc(struct.pack(">III", 16, 0, 1)),
    ],
    ids=["empty", "sse", "zeros", "no length", "headers past the end", "wrong prelude crc"],
)
def test_other_data_has_no_frames(data):
    assert eventstream.split(data) == ([], data)


@pytest.mark.parametrize("headers", [{"n" * 256: "v"}, {"n": "v" * 32768}], ids=["name", "value"])
def test_an_oversized_header_is_refused(headers):
    with pytest.raises(ValueError, match="Put long content in the payload"):
        eventstream.frame(headers, b"")
