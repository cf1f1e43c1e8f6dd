"""Tells from an episode's traffic whether it failed."""

import re

from replay_mocks import hooks
from replay_mocks.exchange import header
from replay_runner.gateway.raw_exchange import RawExchange

_ERROR_EVENT = re.compile(
    rb'^(?:event: ?(?:error|response\.failed)\r?$|data: ?\{\s*"error"\s*:\s*[{"])', re.MULTILINE
)
_LAST_PIECES = 4
_ALARMS = ("policy_block", "parser_error", "escalation")


def _trouble(raw: RawExchange) -> str:
    if raw.ending == "dropped" and raw.status != 101:
        return "was cut off"
    if raw.ending == "cancelled" and not raw.status:
        return "was given up on"
    # A 404 is how a lookup says no, and a caller's mistake is not the agent's.
    if raw.status >= (500 if raw.inbound else 400) and raw.status != 404:
        return f"got status {raw.status}"
    if "text/event-stream" in header(raw.answer_headers, "content-type"):
        tail = b"".join(data for _, data, _ in raw.pieces[-_LAST_PIECES:])
        return "ended in an error event" if _ERROR_EVENT.search(tail) else ""
    return ""


class Failures:
    """An episode's failures. A failed call is forgiven when a later one to the same place succeeds."""

    def __init__(self) -> None:
        self._standing: dict[object, tuple[float, str]] = {}

    @property
    def reason(self) -> str:
        return "; ".join(reason for _, reason in list(self._standing.values())[:5])

    def declare(self, reason: str) -> None:
        self._standing[reason] = 0, reason

    def observe(self, raw: RawExchange) -> None:
        step, kind = f"step {raw.step}", raw.url.removeprefix(hooks.PREFIX)
        place: object = raw.method, raw.url.partition("?")[0]
        if kind in _ALARMS:
            self.declare(f"{step} reported the event {kind}")
            return
        if kind in hooks.WITH_RESULT:
            place = kind, str(hooks.document(b"".join(raw.request_data)).get("name"))
            outcome = hooks.document(b"".join(data for _, data, _ in raw.pieces))
            trouble = "raised an error" if "error" in outcome else ""
        else:
            trouble = _trouble(raw)
        if trouble and raw.inbound:
            self.declare(f"the request to the agent at {step} {trouble}")
        elif trouble:
            self._standing[place] = raw.ended_at, f"{step} {trouble}"
        elif place in self._standing and self._standing[place][0] <= raw.at:
            del self._standing[place]
