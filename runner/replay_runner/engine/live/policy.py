"""Decides which requests of a live fork or sweep may leave, and gives them their key.

Invariants:
- A model call leaves only for a URL to which the recording sent one, or for a host that the user named.
- A read leaves only for a scheme, host and port that the recording used.
- Either carries only headers that the recording sent there. A key goes only where the recording had it.
  A trace from elsewhere proves nothing, so there it goes only to the host whose key it is.
- A model call's body is parsed and written anew, so the provider reads what was checked. No body gets a key.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from urllib.parse import unquote, urlsplit

from replay_mocks.exchange import Body, Exchange, Headers, Request, header
from replay_mocks.matching.fields import header_fields, split_url
from replay_runner.base.errors import InputError
from replay_runner.base.loose_json import mapping, parse
from replay_runner.calls import effects
from replay_runner.calls.identity import is_key_name
from replay_runner.calls.providers.decode import MODEL_IN_PATH, is_model_call, model_named
from replay_runner.engine.live.hosted import hosted_tools
from replay_runner.engine.live.keys import PLACEHOLDER, Hosts, Keys, Refused
from replay_runner.verdict import conversation

_NOT_SENT = (
    "host", "connection", "content-length", "transfer-encoding", "content-encoding", "upgrade",
    "accept-encoding", "cookie", "te", "expect",
)  # fmt: skip
# Recorders leave these out, and no provider answers without them.
_OFTEN_FILTERED = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "anthropic-version")
# With these, many frameworks take a GET or a POST for another method.
_OTHER_METHOD = re.compile(r"(?i)method-override|x-http-method|[?&]_{1,2}method_{0,2}=")
# Some services act on a GET, and its address usually says so.
_ACTION = re.compile(
    r"(?i:[?&](?:action|op|operation|cmd|command|method|do)=)|[/_.?&=:-](?i:add|approve|book|buy|cancel|charge"
    r"|close|confirm|create|delete|destroy|disable|enable|exec|execute|logout|pay|publish|purge|refund|reject"
    r"|remove|reset|restart|revoke|run|send|set|start|stop|submit|transfer|trigger|(?:un)?subscribe|update"
    r"|write)(?![a-z])"
)

type _Sent = dict[str, set[str]]
"""The names of the headers that were sent somewhere, each with the placeholders in it."""


def _endpoint(url: str) -> str:
    def blanked(found: re.Match[str]) -> str:
        return "*" if re.fullmatch(r"[\w.%:@-]+", found[0]) and ".." not in found[0] else found[0]

    return MODEL_IN_PATH.sub(blanked, url, count=1)


def _origin(url: str) -> str:
    return split_url(url)[0]


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


def _sent_to(
    place_of: Callable[[str], str], recorded: Iterable[Request], implied: Iterable[str]
) -> dict[str, _Sent]:
    sent: dict[str, _Sent] = defaultdict(lambda: defaultdict(set))
    for request in recorded:
        query = "?", request.url.partition("?")[2]
        for name, value in (*((name, "") for name in implied), *request.headers, query):
            sent[place_of(request.url)][name.lower()] |= {*PLACEHOLDER.findall(value)}
    return dict(sent)


def _check_host(url: str, allowed: Hosts | None, role: str) -> None:
    if allowed is not None and (host := _host(url)) not in allowed:
        raise Refused(
            f"the trace came from elsewhere, and names {host} as {role}. "
            f"To call it, add --allow-host {host}"
        )


def _check_secrets(headers: Headers, known: _Sent) -> None:
    for name, value in headers:
        if strangers := {*PLACEHOLDER.findall(value)} - known[name.lower()]:
            raise Refused(f"the recording never sent {min(strangers)} there in {name}")


def _check_unsigned(request: Request, remedy: str) -> None:
    if header(request.headers, "authorization").startswith("AWS4-"):
        raise Refused(f"a SigV4 signature cannot be made outside the agent. {remedy}")


class LiveCallPolicy:
    """The rules for model calls."""

    def __init__(
        self,
        recorded: Iterable[Request],
        keys: Keys,
        *,
        allow_hosted: bool,
        allowed: Hosts | None,
        new_hosts: Hosts | None = None,
        hosted_by_name: Collection[str] = (),
    ) -> None:
        """`allowed` is None for a trace recorded in this store. It need not have called `new_hosts`."""
        self.keys, self._allow_hosted, self._allowed = keys, allow_hosted, allowed
        self._new_hosts = new_hosts or {}
        self._hosted_by_name = hosted_by_name
        implied = "content-type", *(() if allowed is None else _OFTEN_FILTERED)
        self._sent = _sent_to(_endpoint, recorded, implied)
        self._sent.pop(conversation.URL, None)
        if not (self._sent or self._new_hosts):
            raise InputError("the trace holds no address of a model, so none can be called live.")

    def check(self, request: Request) -> Request:
        """Returns what may be sent for a request, still with placeholders."""
        known = self._sent.get(_endpoint(request.url))
        if (known is None and _host(request.url) not in self._new_hosts) or not is_model_call(
            request
        ):
            raise Refused(f"the recording sent no model call to {request.url}")
        _check_host(request.url, self._hosts_for(request), "its model")
        _check_unsigned(request, "Use a Bedrock API key")
        body = mapping(parse(request.body.read()))
        hosted = hosted_tools(body, model_named(request), self._hosted_by_name)
        if hosted and not self._allow_hosted:
            raise Refused(
                f"{hosted[0]} would let the provider run tools itself. "
                f"To allow that one, set allow_hosted = [{json.dumps(hosted[0].name)}] under [live] "
                "in replay.toml. To allow all, add --allow-hosted-tools"
            )
        headers = tuple(
            (name, value)
            for name, value in request.headers
            if (known is None or name.lower() in known)
            and not (name.lower() in _NOT_SENT or is_key_name(name))
        )
        if known and self._allowed is None:
            _check_secrets(headers, known)
        return request.model_copy(
            update={"headers": headers, "body": Body(json.dumps(body).encode())}
        )

    def _hosts_for(self, request: Request) -> Hosts | None:
        return self._allowed if _endpoint(request.url) in self._sent else self._new_hosts

    def with_keys(self, request: Request) -> Request:
        return self.keys.put_into(request, self._hosts_for(request))


class LiveReadPolicy:
    """The rules for reads over HTTP. A read leaves whole or not at all, or its answer would be wrong."""

    def __init__(self, recorded: Iterable[Request], keys: Keys, allowed: Hosts | None) -> None:
        self.keys, self._allowed = keys, allowed
        self._sent = _sent_to(_origin, recorded, ("accept", "content-type"))

    def check(self, request: Request) -> Request:
        url, (path, _, query) = request.url, request.url.partition("?")
        if (known := self._sent.get(_origin(url))) is None:
            raise Refused(f"the recording did not use {_origin(url)}")
        texts = unquote(url), *(name for name, _ in request.headers)
        is_read = not effects.of_exchange(Exchange(request=request)).may_write
        if is_model_call(request) or not is_read or any(map(_OTHER_METHOD.search, texts)):
            raise Refused("it is not surely a read")
        if action := _ACTION.search(unquote(split_url(url)[1])):
            raise Refused(f"its address has `{action[0][1:]}`, so it is not surely a read")
        _check_host(url, self._allowed, "a server that it reads")
        _check_unsigned(request, "Record the changed agent")
        if new := header_fields(request.headers).keys() - known.keys():
            raise Refused(f"the recording never sent the header {min(new)} there")
        hidden = path, header(request.headers, "cookie"), request.body.read().decode("latin-1")
        if any(map(PLACEHOLDER.search, hidden)):
            raise Refused("it has a secret in its path, its cookies or its body")
        headers = tuple(
            (name, value)
            for name, value in request.headers
            if name.lower() in known and (name.lower() not in _NOT_SENT or name.lower() == "cookie")
        )
        if self._allowed is None:
            _check_secrets((*headers, ("?", query)), known)
        return request.model_copy(update={"headers": headers})

    def with_keys(self, request: Request) -> Request:
        return self.keys.put_into(request, self._allowed)
