"""Starts mocks, makes their data by hand, and holds their messages to the official schemas."""

import contextlib
import functools
import json
from pathlib import Path

import jsonschema
import pytest

from replay_mocks.server.data import McpCall, MockData
from tests.support.project import Project
from tests.support.server import Server

SCHEMAS = Path(__file__).resolve().parents[3] / "shared/corpus/mcp-schema"
STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


@contextlib.contextmanager
def recording_project(tmp_path_factory):
    """For a module's fixture. The remote services stop before any mock starts."""
    folder = tmp_path_factory.mktemp("recording")
    with Server(folder) as server:
        yield Project(folder / "project", "local", server.environment), server


@contextlib.contextmanager
def http_mock(project, *arguments):
    """Yields the URL."""
    with project.start("mock", "serve", *arguments, "--http", 0) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield url
        finally:
            process.kill()
        assert "Traceback" not in (log := process.stderr.read()), log


def mcp_data(*calls):
    calls = tuple(map(McpCall.model_validate, calls))
    return MockData(format=1, kind="mcp", server="shop", placeholder_prefix="SECRET_", mcp=calls)


def tool_call(name, arguments, text, **more):
    return {
        "method": "tools/call",
        "params": {"name": name} | ({"arguments": arguments} if arguments else {}),
        "outcome": {"result": {"content": [{"type": "text", "text": text}]}},
        **more,
    }


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


@functools.cache
def _schema(revision):
    path = SCHEMAS / f"{revision}.schema.json"
    if not path.exists():
        pytest.skip(f"the official MCP schemas are not at {SCHEMAS}")
    return json.loads(path.read_text())


def assert_valid(document, revision, definition):
    schema = _schema(revision)
    section = "$defs" if "$defs" in schema else "definitions"
    rooted = schema | {"$ref": f"#/{section}/{definition}"}
    jsonschema.validators.validator_for(schema)(rooted).validate(document)
