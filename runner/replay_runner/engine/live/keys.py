"""Finds the real keys for a live call, and decides to which host each may go."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import quote, urlsplit

from replay_mocks.exchange import Request
from replay_mocks.placeholders import PREFIX
from replay_runner.base.errors import InputError
from replay_runner.trace.redaction.vault import Vault

type Hosts = Mapping[str, Collection[str]]
"""For each host, the variables whose keys it may get."""

PLACEHOLDER = re.compile(PREFIX.decode() + r"\w+", re.ASCII)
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
        if host.count(":") == 1:
            raise InputError(
                f"--allow-host takes a host's name with no port: {host.partition(':')[0]}."
            )
        usual = (names for known, names in _USUAL_VARIABLES.items() if re.fullmatch(known, host))
        allowed.setdefault(host, set()).update([found[2]] if found[2] else next(usual, ()))
    return allowed


def usual_hosts(hosts: Iterable[str]) -> dict[str, set[str]]:
    """Returns those of these hosts that are a provider's own, each with its usual variables."""
    usual = (h for h in hosts if any(re.fullmatch(known, h) for known in _USUAL_VARIABLES))
    return allowed_hosts(usual)


def _is_private_way(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or parts.hostname in _LOOPBACK


class Keys:
    """Those of the environment, and of the `.env` files that the vault has read."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self.used: dict[bytes, bytes] = {}
        """Each key that has been sent, with its placeholder."""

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

    def put_into(self, request: Request, allowed: Hosts | None) -> Request:
        """Returns the request with its keys. `allowed` is None where a recording proves their host."""

        def key(found: re.Match[str]) -> str:
            return self._key_for(request.url, found[0].encode(), allowed).decode("latin-1")

        path, mark, query = request.url.partition("?")
        url = path + mark + PLACEHOLDER.sub(lambda found: quote(key(found), safe=""), query)
        headers = tuple((name, PLACEHOLDER.sub(key, value)) for name, value in request.headers)
        return request.model_copy(update={"url": url, "headers": headers})

    def _key_for(self, url: str, placeholder: bytes, allowed: Hosts | None) -> bytes:
        key, host = self.behind(placeholder), urlsplit(url).hostname or ""
        if allowed is not None:
            if not self.is_in(key, allowed[host]):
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
