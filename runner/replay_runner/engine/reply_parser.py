"""Parses a server's reply in the same way for a recording and for its replay."""

import h11

from replay_mocks.exchange import Response, without_headers
from replay_runner.base import limits
from replay_runner.proxy.link import to_text


def reply_parser(method: str) -> h11.Connection:
    """Returns a parser for one reply. Of the request, only the method bears on how that is framed."""
    parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=limits.HEAD_BYTES)
    parser.send(h11.Request(method=method, target="/", headers=[("Host", "-"), ("Upgrade", "-")]))
    parser.send(h11.EndOfMessage())
    return parser


def response_of(head: h11.Response, at: float = 0) -> Response:
    headers = without_headers(to_text(head.headers.raw_items()), "connection")
    return Response(
        status=head.status_code, reason=head.reason.decode("latin-1"), headers=headers, at=at
    )
