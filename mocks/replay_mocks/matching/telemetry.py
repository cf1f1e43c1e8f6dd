"""Recognises telemetry: by a vendor's host, or on any host by its path together with its protocol.

Invariant: a path alone is never enough, since a shop may well have `POST /v1/logs`.
"""

from fnmatch import fnmatchcase
from functools import lru_cache

from replay_mocks.codecs import lazy
from replay_mocks.exchange import Body, Request, Response, header
from replay_mocks.matching.fields import host_and_path

_VENDORS = (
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
_BY_URL = lazy.compile(
    r"https?://[^/]+:4318/v1/(traces|metrics|logs)"
    # Chromium asks who is signed in whenever it believes that it is online, and no flag stops that.
    r"|https://accounts\.google\.com/ListAccounts\?gpsia=1&source=ChromiumBrowser.*"
)
_GRPC_EXPORT = lazy.compile(
    r"/opentelemetry\.proto\.collector\.(?:trace\.v1\.Trace|metrics\.v1\.Metrics|logs\.v1\.Logs)"
    r"Service/Export"
)
_PATH = lazy.compile(
    r"(?P<otlp>/v1/(?:traces|metrics|logs))\Z|(?P<langfuse>/api/public/ingestion)\Z"
    r"|(?P<sentry>/api/\d+/(?:envelope|store)/)\Z|(?P<langsmith>/runs/(?:multipart|batch))\Z"
)
_OTLP_JSON = lazy.compile(rb'\s*\{\s*"resource_?(?:[Ss]pans|[Mm]etrics|[Ll]ogs)"\s*:')
_OTLP_RESOURCE = lazy.compile(rb"\n\x0cservice\.name\x12|\n\x12telemetry\.sdk\.name\x12")
_LANGFUSE_BATCH = lazy.compile(rb'\s*\{\s*"batch"\s*:')
_LANGFUSE_EVENT = lazy.compile(
    rb'"type"\s*:\s*"(?:trace|span|generation|event|score)-(?:cre|upd)ate"'
)
_METRIC = rb"[^\s:|]++:[^|\n]++\|(?:c|g|ms|h|s|d)(?:\|[^\n]*+)?"
_DATAGRAM = lazy.compile(
    rb"%s(?:\n%s)*+\n?\Z" % (_METRIC, _METRIC)  # StatsD
    + rb'|\{"format": ?"json", ?"version": ?1\}\n'  # the X-Ray daemon
    + rb"|(?s:.{3,12})emitBatch"  # Jaeger's agent
)

GRPC_ANSWER = Response(
    status=200, headers=(("content-type", "application/grpc"),), body=Body(bytes(5))
)
"""One empty message, which says that all was accepted."""


def is_grpc_export(path: str) -> bool:
    return bool(_GRPC_EXPORT.fullmatch(path))


def is_exported_by_grpc(request: Request) -> bool:
    return is_grpc_export(host_and_path(request.url)[1])


def trailers_for(request: Request) -> tuple[tuple[str, str], ...]:
    """Returns the trailers that end a successful answer. A trace holds none."""
    return (("grpc-status", "0"),) if is_exported_by_grpc(request) else ()


def is_datagram(data: bytes) -> bool:
    """Whether a UDP datagram holds only metrics or spans."""
    return bool(_DATAGRAM.match(data))


def is_statsd_port(port: int) -> bool:
    return port == 8125


def is_vendor(host: str) -> bool:
    """Whether a connection to this host that never got as far as a path was for telemetry."""
    return host != "api.openai.com" and any(fnmatchcase(host, known) for known, _ in _VENDORS)


@lru_cache(256)
def _protocol_at(url: str) -> str:
    """Returns the protocol that a URL suggests, `certain` where the URL is proof, or ""."""
    host, path = host_and_path(url)
    is_known = any(fnmatchcase(host, h) and fnmatchcase(path, p) for h, p in _VENDORS)
    if is_known or _BY_URL.fullmatch(url) or is_grpc_export(path):
        return "certain"
    found = _PATH.search(path)
    return (found and found.lastgroup) or ""


def is_telemetry(request: Request) -> bool:
    protocol = _protocol_at(request.url)
    if protocol in ("", "certain") or request.method != "POST":
        return protocol == "certain"
    kind, client = (header(request.headers, n).lower() for n in ("content-type", "user-agent"))
    if protocol == "sentry":
        has_key = header(request.headers, "x-sentry-auth") or "sentry_key=" in request.url
        return bool(has_key) or kind == "application/x-sentry-envelope"
    if protocol == "langsmith":
        return client.startswith("langsmith-")
    body = request.body.read()
    if protocol == "langfuse":
        has_events = _LANGFUSE_BATCH.match(body) and _LANGFUSE_EVENT.search(body)
        return bool(has_events or header(request.headers, "x-langfuse-sdk-name"))
    is_packed = kind == "application/x-protobuf" and _OTLP_RESOURCE.search(body)
    return bool(is_packed or _OTLP_JSON.match(body)) or "otel-otlp-exporter" in client
