"""WebSocket frames, without extensions."""

from typing import Literal

type MessageType = Literal["text", "binary", "close"]

_NO_STATUS = 1005
_OPCODES = {"text": 1, "binary": 2, "close": 8, "pong": 10}


def accept_token(key: str) -> str:
    from wsproto.utilities import generate_accept_token  # slow to import, and seldom needed

    return generate_accept_token(key.encode("latin-1")).decode()


class Reader:
    """Puts one direction's frames together into messages."""

    def __init__(self, *, sent_by_client: bool) -> None:
        from wsproto.frame_protocol import FrameProtocol

        self._frames = FrameProtocol(client=not sent_by_client, extensions=[])
        self._parts: list[bytes] = []
        self.broken = False

    def feed(self, data: bytes) -> list[tuple[MessageType | Literal["ping"], bytes]]:
        from wsproto.frame_protocol import Opcode, ParseFailed

        messages: list[tuple[MessageType | Literal["ping"], bytes]] = []
        if self.broken:
            return messages
        self._frames.receive_bytes(data)
        try:
            for frame in self._frames.received_frames():
                payload = frame.payload
                if isinstance(payload, tuple):
                    code, reason = payload
                    status = b"" if code == _NO_STATUS else code.to_bytes(2)
                    messages.append(("close", status + reason.encode()))
                elif frame.opcode is Opcode.PING and not isinstance(payload, str):
                    messages.append(("ping", bytes(payload)))
                elif frame.opcode is not Opcode.PONG:
                    self._parts.append(payload.encode() if isinstance(payload, str) else payload)
                    if frame.message_finished:
                        is_text = frame.opcode is Opcode.TEXT
                        messages.append(("text" if is_text else "binary", b"".join(self._parts)))
                        self._parts = []
        except ParseFailed:
            self.broken = True
        return messages


def server_frame(kind: MessageType | Literal["pong"], payload: bytes) -> bytes:
    size = len(payload)
    if size < 126:
        length = bytes([size])
    else:
        length = b"\x7e" + size.to_bytes(2) if size < 1 << 16 else b"\x7f" + size.to_bytes(8)
    return bytes([0x80 | _OPCODES[kind]]) + length + payload
