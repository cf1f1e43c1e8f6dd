"""Builds exchanges for the tests of model-call decoding."""

import json

from replay_mocks.codecs import eventstream
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_runner.calls.providers.decode import decode

HELLO = [{"role": "user", "content": "Hello"}]
REQUESTS = {
    "chat": ("/v1/chat/completions", {"model": "m", "messages": HELLO}),
    "responses": ("/v1/responses", {"model": "m", "input": "Hello"}),
    "messages": ("/v1/messages", {"model": "m", "messages": HELLO}),
    "generate_content": (
        "/v1beta/models/m:generateContent",
        {"contents": [{"parts": [{"text": "Hello"}]}]},
    ),
    "converse": (
        "/model/m/converse",
        {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]},
    ),
    "interactions": (
        "/v1beta/interactions",
        {
            "model": "m",
            "input": [{"type": "user_input", "content": [{"type": "text", "text": "Hello"}]}],
        },
    ),
    "cohere_v1": ("/v1/chat", {"model": "command-r", "message": "Hello"}),
    "cohere_v2": ("/v2/chat", {"model": "m", "messages": HELLO}),
    "ollama_chat": ("/api/chat", {"model": "m", "messages": HELLO}),
    "ollama_generate": ("/api/generate", {"model": "m", "prompt": "Hello"}),
}


def body(value):
    return Body(value if isinstance(value, bytes) else json.dumps(value).encode())


def exchange(path, request, answer=None, status=200, **fields):
    return Exchange(
        request=Request(method="POST", url=f"http://models.test{path}", body=body(request)),
        response=None if answer is None else Response(status=status, body=body(answer)),
        **fields,
    )


def answered(api, answer, status=200, **fields):
    """A greeting to `api` that got this answer, decoded."""
    return decode(exchange(*REQUESTS[api], answer, status, **fields))


def asked(api, **members):
    """A request to `api` with these members, decoded."""
    path, request = REQUESTS[api]
    return decode(exchange(path, request | members))


def with_answer(original, data, **fields):
    response = original.response.model_copy(update={"body": body(data)})
    return original.model_copy(update={"response": response, **fields})


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def frame(name, payload, header=":event-type"):
    return eventstream.encode(eventstream.frame({header: name}, json.dumps(payload).encode()))


def flags(call):
    return {name for name in ("refused", "filtered", "cut_off", "error") if getattr(call, name)}
