"""A trace's steps at a glance, so that a long run opens without building an event for each."""

import json
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, NotRequired, TypedDict

from pydantic import TypeAdapter, ValidationError

from replay_mocks import hooks
from replay_mocks.mcp import stdio
from replay_runner.calls.providers.decode import is_model_route
from replay_runner.trace.chain import Link
from replay_runner.trace.events import STEP_KINDS, Event, Fact, Http, Used
from replay_runner.trace.reader import Trace, as_damage
from replay_runner.views import Document


class _Request(TypedDict):
    method: str
    url: str
    body: NotRequired[str]


class _Response(TypedDict):
    status: int


class _Fields(TypedDict, total=False):
    step: int
    at: float
    ended_at: float
    inbound: bool
    ending: str
    request: _Request
    response: _Response | None


class _Sketch(NamedTuple):
    link: Link
    fields: _Fields
    data: bytes


@cache
def field_reader() -> TypeAdapter[_Fields]:
    return TypeAdapter(_Fields)


def _sketches(trace: Trace) -> Iterator[_Sketch]:
    reader, blobs = field_reader().validator, trace.blobs
    for link in trace.links:
        if link.kind in STEP_KINDS:
            data = blobs.read(link.blob)
            try:
                fields = reader.validate_json(data)
            except ValidationError:  # the quick parser refuses names that are not UTF-8
                fields = reader.validate_python(json.loads(data))
            yield _Sketch(link, fields, data)


class Outline:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        with as_damage(trace.id):
            found = {sketch.fields.get("step", 0): sketch for sketch in _sketches(trace)}
            self._sketches = {step: found[step] for step in sorted(found)}
            self.requests = {
                step: sketch.fields["request"]
                for step, sketch in self._sketches.items()
                if sketch.link.kind == "http"
            }
        self.numbers = list(self._sketches)

    def __contains__(self, step: int) -> bool:
        return step in self._sketches

    def event(self, step: int) -> Event:
        link, _, data = self._sketches[step]
        entry = self._trace.entry(link, data)
        assert not isinstance(entry, Used | Fact)
        return entry

    def exchange(self, step: int) -> Http:
        event = self.event(step)
        assert isinstance(event, Http)
        return event

    def of_kind[T](self, kind: str, model: type[T]) -> list[T]:
        steps = (step for step, sketch in self._sketches.items() if sketch.link.kind == kind)
        return [event for event in map(self.event, steps) if isinstance(event, model)]

    def starts(self) -> list[float]:
        return [sketch.fields.get("at", 0) for sketch in self._sketches.values()]

    def last_end(self) -> float:
        return max((each.fields.get("ended_at", 0) for each in self._sketches.values()), default=0)

    def rough_rows(self) -> list[Document]:
        """What lanes need of each step, guessed with no body read."""
        model_calls = set(self.possible_model_calls())
        rows = []
        for step, (link, fields, _) in self._sketches.items():
            kind = (
                "llm" if step in model_calls else "inbound" if fields.get("inbound") else link.kind
            )
            at = fields.get("at", 0)
            rows.append({"step": step, "kind": kind, "at": at, "end": fields.get("ended_at", at)})
        return rows

    def possible_model_calls(self) -> list[int]:
        return [
            step
            for step, request in self.requests.items()
            if is_model_route(request["method"], request["url"])
            and not self._sketches[step].fields.get("inbound")
        ]

    def possibly_flagged(self) -> list[int]:
        """Returns the exchanges' steps, less the plain GET requests that were answered well."""

        def is_quiet(step: int, request: _Request) -> bool:
            fields, url = self._sketches[step].fields, request["url"]
            if request["method"] != "GET" or request.get("body") or url.startswith(hooks.PREFIX):
                return False
            response = fields.get("response")
            is_answered = response is not None and 200 <= response["status"] < 400
            return is_answered and fields.get("ending") != "dropped" and url.startswith("http")

        return [step for step, request in self.requests.items() if not is_quiet(step, request)]

    def possible_sessions(self) -> list[Http]:
        """Returns exchanges that include each MCP server's launch, and each stream opened by a GET."""
        return [
            self.exchange(step)
            for step, request in self.requests.items()
            if (request["method"] == stdio.METHOD and request["url"].endswith(stdio.LAUNCH))
            or (request["method"] == "GET" and b"event-stream" in self._sketches[step].data)
        ]

    def possible_attempts(self) -> list[Http]:
        """Returns each request that failed, and the requests that are equal to a failed one."""

        def digest(request: _Request) -> bytes:
            return self._trace.blobs.body(request.get("body", "")).digest

        failed: dict[str, set[bytes]] = {}
        with as_damage(self._trace.id):
            for step, request in self.requests.items():
                response = self._sketches[step].fields.get("response")
                if not response or response["status"] >= 400:
                    failed.setdefault(request["url"], set()).add(digest(request))
            return [
                self.exchange(step)
                for step, request in self.requests.items()
                if request["url"] in failed and digest(request) in failed[request["url"]]
            ]
