"""What `replay gateway` was told to do, checked."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from replay_runner.base.errors import InputError

TOKEN_VARIABLE = "REPLAY_GATEWAY_TOKEN"
_PORTS = {"http": 80, "https": 443}
OWN_NAMES = ("healthz", "ca.pem", "metrics", "hooks")


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


@dataclass(frozen=True)
class Upstream:
    """A server, and the path on it beneath which requests may go."""

    scheme: str
    host: str
    port: int
    path: str = ""

    @classmethod
    def parse(cls, url: str) -> "Upstream | None":
        try:
            parts = urlsplit(url)
            port = parts.port or _PORTS.get(parts.scheme)
        except ValueError:
            return None
        is_plain = re.fullmatch(r"[!-~]+", url) and not re.search("[@?#]", url)
        if not (is_plain and parts.scheme in _PORTS and parts.hostname and port):
            return None
        return cls(parts.scheme, parts.hostname, port, parts.path.rstrip("/"))

    @property
    def authority(self) -> str:
        return bracketed(self.host) + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"

    @property
    def dialled_host(self) -> str:
        return "127.0.0.1" if self.host == "localhost" else self.host

    @property
    def address(self) -> str:
        """The host and port, as a sandbox reports them."""
        return f"{bracketed(self.dialled_host)}:{self.port}"

    def covers(self, target: str) -> bool:
        path = target.partition("?")[0]
        climbs = ".." in re.split(r"[/\\;]", unquote(path))
        return not self.path or (f"{path}/".startswith(f"{self.path}/") and not climbs)


@dataclass(frozen=True)
class Keep:
    share: float = 1
    failures: bool = False

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Keep":
        share = 0.0 if words else 1.0
        for word in words:
            percent = re.fullmatch(r"(\d+(?:\.\d+)?)%", "100%" if word == "all" else word)
            if percent and float(percent[1]) <= 100:
                share = max(share, float(percent[1]) / 100)
            elif word != "failures":
                raise InputError(
                    f"--keep takes all, failures, or a share such as 5%; not {word!r}."
                )
        return cls(share, "failures" in words)

    def samples(self, run_id: str) -> bool:
        """Whether an episode is sampled. Only the id counts, so that several gateways agree."""
        digest = hashlib.sha256(run_id.encode()).digest()
        return int.from_bytes(digest[:6]) < self.share * (1 << 48)


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    upstreams: Mapping[str, Upstream]
    agent: Upstream | None
    agent_port: int
    keep: Keep
    idle: float
    run_header: str
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        make_one = f"export {TOKEN_VARIABLE}=$(openssl rand -hex 16)"
        if self.token and not re.fullmatch(r"[\w.~-]{16,}", self.token, re.ASCII):
            raise InputError(
                f"{TOKEN_VARIABLE} goes into URLs, so it needs 16 or more letters, digits, dots, "
                f"dashes or underscores. Make one with: {make_one}"
            )
        if not (self.token or is_local(self.host)):
            raise InputError(
                f"other machines can reach {self.host or 'every address'}, so the gateway needs "
                f"a token. Leave out --host, or: {make_one}"
            )
        if not (self.upstreams or self.agent):
            raise InputError(
                "the gateway forwards only to the servers that you name. "
                "Add one, as in --upstream openai=https://api.openai.com."
            )
        if not re.fullmatch(r"[a-z0-9_-]+", self.run_header):
            raise InputError("--run-header takes a header's name, such as X-Request-Id.")


def parse_url(url: str, flag: str) -> Upstream:
    if upstream := Upstream.parse(url):
        return upstream
    raise InputError(  # without the URL, which may hold a password
        f"{flag} needs a URL that begins with http:// or https://, and has no user, password or "
        "query. The agent sends its own credentials."
    )


def parse_agent(url: str) -> Upstream:
    agent = parse_url(url, "--agent")
    if agent.scheme != "http" or agent.path:
        raise InputError(
            "--agent takes the agent's own address in plain HTTP and with no path, "
            "as in --agent http://127.0.0.1:8000."
        )
    return agent


def parse_upstreams(entries: Sequence[str]) -> dict[str, Upstream]:
    upstreams: dict[str, Upstream] = {}
    for entry in entries:
        name, equals, url = entry.partition("=")
        if not (equals and re.fullmatch(r"[A-Za-z0-9_-]+", name)):
            raise InputError(
                "--upstream takes NAME=URL, as in --upstream openai=https://api.openai.com. "
                "A name has letters, digits, dashes and underscores."
            )
        if name in upstreams or name in OWN_NAMES:
            raise InputError(f"the upstream name {name} is taken. Choose another.")
        upstreams[name] = parse_url(url, f"--upstream {name}")
    return upstreams
