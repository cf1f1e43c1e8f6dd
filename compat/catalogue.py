"""The suite's agents, and what each needs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from compat import services
from tests.support import clients, providers
from tests.support.clients import Client


@dataclass(frozen=True)
class Entry:
    client: Client
    requirements: str = ""
    """A file in requirements/, without its suffix."""
    package: str = ""
    program: str = ""
    """One that must be on this machine, and that answers to --version."""
    serve: Callable = providers.serve
    variables: dict = field(default_factory=dict)
    sends: bytes = b""
    """Something that the library makes up, which a recording must hold to be worth replaying."""
    calls_from_own_tasks: bool = False
    """Its model calls must then have the agent's line that waits for them."""
    screenshots: tuple = ()
    ignores_proxies: bool = False
    """It is recorded in a network of its own, in which its hosts lead to the scripted server."""
    prompt_is_an_argument: bool = False
    """A changed word then shows in a command, before the request that it sends."""


_QUIET_CREWAI = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "ANONYMIZED_TELEMETRY": "false",
}

_ENTRIES = [
    Entry(clients.OPENAI, "sdks", "openai"),
    Entry(clients.ANTHROPIC, "sdks", "anthropic"),
    Entry(
        Client("google-genai", "on_google_genai.py", "systemInstruction.parts[0].text", "gemini"),
        "sdks",
        "google-genai",
    ),
    Entry(Client("boto3", "on_boto3.py", "system[0].text", "bedrock"), "sdks", "boto3"),
    Entry(clients.LANGGRAPH, "sdks", "langgraph"),
    Entry(
        Client("openai-agents", "on_openai_agents.py", "instructions"),
        "openai-agents",
        "openai-agents",
        sends=b'"prompt_cache_key"',
        calls_from_own_tasks=True,
    ),
    Entry(
        Client("pydantic-ai", "on_pydantic_ai.py"),
        "pydantic-ai",
        "pydantic-ai-slim",
        sends=b"pyd_ai_",
        calls_from_own_tasks=True,
    ),
    Entry(
        Client("crewai", "on_crewai.py", "instructions"),
        "crewai",
        "crewai",
        variables=_QUIET_CREWAI,
    ),
    Entry(
        Client("aiohttp", "on_aiohttp.py", output=f"The total is {services.RATINGS_TOTAL}.\n"),
        "sdks",
        "aiohttp",
        serve=services.sampling_model,
        ignores_proxies=True,
    ),
    Entry(Client("node", "on_node.mjs"), program="node", ignores_proxies=True),
    Entry(clients.CURL, program="curl", prompt_is_an_argument=True),
    Entry(clients.LLM, "sdks", "llm", prompt_is_an_argument=True),
    Entry(
        Client("browser", "on_browser.py"),
        "browser",
        "playwright",
        program="chromium",
        serve=services.site,
        screenshots=tuple(f"screenshots/{order}.png" for order in providers.ORDERS),
    ),
]
ENTRIES = {entry.client.name: entry for entry in _ENTRIES}
