"""Writes a decoded answer in the wire format that a request asks for."""

from replay_mocks.exchange import Request, Response
from replay_runner.base.loose_json import mapping
from replay_runner.calls.providers import writing
from replay_runner.calls.providers.decode import recognise
from replay_runner.calls.providers.shape import ModelCall


def response(call: ModelCall, request: Request, answer_id: str = "replay") -> Response:
    """Returns `call`'s answer, as the API that `request` is for would have sent it."""
    asked = recognise(request)
    assert asked, "the request is not a model call"
    streams_usage = mapping(asked.body.get("stream_options")).get("include_usage") is True
    reply = writing.Reply(call, answer_id, call.model or asked.model, streams_usage)
    if asked.streamed:
        return asked.api.write_stream(reply, request.url)
    return writing.as_json(asked.api.write_answer(reply))
