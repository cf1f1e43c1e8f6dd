"""Exchanges and traces made by hand, for the parts that are pure."""

import json

from replay_mocks.exchange import Body, Request, Response
from replay_runner.trace.events import Exit, Http, Limits, Run, Stream
from replay_runner.verdict.compare import compare

START = 1_798_000_000.25


def http(
    body=None,
    url="https://shop.test/a",
    *,
    headers=(),
    answer=None,
    at=None,
    took=0.01,
    status=200,
    **more,
):
    data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
    request = Request(method="POST" if data else "GET", url=url, headers=headers, body=Body(data))
    response = Response(status=status, body=Body(json.dumps(answer).encode()))
    return lambda step: Http(
        step=step,
        request=request,
        response=response.model_copy(update={"at": (step if at is None else at) + took}),
        at=step if at is None else at,
        ended_at=(step if at is None else at) + took,
        **more,
    )


def stdout(text):
    return lambda step: Stream(kind="stdout", step=step, at=step, body=Body(text.encode()))


class MadeTrace:
    """What the verdict reads of a trace, without a store."""

    id, snapshot, complete = "made", (), True

    def __init__(self, *makers, start=START, **run):
        self.events = [make(step) for step, make in enumerate(makers, 1)]
        self.exit = Exit(step=len(makers) + 1, at=len(makers) + 1, status=0)
        self.events.append(self.exit)
        limits = Limits(memory_mb=1, processes=1, timeout=1)
        self.run = Run(
            created=start,
            clock_start=start,
            command=("a",),
            workspace="/w",
            cwd="/w",
            limits=limits,
            **run,
        )

    def of_type(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def streams(self, kind):
        return [event for event in self.events if event.kind == kind]

    def stream_bytes(self, kind):
        return b"".join(event.body.read() for event in self.streams(kind))

    def facts(self, *_):
        return []

    files = facts


def divergences(recorded, replayed, **run):
    return compare(MadeTrace(*recorded, **run), MadeTrace(*replayed, **run)).divergences
