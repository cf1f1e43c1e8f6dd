"""Other answers and faults for one call of a WebSocket session of the Responses API."""

import json
from collections.abc import Sequence
from typing import Any

from replay_mocks import answers
from replay_mocks.exchange import Body, Exchange, SocketMessage
from replay_runner.base.errors import InputError
from replay_runner.base.loose_json import Object
from replay_runner.calls.providers import responses_socket
from replay_runner.calls.providers.responses_socket import SocketCall
from replay_runner.calls.providers.streams import unframe
from replay_runner.views.text import count
from replay_runner.workflows.fork import edits, faults

FAULTS = tuple(fault for fault in faults.FAULTS if fault != "error")


def answered_call(session: Exchange, number: int) -> SocketCall:
    calls = responses_socket.calls_in(session)
    if number > len(calls) or not calls[number - 1].answer_places:
        raise InputError(
            f"step {session.step} has {count(len(calls), 'model call')}, and no answer to call "
            f"{number}. `replay show --step {session.step}` lists them."
        )
    return calls[number - 1]


def _from_server(session: Exchange, call: SocketCall, event: Object) -> SocketMessage:
    lane = {"stream_id": call.lane} if call.lane else {}
    body = Body(json.dumps(event | lane).encode())
    return session.messages[call.answer_places[0]].model_copy(update={"body": body})


def _with(session: Exchange, messages: Sequence[SocketMessage], **changes: Any) -> Exchange:
    return session.model_copy(update={"messages": tuple(messages), **changes})


def with_answer(
    session: Exchange, call: SocketCall, text: str, calls: Sequence[tuple[str, Any]]
) -> Exchange:
    recorded = responses_socket.as_http(session, call)
    response = edits.model_answer(recorded, recorded.request, text, calls)
    made = [_from_server(session, call, event) for event in unframe(response.body.read()).events]
    first, replaced = call.answer_places[0], set(call.answer_places)
    later = (
        m for place, m in enumerate(session.messages) if place > first and place not in replaced
    )
    return _with(session, [*session.messages[:first], *made, *later])


def with_fault(session: Exchange, call: SocketCall, fault: faults.Fault) -> Exchange:
    places, messages = call.answer_places, list(session.messages)
    first = messages[places[0]]
    if fault in ("429", "500"):
        failure = answers.failure(int(fault), faults.MESSAGE, session.request.url)
        error = json.loads(failure.body.read())["error"] | {"code": fault}
        event = {"type": "error", "status": int(fault), "error": error}
        messages[places[0]] = _from_server(session, call, event)
        rest = set(places[1:])
        messages = [message for place, message in enumerate(messages) if place not in rest]
        return _with(session, messages)
    if fault == "malformed":
        broken = Body(first.body.read()[: first.body.size // 2].decode(errors="ignore").encode())
        messages[places[0]] = first.model_copy(update={"body": broken})
        return _with(session, messages)
    if fault == "timeout":
        return _with(session, messages[: places[0]], ending="open")
    if fault == "cut":
        kept = messages[: places[len(places) // 2]]
        return _with(session, kept, ending="dropped", error=faults.MESSAGE, ended_at=kept[-1].at)
    fitting = ", ".join(FAULTS)
    raise InputError(f"a model call cannot end in {faults.WORDS[fault]}. Choose from: {fitting}.")
