"""Lets a handshake client and a stateless one use a recording made with either."""

from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.mcp.protocol import HANDSHAKE, RESERVED, STATELESS, stated_version
from replay_mocks.server.data import MockData

HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

_SERVER_INFO = RESERVED + "serverInfo"
_PER_CALL_META = ("progressToken", "traceparent", "tracestate", "baggage")
_CACHE_FIELDS = {"ttlMs": 0, "cacheScope": "private"}
_CACHEABLE = ("server/discover", "resources/read")


def wants_logs(params: dict[str, Any]) -> bool:
    return stated_version(params) is None or RESERVED + "logLevel" in jsonrpc.meta(params)


def question(method: str, params: dict[str, Any]) -> dict[str, Any]:
    """The parameters, without those that only describe the client or the connection."""
    if method == "initialize":
        return {}
    meta = {
        key: value
        for key, value in jsonrpc.meta(params).items()
        if key not in _PER_CALL_META and not key.startswith(RESERVED)
    }
    return {
        key: value
        for key, value in (params | {"_meta": meta}).items()
        if value or (key, value) == ("cursor", "") or key not in ("_meta", "arguments", "cursor")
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
        self._info = jsonrpc.meta(self._discovered).get(
            _SERVER_INFO, {"name": data.server, "version": "0"}
        )

    def initialize(self, asked: Any) -> dict[str, Any]:
        result = self._initialized or {**self._shared, "serverInfo": self._info}
        newest = str(result.get("protocolVersion", HANDSHAKE[-1]))
        return result | {"protocolVersion": min(asked, newest) if asked in HANDSHAKE else newest}

    def discover(self) -> dict[str, Any]:
        return self._discovered or {"supportedVersions": [STATELESS], **self._shared}
