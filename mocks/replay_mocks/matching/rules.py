"""What the user has declared to be noise: the `[match]` table of replay.toml."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from replay_mocks import hooks
from replay_mocks.exchange import Model, Request
from replay_mocks.matching import telemetry
from replay_mocks.matching.fields import host_and_path, split_url

_USUAL_PORTS = {"http": 80, "https": 443}
_LAST_PORT = 65535
FIRST_RUN_DOWNLOADS = (
    (
        "openaipublic.blob.core.windows.net",
        "*",
        "set TIKTOKEN_CACHE_DIR to a folder in the project",
    ),
    ("raw.githubusercontent.com", "/BerriAI/litellm/*", "set LITELLM_LOCAL_MODEL_COST_MAP=True"),
)


def _checked_pattern(pattern: str) -> str:
    """Patterns are joined into one, so flags are made local and groups cannot be referred to."""
    pattern = re.sub(r"(?s)\A\(\?([imsx]+)\)(.*)", r"(?\1:\2)", pattern)
    if re.search(r"\(\?P|(?<!\\)\\[1-9]", pattern):
        raise ValueError("named groups and back-references are not supported here")
    try:
        matches_nothing = pattern and re.compile(f"(?:{pattern})").match("")
    except re.error as error:
        raise ValueError(f"not a regular expression: {error.msg}") from None
    if matches_nothing:
        raise ValueError("the pattern matches empty text; use + in place of *")
    return pattern


type Pattern = Annotated[str, AfterValidator(_checked_pattern)]


@lru_cache(256)
def _field_pattern(json_path: str) -> re.Pattern[str]:
    literal = re.escape(json_path.removeprefix("$").removeprefix("."))
    return re.compile(literal.replace(r"\*", r"[^.\[\]]*") + r"(?:[.\[].*)?", re.DOTALL)


class Rule(Model):
    """Every key that is given must fit."""

    model_config = ConfigDict(extra="forbid")

    host: str = ""
    port: Annotated[int, Field(ge=0, le=_LAST_PORT, strict=True)] = 0
    path: str = ""
    json_path: str = ""
    pattern: Pattern = ""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.host or self.port or self.path or self.json_path or self.pattern):
            raise ValueError("a rule needs at least one of host, port, path, json_path and pattern")
        return self

    @property
    def is_for_whole_exchanges(self) -> bool:
        return not (self.json_path or self.pattern)

    def _covers_place(self, host: str, port: int, path: str) -> bool:
        patterns = self.host.lower() or "*", self.path or "*"
        return self.port in (0, port) and _fits(host, path, *patterns)

    def covers_url(self, url: str) -> bool:
        if not (self.host or self.port or self.path):
            return True
        host, path = host_and_path(url)
        return bool(url) and self._covers_place(host, self.port and port_of(url), path)

    def covers_address(self, address: str) -> bool:
        host, port, path = parts_of_address(address)
        # A rule for the paths of URLs must not come to cover a socket's path.
        return self._covers_place(host, port, path if self.host == "unix" else "")

    def covers(self, url: str, field: str) -> bool:
        return self.covers_url(url) and (
            not self.json_path or bool(_field_pattern(self.json_path).fullmatch(field))
        )

    def __str__(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in self if value)


class Rules(Model):
    model_config = ConfigDict(extra="forbid")

    ignore: tuple[Rule, ...] = ()
    bind: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _bindings_have_patterns(self) -> Self:
        if not all(rule.pattern for rule in self.bind):
            raise ValueError("each [[match.bind]] rule needs a pattern")
        return self

    def reason_to_skip(self, request: Request) -> str:
        """Why this request is outside the verdict, or ""."""
        if request.url == f"{hooks.PREFIX}metadata":
            return "run metadata"
        if telemetry.is_telemetry(request):
            return "telemetry"
        for rule in self.ignore:
            if rule.is_for_whole_exchanges and rule.covers_url(request.url):
                return f"ignored by the rule {rule}"
        return ""

    def reason_to_skip_connection(self, address: str) -> str:
        """Returns why a connection that never got as far as a path is outside the verdict, or ""."""
        if telemetry.is_vendor(parts_of_address(address)[0]):
            return "telemetry"
        for rule in self.ignore:
            if rule.is_for_whole_exchanges and rule.covers_address(address):
                return f"ignored by the rule {rule}"
        return ""


def _fits(host: str, path: str, host_pattern: str, path_pattern: str) -> bool:
    return fnmatchcase(host, host_pattern) and fnmatchcase(path, path_pattern)


def port_of(url: str) -> int:
    """Returns a URL's port, given or usual, or else 0."""
    scheme, _, authority = split_url(url)[0].partition("://")
    return parts_of_address(authority)[1] or _USUAL_PORTS.get(scheme, 0)


def parts_of_address(address: str) -> tuple[str, int, str]:
    """Returns a connection's host, port and path. Only a Unix socket has a path, and no port."""
    if address.startswith("unix:"):
        return "unix", 0, address.removeprefix("unix:")
    host, _, port = address.rpartition(":")
    if not (host and re.fullmatch(r"[0-9]{1,5}", port)) or int(port) > _LAST_PORT:
        return address.strip("[]"), 0, ""
    return host.strip("[]"), int(port), ""


@lru_cache(256)
def download_remedy(url: str) -> str:
    """How to stop a library's first-run download from depending on a cache, or ""."""
    host, path = host_and_path(url)
    return next((remedy for *known, remedy in FIRST_RUN_DOWNLOADS if _fits(host, path, *known)), "")
