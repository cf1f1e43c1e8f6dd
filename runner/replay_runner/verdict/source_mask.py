"""Cuts exchanges down to what an outside source could see, so that like is compared with like.

Invariants:
- For traces that our own sandbox recorded, `of` changes nothing.
- Whatever `of` takes away is named by `blind_spots`.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from replay_mocks import hooks, placeholders
from replay_mocks.exchange import Body, Exchange, Headers, Request
from replay_mocks.matching.fields import header_fields
from replay_mocks.matching.provenance import request_text
from replay_runner.base.loose_json import Object, mapping, parse, string
from replay_runner.calls.providers import rebuild
from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.responses_socket import answers_in
from replay_runner.calls.providers.shape import Message, ModelCall
from replay_runner.trace.events import Http
from replay_runner.trace.outside import LACKS
from replay_runner.trace.reader import Trace
from replay_runner.verdict import conversation

_ANY_CREDENTIAL = b"REPLAY_SECRET"


def said_in(exchange: Exchange) -> object | None:
    """A model's text and tool calls, without their ids."""
    said = [
        Message(role="assistant", text=call.text, tool_calls=call.tool_calls)
        for call in answers_in(exchange)
    ]
    if exchange.messages:
        return [conversation.turns([each], keep_ids=False) for each in said] or None
    return conversation.turns(said, keep_ids=False) if said else None


def callers_secrets(exchanges: Iterable[Http]) -> set[str]:
    """The placeholders in the requests to an agent that is a server."""
    texts = (request_text(exchange) for exchange in exchanges if exchange.inbound)
    return {found.decode() for text in texts for found in placeholders.UNNAMED.findall(text)}


