"""This machine's keys, and the hosts to which they belong."""

import os
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from replay_mocks.placeholders import PREFIX
from replay_runner.base.errors import InputError
from replay_runner.trace.redaction.vault import Vault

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


def is_private_way(url: str) -> bool:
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
