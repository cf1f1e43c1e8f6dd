"""Decides which requests of a live fork may leave, and gives them their key.

Invariants:
- Only a model call leaves, and only for a URL to which the recording sent one.
- It carries only headers that the recording sent there. A key goes only where the recording had it.
  A trace from elsewhere proves nothing, so there it goes only to the host whose key it is.
- The body is parsed and written anew, so the provider reads what was checked. It never gets a key.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from replay_mocks.exchange import Body, Exchange, Request, Response, header
from replay_mocks.placeholders import PREFIX
from replay_runner.base.errors import InputError
from replay_runner.base.loose_json import mapping, parse
from replay_runner.calls.identity import is_key_name
from replay_runner.calls.providers.decode import MODEL_IN_PATH, decode, is_model_call, model_named
from replay_runner.engine.live.hosted import hosted_tools
from replay_runner.trace.redaction.vault import Vault
from replay_runner.verdict import conversation

_PLACEHOLDER = re.compile(PREFIX.decode() + r"\w+", re.ASCII)
_NOT_SENT = (
    "host", "connection", "content-length", "transfer-encoding", "content-encoding", "upgrade",
    "accept-encoding", "cookie", "te", "expect",
)  # fmt: skip
# Recorders leave these out, and no provider answers without them.
_OFTEN_FILTERED = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "anthropic-version")
_BYTES_A_TOKEN = 4
# Only hosts that no customer of the provider can control.
_USUAL_VARIABLES = {
    r"api\.openai\.com": ("OPENAI_API_KEY",),
    r"api\.anthropic\.com": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    r"generativelanguage\.googleapis\.com": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    r"bedrock-runtime\.[a-z]+(-[a-z]+)+-\d\.amazonaws\.com": ("AWS_BEARER_TOKEN_BEDROCK",),
}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Refused(Exception):
    """A live call that is not made."""


def allowed_hosts(entries: Iterable[str]) -> dict[str, set[str]]:
    """From each HOST or HOST=VARIABLE: the variables whose keys a host may get."""
    allowed: dict[str, set[str]] = {}
    for entry in entries:
        if not (found := re.fullmatch(r"([\w.:-]+)(?:=([A-Za-z_]\w*))?", entry, re.ASCII)):
            raise InputError(
                "--allow-host takes a host's name, and perhaps the name of its key's variable, "
                "as in --allow-host api.mistral.ai=MISTRAL_API_KEY."
            )
        host = found[1].lower()
        usual = (names for known, names in _USUAL_VARIABLES.items() if re.fullmatch(known, host))
        allowed.setdefault(host, set()).update([found[2]] if found[2] else next(usual, ()))
    return allowed


def _is_private_way(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or parts.hostname in _LOOPBACK


class Keys:
    """Those of the environment, and of the `.env` files that the vault has read."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def behind(self, placeholder: bytes) -> bytes:
        vault = self._vault
        candidates = (*vault.secrets.values(), *os.environb.values())
        key = vault.secrets.get(placeholder) or next(
            (value for value in candidates if vault.unnamed_placeholder(value) == placeholder), None
        )
        if key is None:
            name = placeholder.removeprefix(PREFIX).decode()
            what = "the key that was recorded" if re.fullmatch("[0-9a-f]{12}", name) else name
            raise Refused(f"the call needs {what}. Set it in the environment or in .env")
        return key

    def is_in(self, key: bytes, variables: Iterable[str]) -> bool:
        """By value, since a key that two variables hold has the placeholder of only one."""
        return any(
            key in (os.environb.get(name), self._vault.secrets.get(PREFIX + name))
            for name in map(str.encode, variables)
        )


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


class LiveCallPolicy:
    def __init__(
        self,
        recorded: Iterable[Request],
        keys: Keys,
        *,
        allow_hosted: bool,
        allowed: Mapping[str, Collection[str]] | None,
        hosted_by_name: Collection[str] = (),
    ) -> None:
        """`allowed` has each host's variables. It is None for a trace recorded in this store."""
        self._keys, self._allow_hosted, self._allowed = keys, allow_hosted, allowed
        self._hosted_by_name = hosted_by_name
        self._sent: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        implied = "content-type", *(() if allowed is None else _OFTEN_FILTERED)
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
        if self._allowed is not None and host not in self._allowed:
            raise Refused(
                f"the trace came from elsewhere, and names {host} as its model. "
                f"To call it, add --allow-host {host}"
            )
        if header(request.headers, "authorization").startswith("AWS4-"):
            raise Refused(
                "a SigV4 signature cannot be made outside the agent. Use a Bedrock API key"
            )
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
            if name.lower() in known and name.lower() not in _NOT_SENT and not is_key_name(name)
        )
        for name, value in headers if self._allowed is None else ():
            if strangers := {*_PLACEHOLDER.findall(value)} - known[name.lower()]:
                raise Refused(f"the recording never sent {min(strangers)} there in {name}")
        return request.model_copy(
            update={"headers": headers, "body": Body(json.dumps(body).encode())}
        )

    def with_keys(self, request: Request) -> Request:
        def key(found: re.Match[str]) -> str:
            return self._key_for(request.url, found[0].encode()).decode("latin-1")

        path, mark, query = request.url.partition("?")
        url = path + mark + _PLACEHOLDER.sub(lambda found: quote(key(found), safe=""), query)
        headers = tuple((name, _PLACEHOLDER.sub(key, value)) for name, value in request.headers)
        return request.model_copy(update={"url": url, "headers": headers})

    def _key_for(self, url: str, placeholder: bytes) -> bytes:
        key, host = self._keys.behind(placeholder), urlsplit(url).hostname or ""
        if self._allowed is not None:
            if not self._keys.is_in(key, self._allowed[host]):
                name = placeholder.removeprefix(PREFIX).decode()
                raise Refused(
                    f"the agent would send the secret {name} to {host}. If it is that host's key, "
                    f"name its variable: --allow-host {host}=VARIABLE"
                )
            if not _is_private_way(url):
                raise Refused(
                    f"the trace came from elsewhere, and would send a key to {host} unencrypted. "
                    "Record the run here, and fork that"
                )
        self.used[key] = placeholder
        return key
