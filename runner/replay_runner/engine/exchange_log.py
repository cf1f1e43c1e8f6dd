"""Puts a run's requests and answers together from their pieces, redacts them and logs them."""

import os
from collections.abc import Container

from replay_mocks.exchange import Body, Ending, Request, Response
from replay_runner.engine.bodies import decoded, decompressed, encoding_of, has_ended
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.trace.events import Http
from replay_runner.trace.redaction.exchanges import (
    redact_lines,
    redact_request,
    redact_response,
    repeat_response,
)

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class ExchangeLog:
    def __init__(self, log: RunLog) -> None:
        self._log = log
        self.known_requests: Container[bytes] = ()
        """The digests of request bodies that a trace holds already, and that need no search."""
        self.known_answers: Container[bytes] = ()
        """Those of its answers, if it was redacted by the same settings."""
        self.decodes_answers = False
        """Whether the answers' pieces still have their Content-Encoding, as a real server's do."""

    def redacted_request(self, pending: PendingExchange) -> Request:
        head, chunks = pending.head, pending.request_data
        chunks = decompressed(encoding_of(head.headers), chunks, whole=True) or chunks
        authority = head.authority.lower().removesuffix(_DEFAULT_PORTS.get(head.scheme, ""))
        url = f"{head.scheme}://{authority}{os.fsdecode(head.target.encode('latin-1'))}"
        body = Body(b"".join(chunks))
        plain = Request(method=head.method, url=url, headers=head.headers, body=body)
        is_known = bool(self.known_requests) and body.digest in self.known_requests
        return redact_request(self._log.redactor, plain, spare_body=is_known)

    def append(
        self, pending: PendingExchange, request: Request, ending: Ending, error: str, at: float
    ) -> None:
        """Logs an exchange that ended `at` that time. `request` has been redacted."""
        response = pending.response
        if response:
            response = self._redacted_answer(response, pending)
            is_cut = ending in ("cancelled", "open") and not pending.is_call
            if is_cut and has_ended(response, pending.messages):
                ending = "complete"
        # The answer may have revealed a secret that the request holds too.
        request = request.model_copy(update={"body": self._cleaned(request.body)})
        self._log.append(
            Http(
                step=pending.step, request=request, response=response, ending=ending, error=error,
                messages=tuple(m.model_copy(update={"body": self._cleaned(m.body)})
                               for m in pending.messages),
                address=pending.address, origin=pending.origin, at=pending.at, ended_at=at,
                answered_from=pending.answered_from, answered_by=pending.answered_by,
                where=pending.where,
            )
        )  # fmt: skip

    def _redacted_answer(self, head: Response, pending: PendingExchange) -> Response:
        redactor, pieces = self._log.redactor, pending.pieces
        is_known = bool(self.known_answers) and head.body.digest in self.known_answers
        if is_known and (response := repeat_response(redactor, head, pieces)):
            return response
        if pending.is_call:
            return redact_lines(redactor, head, pieces)
        if self.decodes_answers:
            head, pieces = decoded(head, pieces)
        return redact_response(redactor, head, pieces)

    def _cleaned(self, body: Body) -> Body:
        data = body.read()
        cleaned = self._log.redactor.clean(data)
        return body if cleaned == data else Body(cleaned)
