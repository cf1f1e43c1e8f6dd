"""Decides which requests of a live fork may leave, and gives them their key.

Invariants:
- Only a model call leaves, and only for a URL to which the recording sent one.
- It carries only headers that the recording sent there. A key goes only where the recording had it,
  or to a host that the user has named.
- The body is parsed and written anew, so the provider reads what was checked. It never gets a key.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from replay_mocks.exchange import Body, Exchange, Request, Response, header
from replay_runner.compare import conversation
from replay_runner.errors import InputError
from replay_runner.fork.hosted import hosted_tools
from replay_runner.fork.rewriting import MODEL_IN_PATH
from replay_runner.modelcalls.decode import decode, is_model_call, model_named
from replay_runner.modelcalls.loose import mapping, parse
from replay_runner.redaction.vault import PREFIX, Vault
from replay_runner.views.writes import is_key_name

_PLACEHOLDER = re.compile(PREFIX.decode() + r"\w+", re.ASCII)
_NOT_SENT = (
    "host", "connection", "content-length", "transfer-encoding", "content-encoding", "upgrade",
    "accept-encoding", "cookie", "te", "expect",
)  # fmt: skip
# Recorders leave these out, and no provider answers without them.
_OFTEN_FILTERED = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "anthropic-version")
_BYTES_A_TOKEN = 4


class Refused(Exception):
    pass


def _endpoint(url: str) -> str:
    def blanked(found: re.Match[str]) -> str:
        return "*" if re.fullmatch(r"[\w.%:@-]+", found[0]) and ".." not in found[0] else found[0]

    return MODEL_IN_PATH.sub(blanked, url, count=1)


@dataclass
class Budget:
    most_calls: int
    most_tokens: int
    calls: int = 0
    tokens: int = 0

    def reserve(self, request: Request) -> int:
        """The request's own tokens are guessed, so that calls in flight count too."""
        guess = request.body.size // _BYTES_A_TOKEN
        if self.calls >= self.most_calls:
            raise Refused(f"the cap of {self.most_calls} live calls is reached. Raise --max-calls")
        if self.tokens + guess > self.most_tokens:
            raise Refused(f"it would pass the cap of {self.most_tokens} tokens. Raise --max-tokens")
        self.calls, self.tokens = self.calls + 1, self.tokens + guess
        return guess

    def settle(self, reserved: int, request: Request, response: Response) -> None:
        call = decode(Exchange(request=request, response=response))
        usage = call.usage if call else None
        said = (call.text, call.reasoning, repr(call.tool_calls)) if call else ()
        self.tokens += ((usage and usage.input_tokens) or reserved) - reserved
        self.tokens += (usage and usage.output_tokens) or sum(map(len, said)) // _BYTES_A_TOKEN


class Gate:
    def __init__(
        self, recorded: Iterable[Request], vault: Vault, *, allow_hosted: bool, is_ours: bool,
        allowed_hosts: Collection[str] = (),
    ) -> None:  # fmt: skip
        """`is_ours`: the trace was recorded in this store, and not imported or captured."""
        self._vault, self._allow_hosted = vault, allow_hosted
        self._is_ours, self._allowed_hosts = is_ours, allowed_hosts
        self._sent: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        implied = "content-type", *(() if is_ours else _OFTEN_FILTERED)
        for request in recorded:
            for name, value in (*((name, "") for name in implied), *request.headers):
                self._sent[_endpoint(request.url)][name.lower()] |= {*_PLACEHOLDER.findall(value)}
        self._sent.pop(conversation.URL, None)
        if not self._sent:
            raise InputError("the trace holds no address of a model, so none can be called live.")
        self.used: dict[bytes, bytes] = {}
        """Each key that has been sent, with its placeholder."""

    def check(self, request: Request) -> Request:
        """What may be sent for it, still with placeholders."""
        known = self._sent.get(_endpoint(request.url))
        if known is None or not is_model_call(request):
            raise Refused(f"the recording sent no model call to {request.url}")
        host = urlsplit(request.url).hostname or ""
        if not (self._is_ours or host in self._allowed_hosts):
            raise Refused(
                f"the trace came from elsewhere, and names {host} as its model. "
                f"To send your key there, add --allow-host {host}"
            )
        if header(request.headers, "authorization").startswith("AWS4-"):
            raise Refused(
                "a SigV4 signature cannot be made outside the agent. Use a Bedrock API key"
            )
        body = mapping(parse(request.body.read()))
        if not self._allow_hosted and (hosted := hosted_tools(body, model_named(request))):
            raise Refused(
                f"{hosted[0]} would let the provider run tools itself. "
                "To allow that, add --allow-hosted-tools"
            )
        headers = tuple(
            (name, value)
            for name, value in request.headers
            if name.lower() in known and name.lower() not in _NOT_SENT and not is_key_name(name)
        )
        for name, value in headers if self._is_ours else ():
            if strangers := {*_PLACEHOLDER.findall(value)} - known[name.lower()]:
                raise Refused(f"the recording never sent {min(strangers)} there in {name}")
        return request.model_copy(
            update={"headers": headers, "body": Body(json.dumps(body).encode())}
        )

    def with_keys(self, request: Request) -> Request:
        def key(found: re.Match[str]) -> str:
            return self._secret(found[0].encode()).decode("latin-1")

        path, mark, query = request.url.partition("?")
        url = path + mark + _PLACEHOLDER.sub(lambda found: quote(key(found), safe=""), query)
        headers = tuple((name, _PLACEHOLDER.sub(key, value)) for name, value in request.headers)
        return request.model_copy(update={"url": url, "headers": headers})

    def _secret(self, placeholder: bytes) -> bytes:
        vault = self._vault
        candidates = (*vault.secrets.values(), *os.environb.values())
        secret = vault.secrets.get(placeholder) or next(
            (value for value in candidates if vault.unnamed_placeholder(value) == placeholder), None
        )
        if secret is None:
            name = placeholder.removeprefix(PREFIX).decode()
            what = "the key that was recorded" if re.fullmatch("[0-9a-f]{12}", name) else name
            raise Refused(f"the call needs {what}. Set it in the environment or in .env")
        self.used[secret] = placeholder
        return secret
