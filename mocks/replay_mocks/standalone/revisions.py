"""Lets a handshake client and a stateless one use a recording made with either."""

from typing import Any

from replay_mocks.standalone.data import MockData

HANDSHAKE = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS = "2026-07-28"
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

_RESERVED = "io.modelcontextprotocol/"
_SERVER_INFO = _RESERVED + "serverInfo"
_PER_CALL_META = ("progressToken", "traceparent", "tracestate", "baggage")
_CACHE_FIELDS = {"ttlMs": 0, "cacheScope": "private"}
_CACHEABLE = ("server/discover", "resources/read")


def _meta(params: dict[str, Any]) -> dict[str, Any]:
    found = params.get("_meta")
    return found if isinstance(found, dict) else {}


def stated_version(params: dict[str, Any]) -> Any:
    """Only a stateless request states one."""
    return _meta(params).get(_RESERVED + "protocolVersion")


def wants_logs(params: dict[str, Any]) -> bool:
    return stated_version(params) is None or _RESERVED + "logLevel" in _meta(params)


def question(method: str, params: dict[str, Any]) -> dict[str, Any]:
    """The parameters, without those that only describe the client or the connection."""
    if method == "initialize":
        return {}
    meta = {
        key: value
        for key, value in _meta(params).items()
        if key not in _PER_CALL_META and not key.startswith(_RESERVED)
    }
    return {
        key: value
        for key, value in (params | {"_meta": meta}).items()
        if value or key not in ("_meta", "arguments", "cursor")
    }


def fitted(method: str, result: dict[str, Any], *, stateless: bool) -> dict[str, Any]:
    if not stateless:
        return {k: v for k, v in result.items() if k != "resultType" and k not in _CACHE_FIELDS}
    is_final = result.get("resultType", "complete") == "complete"
    is_cacheable = is_final and (method in _CACHEABLE or method.endswith("/list"))
    return {"resultType": "complete", **(_CACHE_FIELDS if is_cacheable else {}), **result}


class Greetings:
    def __init__(self, data: MockData) -> None:
        def first(method: str) -> dict[str, Any]:
            return next((c.result for c in data.mcp if c.method == method and c.result), {})

        self._initialized, self._discovered = first("initialize"), first("server/discover")
        self.is_stateless = any(call.stateless and call.result for call in data.mcp)
        families = {call.method.partition("/")[0] for call in data.mcp}
        known = self._initialized or self._discovered
        self._shared: dict[str, Any] = {
            "capabilities": {
                name: {} for name in ("tools", "resources", "prompts") if name in families
            },
            **{key: known[key] for key in ("capabilities", "instructions") if key in known},
        }
        self._info = _meta(self._discovered).get(
            _SERVER_INFO, {"name": data.server, "version": "0"}
        )

    def initialize(self, asked: Any) -> dict[str, Any]:
        result = self._initialized or {**self._shared, "serverInfo": self._info}
        newest = str(result.get("protocolVersion", HANDSHAKE[-1]))
        return result | {"protocolVersion": min(asked, newest) if asked in HANDSHAKE else newest}

    def discover(self) -> dict[str, Any]:
        return self._discovered or {"supportedVersions": [STATELESS], **self._shared}