def _whole_if_it_is(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


class SourceMask:
    def __init__(self, *traces: Trace) -> None:
        self._outside = [trace for trace in traces if trace.run.source]
        self.lacks = {name for trace in self._outside for name in trace.run.lacks}
        self._unseen_headers: set[str] = set()
        self._unseen_fields: set[str] = set()
        self._unseen_hooks: set[str] = set()
        self._has_met_credentials = False
        self._has_met_attachments = False

    def _exchanges(self, lacking: str) -> list[list[Http]]:
        return [trace.of_type(Http) for trace in self._outside if lacking in trace.run.lacks]

    @cached_property
    def _header_names(self) -> set[str]:
        """The request headers that the source kept. A recorder filters one out of all requests or none."""
        return set.intersection(
            *(
                {name.lower() for exchange in exchanges for name, _ in exchange.request.headers}
                for exchanges in self._exchanges("headers")
            )
        )

    @cached_property
    def _field_names(self) -> set[str]:
        """The keys of the stored model calls. A null stands for one that was seen to be absent."""
        return set.intersection(
            *(
                {
                    key
                    for exchange in exchanges
                    if exchange.request.url == conversation.URL
                    for key in mapping(parse(exchange.request.body.read()))
                }
                for exchanges in self._exchanges("parameters")
            )
        )

    @cached_property
    def _issued(self) -> set[bytes]:
        """The secrets that came in answers. A replay is given the same ones, so they do count."""
        issued: set[bytes] = set()
        own: set[bytes] = set()
        for exchange in (e for trace in self._outside for e in trace.of_type(Http)):
            own |= set(placeholders.ANY.findall(request_text(exchange))) - issued
            if response := exchange.response:
                text = repr(response.headers).encode() + response.body.read()
                issued |= set(placeholders.ANY.findall(text)) - own
        return issued

    @cached_property
    def _counted(self) -> set[bytes]:
        """The secrets that count: the issued, the callers', and non-credentials that a pattern hid."""
        given = (fact.value for trace in self._outside for fact in trace.facts("given"))
        callers = (name for trace in self._outside for name in callers_secrets(trace.of_type(Http)))
        return self._issued | set(map(os.fsencode, (*given, *callers)))

    def of[E: Exchange](self, exchange: E) -> E:
        if not self._outside:
            return exchange
        request = exchange.request
        if "wire" in self.lacks and (call := decode(Exchange(request=request))):
            request = self._as_conversation(call)
        elif "headers" in self.lacks:
            request = request.model_copy(update={"headers": self._seen(request.headers)})
        return exchange.model_copy(update={"request": self._anonymous(request), "address": ""})

    def answer(self, exchange: Exchange) -> object | None:
        """What the model said, where the bytes in which it did are not known."""
        return said_in(exchange) if "wire" in self.lacks else None

    def on_the_wire(self, recorded: Exchange, request: Request) -> Exchange:
        """Rebuilds an answer in the format that `request` asks for, where the source kept none."""
        response = recorded.response
        if "wire" not in self.lacks or not response or response.status != 200:
            return recorded
        if not (call := decode(recorded)):
            return recorded
        answer_id = string(mapping(parse(response.body.read())).get("id"))
        rebuilt = rebuild.response(call, request, answer_id).model_copy(update={"at": response.at})
        return recorded.model_copy(update={"response": rebuilt})

    def _seen(self, headers: Headers) -> Headers:
        self._unseen_headers |= header_fields(headers).keys() - self._header_names
        return tuple(pair for pair in headers if pair[0].lower() in self._header_names)

    def _as_conversation(self, call: ModelCall) -> Request:
        self._has_met_attachments |= any(message.attachments for message in call.messages)
        fields: Object = {
            "model": call.model,
            "messages": conversation.turns(call.messages, keep_ids=False),
            "tools": conversation.declarations(call.tools),
        }
        given = {key: value for key, value in fields.items() if value}
        given |= conversation.parameters(call.parameters)
        # A span keeps neither the spelling of a number nor the order of keys.
        given = json.loads(json.dumps(given, sort_keys=True), parse_float=_whole_if_it_is)
        if "parameters" not in self.lacks:
            return conversation.request(given)
        self._unseen_fields |= given.keys() - self._field_names
        return conversation.request({k: v for k, v in given.items() if k in self._field_names})

    def _anonymous(self, request: Request) -> Request:
        """Gives all credentials one placeholder, since the source saw another machine's keys."""

        def stand_in(found: re.Match[bytes]) -> bytes:
            if found[0] in self._counted:
                return found[0]
            self._has_met_credentials = True
            return _ANY_CREDENTIAL

        def text(value: str) -> str:
            data = placeholders.ANY.sub(stand_in, value.encode("utf-8", "surrogateescape"))
            return data.decode("utf-8", "surrogateescape")

        def header_value(name: str, value: str) -> str:
            if name.lower() == "authorization" and value.lower().startswith("basic "):
                self._has_met_credentials = True
                return f"Basic {_ANY_CREDENTIAL.decode()}"
            return text(value)

        data = request.body.read()
        return Request(
            method=request.method,
            url=text(request.url),
            headers=tuple((name, header_value(name, value)) for name, value in request.headers),
            body=Body(placeholders.ANY.sub(stand_in, data)) if b"REPLAY_" in data else request.body,
        )

    @cached_property
    def _urls(self) -> set[str]:
        return {exchange.request.url for each in self._exchanges("hooks") for exchange in each}

    def is_unseen_hook(self, request: Request) -> bool:
        """Whether the source missed this hook. Hooks did nothing there, so the function ran, and may again.

        An approval is not among them: with no recorded decision, nobody can give one.
        """
        kind = request.url.removeprefix(hooks.PREFIX)
        if "hooks" not in self.lacks or kind not in ("tool", "result", *hooks.NOTES):
            return False
        if is_unseen := request.url not in self._urls:
            self._unseen_hooks.add(kind)
        return is_unseen

    def is_tool_span(self, exchange: Exchange) -> bool:
        return "wire" in self.lacks and hooks.hook_of(exchange) is not None

    def blind_spots(self) -> Iterator[str]:
        """Yields what could not be compared. Ask once every exchange has been through `of`."""
        if not self._outside:
            return
        source = " and ".join(sorted({trace.run.source for trace in self._outside}))
        named_below = {"parameters", "hooks"} | (set() if "wire" in self.lacks else {"headers"})
        lacks = dict.fromkeys(name for trace in self._outside for name in trace.run.lacks)
        unseen = [LACKS.get(name, name) for name in lacks if name not in named_below]
        yield f"what the source ({source}) did not see: {'; '.join(unseen)}"
        if self._unseen_headers:
            yield f"request headers that the source does not hold: {_listed(self._unseen_headers)}"
        if self._unseen_fields:
            yield f"parts of model calls that the source does not hold: {_listed(self._unseen_fields)}"
        if kinds := self._unseen_hooks - {"result", "metadata"}:
            yield f"hook events that the source does not hold: {_listed(kinds)}"
        if self._has_met_attachments:
            yield "the bytes of the images and files that were sent to a model"
        if self._has_met_credentials:
            yield "which credentials were sent; only that they were, and where"


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names))
