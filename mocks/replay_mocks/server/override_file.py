"""Reads an override file. A rule that could never apply is an error, since it would pass unseen."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from replay_mocks.codecs import toml
from replay_mocks.matching.fields import host_and_path
from replay_mocks.server.data import MockData, MockError
from replay_mocks.server.overrides import HttpRule, McpRule, Overrides, RpcError, Table, wraps_text

_MOST_NAMES_LISTED = 20
_ALWAYS_ANSWERED = ("initialize", "server/discover", "ping", "logging/setLevel")


def read(path: Path) -> Overrides:
    try:
        return Overrides.model_validate(toml.parse(path.read_bytes()))
    except OSError as error:
        raise MockError(f"cannot read the override file {path}: {error.strerror}.") from None
    except toml.TomlError as error:
        raise MockError(f"{path}{error}") from None
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise MockError(f"{path}: {_explained(first)}") from None


def load(path: Path | None, data: MockData) -> Overrides:
    if path is None:
        return Overrides()
    overrides = read(path)
    other = "http" if data.kind == "mcp" else "mcp"
    if getattr(overrides, other):
        raise MockError(f"{path}: {data.server} takes [[{data.kind}]] rules, not [[{other}]].")
    rules: list[McpRule | HttpRule] = [*overrides.mcp, *overrides.http]
    for number, rule in enumerate(rules, 1):
        try:
            if isinstance(rule, McpRule):
                _check_mcp(rule, data)
            else:
                _check_http(rule, data)
        except MockError as error:
            raise MockError(f"{path}: [[{data.kind}]] rule {number}: {error}") from None
    return overrides


def _explained(error: ErrorDetails) -> str:
    table, *rest = error["loc"]
    if not rest:
        if error["type"] == "extra_forbidden":
            return _unknown("table", str(table), Overrides.model_fields)
        return f"start each rule with [[{table}]], in double brackets."
    place, keys = f"[[{table}]] rule {int(rest[0]) + 1}", [str(key) for key in rest[1:]]
    if error["type"] == "extra_forbidden":
        model: type[Table] = RpcError if keys[1:] else McpRule if table == "mcp" else HttpRule
        known = [field.alias or name for name, field in model.model_fields.items()]
        return f"{place}: {_unknown('key', keys[-1], known)}"
    problem = {
        "missing": "it is missing",
        "float_type": "it must be a number, without quotes",
        "model_type": 'it must be a table, such as { code = -32603, message = "down" }',
        "invalid-json-value": "JSON has no dates or times. Put the value in quotes",
        "string_pattern_mismatch": "a header cannot hold this text",
    }.get(error["type"], error["msg"].removeprefix("Value error, "))
    named = keys[:2] if keys[:1] == ["error"] else keys[:1]
    return ": ".join([place, *named, problem]) + "."


def _unknown(kind: str, name: str, known: Iterable[str]) -> str:
    names = sorted(set(known))
    if close := difflib.get_close_matches(name, names, 1):
        return f"unknown {kind} {name!r}. Did you mean {close[0]!r}?"
    listing = ", ".join(names[:_MOST_NAMES_LISTED]) or "none"
    return f"unknown {kind} {name!r}. Known: {listing}."


def _require(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in (names := list(known)):
        raise MockError(_unknown(kind, name, names))


def _keys(value: Any) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def _check_mcp(rule: McpRule, data: MockData) -> None:
    method, named = rule.target
    if not named:
        listing = ["tools/list"] if data.tools() else []
        _require("method", method, [*_ALWAYS_ANSWERED, *listing, *(c.method for c in data.mcp)])
        return
    ((key, name),) = named.items()
    family = method.partition("/")[0]
    listed = data.listed(family, key)
    called = [call.params for call in data.mcp if call.method == method]
    _require(family[:-1], name, (str(item.get(key)) for item in (*listed, *called)))

    definition = next((item for item in listed if item[key] == name), {})
    schema = definition.get("inputSchema")
    arguments = _keys(schema.get("properties")) if isinstance(schema, dict) else []
    arguments += [str(item.get("name")) for item in definition.get("arguments") or ()]
    arguments += [a for p in called if p.get(key) == name for a in _keys(p.get("arguments"))]
    for argument in rule.arguments:
        _require("argument", argument, arguments)
    if rule.text is not None and definition.get("outputSchema") and not wraps_text(definition):
        raise MockError(f"{name} has an output schema, so clients reject plain text. Use json.")


def _check_http(rule: HttpRule, data: MockData) -> None:
    if "?" in rule.path:
        raise MockError('path takes no query. Write that as query = { name = "value" }.')
    recorded = [(call.method, host_and_path(call.url)[1]) for call in data.http]
    _require("path", rule.path, (path for _, path in recorded))
    if rule.method is not None:
        _require("method", rule.method.upper(), (m for m, path in recorded if path == rule.path))
