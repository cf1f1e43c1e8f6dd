import pytest
from websockets.frames import Frame, Opcode
from websockets.utils import accept_key

from replay_mocks.codecs.websocket import Reader, accept_token, server_frame


def from_client(opcode, data, *, last=True):
    return Frame(opcode, data, fin=last).serialize(mask=True)


def test_the_accept_token_is_the_one_that_a_client_expects():
    assert accept_token("c2l4dGVlbiBieXRlcyEhIQ==") == accept_key("c2l4dGVlbiBieXRlcyEhIQ==")


@pytest.mark.parametrize("size", [0, 125, 126, 65535, 65536])
def test_frames_are_written_as_another_library_writes_them(size):
    payload = b"x" * size
    written = server_frame("binary", payload)
    assert written == Frame(Opcode.BINARY, payload).serialize(mask=False)
    assert Reader(sent_by_client=False).feed(written) == [("binary", payload)]


def test_fragments_are_joined_around_control_frames_and_inside_a_character():
    text = "né🙂".encode()
    data = (
        from_client(Opcode.TEXT, text[:2], last=False)
        + from_client(Opcode.PING, b"there?")
        + from_client(Opcode.PONG, b"here")
        + from_client(Opcode.CONT, text[2:])
    )
    reader = Reader(sent_by_client=True)
    messages = [message for byte in data for message in reader.feed(bytes([byte]))]
    assert messages == [("ping", b"there?"), ("text", text)]


@pytest.mark.parametrize("payload", [b"", b"\x03\xe8", b"\x0f\xa0" + "adiós".encode()])
def test_a_close_keeps_its_code_and_reason(payload):
    assert Reader(sent_by_client=True).feed(from_client(Opcode.CLOSE, payload)) == [
        ("close", payload)
    ]


@pytest.mark.parametrize(
    "bad",
    [server_frame("text", b"unmasked"), from_client(Opcode.TEXT, b"\xff")],
    ids=["unmasked", "not UTF-8"],
)
def test_a_bad_frame_breaks_the_reader_and_keeps_what_came_before(bad):
    reader, good = Reader(sent_by_client=True), from_client(Opcode.TEXT, b"good")
    assert reader.feed(good + bad) == [("text", b"good")]
    assert reader.broken
    assert reader.feed(good) == []
