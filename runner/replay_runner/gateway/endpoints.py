"""The gateway's own endpoints: health, metrics, its CA, and the hooks."""

import itertools
import time

from replay_mocks import answers, hooks
from replay_mocks.exchange import Body, Response
from replay_runner.gateway.admission import Own, Refusal
from replay_runner.gateway.episodes import Episodes, Labels
from replay_runner.gateway.metrics import Metrics
from replay_runner.gateway.raw_exchange import LARGEST, RawExchange
from replay_runner.gateway.writer_queue import WriterQueue

_LONGEST_CALL = 3600
_NOT_OF_A_RESULT = ("id", "beside")


def refused(refusal: Refusal) -> Response:
    """Returns a refusal as a response, in a shape that each SDK shows."""
    message = f"Replay Runner's gateway: {refusal.message}"
    error = {"type": "gateway_refusal", "code": refusal.status, "message": message}
    response = answers.made_up(
        refusal.status, {"type": "error", "error": error, "message": message}
    )
    challenge = [("proxy-authenticate", 'Basic realm="replay"')] if refusal.status == 407 else []
    return response.model_copy(update={"headers": (*response.headers, *challenge)})


def _text(content_type: str, text: str) -> Response:
    body = Body(text.encode())
    headers = ("content-type", content_type), ("content-length", str(body.size))
    return Response(status=200, headers=headers, body=body)


class Endpoints:
    def __init__(
        self, episodes: Episodes, writer_queue: WriterQueue, metrics: Metrics, ca: str
    ) -> None:
        self._episodes, self._queue, self._metrics, self._ca = episodes, writer_queue, metrics, ca
        self._running: dict[int, RawExchange] = {}
        self._call_ids = itertools.count(time.time_ns() // 1000)  # none from before a restart

    def answer(self, own: Own, body: bytes, labels: Labels, client: str) -> Response:
        problem = self._queue.problem
        if own.name == "healthz":
            # Always 200: to restart a gateway whose disk is full would only break the agent.
            return answers.made_up(200, {"recording": not problem, "problem": problem})
        if own.name == "ca.pem":
            return _text("application/x-pem-file", self._ca)
        if own.name == "metrics":
            gauges = {"open_episodes": len(self._episodes.open), "recording": int(not problem),
                      "backlog_bytes": self._queue.backlog}  # fmt: skip
            return _text("text/plain; version=0.0.4", self._metrics.render(gauges))
        return self._hook(own.rest.removeprefix("/v1/"), body, labels, client)

    def _hook(self, kind: str, body: bytes, labels: Labels, client: str) -> Response:
        """Answers a hook event, and stores the event as a sandbox would have seen it."""
        if len(body) > LARGEST:
            self._finish_exchange(self._begin(kind, body, labels, client), {})  # which leaves a gap
            return refused(Refusal(413, "the event is too large."))
        document = hooks.document(body)
        call_id = document.get("id")
        if kind == "end":
            error = document.get("error")
            self._episodes.end(labels, client, f"the agent reported {error}" if error else "")
        elif kind == "result" and isinstance(call_id, int) and call_id in self._running:
            result = {key: value for key, value in document.items() if key not in _NOT_OF_A_RESULT}
            if result.keys() & {"result", "error"}:
                self._finish_exchange(self._running.pop(call_id), result | {"run": False})
            else:
                self._give_up(call_id, "its result is not JSON data")
        elif kind in hooks.WITH_RESULT and isinstance(document.get("name"), str):
            self._running[call_id := next(self._call_ids)] = self._begin(kind, body, labels, client)
            return answers.made_up(200, {"run": True, "id": call_id})
        elif kind in hooks.NOTES and document:
            self._finish_exchange(self._begin(kind, body, labels, client), {})
        else:
            return refused(Refusal(400, "that is not a hook event. See docs/hooks.md."))
        return answers.made_up(200, {})

    def _begin(self, kind: str, body: bytes, labels: Labels, client: str) -> RawExchange:
        headers = (("Content-Type", "application/json"),)
        raw = RawExchange("POST", hooks.PREFIX + kind, headers, f"{hooks.HOST}:80")
        raw.add("agent", body)
        self._episodes.begin(raw, labels, client)
        return raw

    def _finish_exchange(self, raw: RawExchange, document: object) -> None:
        response = answers.made_up(200, document)
        raw.answer(200, "", response.headers)
        raw.add("server", response.body.read())
        raw.end("complete")
        self._episodes.finish(raw)

    def give_up_on_old_calls(self) -> None:
        """Ends old hooked calls. An agent that dies in one would keep its episode open for ever."""
        for call_id, raw in list(self._running.items()):
            if time.monotonic() - raw.at > _LONGEST_CALL:
                self._give_up(call_id, "its result never came")

    def _give_up(self, call_id: int, cause: str) -> None:
        raw = self._running.pop(call_id)
        raw.end("open", cause)
        self._episodes.finish(raw)
