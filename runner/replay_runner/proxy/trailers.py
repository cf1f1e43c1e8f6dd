"""Lets mitmproxy's HTTP/1 server read a request's trailers, which it refuses by itself."""

from typing import Any

import h11
from h11._readers import ChunkedReader
from mitmproxy import http
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import ReceiveHttp
from mitmproxy.proxy.layers.http._http1 import Http1Server


class _TrailerReader(ChunkedReader):
    trailers: tuple[tuple[bytes, bytes], ...] = ()

    def __call__(self, buffer: Any) -> h11.Data | h11.EndOfMessage | None:
        event = super().__call__(buffer)
        if isinstance(event, h11.EndOfMessage):
            self.trailers += tuple(event.headers.raw_items())  # the base class calls itself
            return h11.EndOfMessage()
        return event


class Http1ServerWithTrailers(Http1Server):
    def read_body(self, event: events.Event) -> layer.CommandGenerator[None]:
        if type(self.body_reader) is ChunkedReader:  # a new one, which has read nothing yet
            self.body_reader = _TrailerReader()
        reader, stream = self.body_reader, self.stream_id
        for order in super().read_body(event):
            reported = order.event if isinstance(order, ReceiveHttp) else None
            is_end = isinstance(reported, http_events.RequestEndOfMessage)
            if is_end and isinstance(reader, _TrailerReader) and reader.trailers:
                trailers, reader.trailers = http.Headers(reader.trailers), ()
                yield ReceiveHttp(http_events.RequestTrailers(stream, trailers))
            yield order
