"""What the user has declared to be noise: the `[match]` table of replay.toml."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, model_validator

from replay_mocks import hooks
from replay_mocks.exchange import Model
from replay_mocks.matching.fields import host_and_path

TELEMETRY = (
    ("api.smith.langchain.com", "/runs*"), ("*.api.smith.langchain.com", "/runs*"),
    ("api.smith.langchain.com", "/info"), ("*.api.smith.langchain.com", "/info"),
    ("api.openai.com", "/v1/traces/ingest"), ("telemetry.crewai.com", "*"),
    *(("*.posthog.com", path) for path in ("/batch*", "/capture*", "/e", "/e/", "/i/v*")),
    ("*.ingest*.sentry.io", "*"),
    ("*langfuse.com", "/api/public/ingestion"), ("*langfuse.com", "/api/public/otel/*"),
    ("logfire-*.pydantic.dev", "/v1/*"), ("*.gateway.scarf.sh", "*"), ("otlp.agentops.ai", "*"),
    ("api.segment.io", "/v1/batch"), ("www.google-analytics.com", "*"),
    ("http-intake.logs.datadoghq.*", "*"), ("statsig.anthropic.com", "*"),
)  # fmt: skip
_TELEMETRY_BY_URL = re.compile(
    r"https?://[^/]+:4318/v1/(traces|metrics|logs)"
    # Chromium asks who is signed in whenever it believes that it is online, and no flag stops that.
    r"|https://accounts\.google\.com/ListAccounts\?gpsia=1&source=ChromiumBrowser.*"
)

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
    path: str = ""
    json_path: str = ""
    pattern: Pattern = ""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.host or self.path or self.json_path or self.pattern):
            raise ValueError("a rule needs at least one of host, path, json_path and pattern")
        return self

    def covers_url(self, url: str) -> bool:
        if not (self.host or self.path):
            return True
        host, path = host_and_path(url)
        return bool(url) and _fits(host, path, self.host.lower() or "*", self.path or "*")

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

    def reason_to_skip(self, url: str) -> str:
        """Why exchanges with this URL are outside the verdict, or ""."""
        if url == f"{hooks.PREFIX}metadata":
            return "run metadata"
        if _is_telemetry(url):
            return "telemetry"
        for rule in self.ignore:
            if not rule.json_path and not rule.pattern and rule.covers_url(url):
                return f"ignored by the rule {rule}"
        return ""

    def reason_to_skip_host(self, host: str) -> str:
        """Returns why a connection that never got as far as a path is outside the verdict, or ""."""
        if host != "api.openai.com" and any(fnmatchcase(host, known) for known, _ in TELEMETRY):
            return "telemetry"
        return self.reason_to_skip(f"https://{host}")


def _fits(host: str, path: str, host_pattern: str, path_pattern: str) -> bool:
    return fnmatchcase(host, host_pattern) and fnmatchcase(path, path_pattern)


@lru_cache(256)
def _is_telemetry(url: str) -> bool:
    host, path = host_and_path(url)
    return bool(_TELEMETRY_BY_URL.fullmatch(url)) or any(_fits(host, path, *t) for t in TELEMETRY)


@lru_cache(256)
def download_remedy(url: str) -> str:
    """How to stop a library's first-run download from depending on a cache, or ""."""
    host, path = host_and_path(url)
    return next((remedy for *known, remedy in FIRST_RUN_DOWNLOADS if _fits(host, path, *known)), "")
