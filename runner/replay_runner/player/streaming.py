"""When each piece of a streamed answer arrived."""

from collections.abc import Iterator
from typing import Any

from replay_mocks.codecs import eventstream
from replay_mocks.exchange import Response
from replay_runner.calls.providers.streams import unframe
from replay_runner.views.conversation import Turn

type Piece = tuple[float, str, str]
"""Its time, `text` or `reasoning`, and its characters."""

_PROSE_KEYS = ("content", "text", "delta", "thinking", "reasoning", "reasoning_content", "refusal")


def _whole_events(response: Response) -> Iterator[tuple[bytes, float]]:
    """The chunks, with each cut moved to the end of a frame or a line."""
    pieces, rest = response.pieces(), b""
    is_framed = bool(eventstream.split(response.body.read())[0])
    for data, at in pieces:
        rest += data
        end = len(rest) - len(eventstream.split(rest)[1]) if is_framed else rest.rfind(b"\n") + 1
        if end:
            yield rest[:end], at
            rest = rest[end:]


def _prose(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _prose(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _prose(item, key)
    elif isinstance(value, str) and value and key in _PROSE_KEYS:
        yield value


def pieces_of(turn: Turn) -> list[Piece]:
    """Returns timed pieces that add up to a streamed answer. What cannot be placed comes last."""
    response = turn.exchange.response
    if not (turn.call.streamed and response and len(response.chunks) > 1):
        return []
    whole = {"reasoning": turn.call.reasoning, "text": turn.call.text}
    reached = dict.fromkeys(whole, 0)
    found: list[Piece] = []
    for data, at in _whole_events(response):
        for piece in _prose(unframe(data).events):
            for name, text in whole.items():
                start = reached[name]
                # A decoder puts a blank line between two passages of reasoning.
                if match := next(
                    (p for p in (piece, f"\n\n{piece}") if text.startswith(p, start)), ""
                ):
                    found.append((round(at, 4), name, match))
                    reached[name] += len(match)
                    break
    end = round(turn.exchange.finished_at, 4)
    return found + [(end, n, text[reached[n] :]) for n, text in whole.items() if text[reached[n] :]]
