"""What every provider needs to write an answer: its content, and the ways to frame a stream."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from replay_mocks.codecs import eventstream
from replay_mocks.exchange import Body, Response
from replay_runner.base.loose_json import Object, as_text
from replay_runner.calls.providers.shape import ModelCall

type Events = Iterator[tuple[str, Object]]
"""Each with its name, or "" where the format has none."""


@dataclass(frozen=True)
class RequestedTool:
    id: str
    name: str
    arguments: Any
    has_own_id: bool

    @property
    def arguments_text(self) -> str:
        return as_text({} if self.arguments is None else self.arguments)

    @property
    def arguments_object(self) -> Object:
        """For the formats that can hold only an object."""
        if isinstance(self.arguments, dict):
            return self.arguments
        return {} if self.arguments in (None, "") else {"input": self.arguments}


@dataclass(frozen=True)
class Reply:
    """An answer that is to be written."""

    call: ModelCall
    id: str
    model: str
    streams_usage: bool = False

    @property
    def calls(self) -> list[RequestedTool]:
        """Those that the agent is to run. Most formats require an id."""
        return [
            RequestedTool(
                call.id or f"call_{self.id}_{index}", call.name, call.arguments, bool(call.id)
            )
            for index, call in enumerate(self.call.tool_calls)
            if not call.hosted
        ]

    @property
    def tokens(self) -> tuple[int, int]:
        usage = self.call.usage
        return (usage.input_tokens or 0, usage.output_tokens or 0) if usage else (0, 0)

    def stop_reason(self, *, done: str, tools: str, limit: str, filtered: str) -> str:
        if self.call.filtered:
            return filtered
        return limit if self.call.cut_off else tools if self.calls else done


def to_json(document: object) -> bytes:
    # A lone surrogate becomes its JSON escape.
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")


def as_json(document: object) -> Response:
    return _response("application/json", [to_json(document)])


def as_sse(events: Iterable[tuple[str, Object]], *, says_done: bool = False) -> Response:
    # In ASCII, because some clients also end a line at U+2028.
    lines = [
        (f"event: {name}\n" if name else "") + f"data: {json.dumps(event)}\n\n"
        for name, event in events
    ]
    lines += ["data: [DONE]\n\n"] if says_done else []
    return _response("text/event-stream", [line.encode() for line in lines])


def as_json_lines(documents: Iterable[Object]) -> Response:
    lines = [json.dumps(document).encode() + b"\n" for document in documents]
    return _response("application/x-ndjson", lines)


def as_aws_frames(events: Iterable[tuple[str, Object]]) -> Response:
    usual = {":content-type": "application/json", ":message-type": "event"}
    frames = (eventstream.frame({":event-type": k, **usual}, to_json(v)) for k, v in events)
    return _response("application/vnd.amazon.eventstream", list(map(eventstream.encode, frames)))


def _response(content_type: str, pieces: list[bytes]) -> Response:
    data = b"".join(pieces)
    return Response(
        status=200,
        headers=(("content-type", content_type), ("content-length", str(len(data)))),
        body=Body(data),
        chunks=tuple((len(piece), 0) for piece in pieces),
    )
