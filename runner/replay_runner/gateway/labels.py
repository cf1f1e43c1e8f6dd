"""The headers by which a request names its episode."""

import os
import re
from typing import NamedTuple

from replay_mocks.exchange import Headers, header, without_headers

RUN_HEADER = "x-replay-run-id"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?")


class Labels(NamedTuple):
    run_id: str
    trace_id: str

    @classmethod
    def of(cls, headers: Headers, run_header: str) -> "Labels":
        parent = _TRACEPARENT.fullmatch(header(headers, "traceparent").strip())
        run_id = header(headers, run_header) or header(headers, RUN_HEADER)
        return cls(run_id.strip(), parent[1] if parent else "")


def labelled(headers: Headers, run_header: str) -> Headers:
    """Gives an inbound request both labels, so that the agent may pass on either."""
    run_id, trace_id = Labels.of(headers, run_header)
    if not trace_id:
        trace_id = os.urandom(16).hex()
        parent = "traceparent", f"00-{trace_id}-{os.urandom(8).hex()}-01"
        headers = (*without_headers(headers, "traceparent"), parent)
    if not header(headers, run_header).strip():
        headers = (*without_headers(headers, run_header), (run_header, run_id or trace_id))
    return headers
