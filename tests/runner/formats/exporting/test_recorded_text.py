"""Recorded text stays text in each test case that is exported. Real parsers read them back."""

import ast
import html
import json

import pytest
from markdown_it import MarkdownIt

from replay_mocks import hooks
from replay_mocks.exchange import Body, Request, Response
from replay_runner.formats.exporting import markdown_case, playwright_case, pytest_case
from replay_runner.formats.exporting.output import staged
from replay_runner.trace.events import Exit, Fact, Http, Stream
from replay_runner.trace.store import Store
from replay_runner.views.text import one_line, safe
from tests.support.stored import exchange, write_trace

TEXTS = {
    "quotes": "a\"); import os # '); \\",
    "triple quotes": "a\"\"\" + b + ''' c",
    "backticks": "`a` `` b\n```\n~~~\nc`",
    "pipes": "a | b\n--- | ---\n1 | 2",
    "line breaks": "a\nb\rc\r\n\n# d\u2028e\x85f\x0cg",
    "markup": "a <img src=x> </title> [b](http://a.test) **c** ~~d~~ &amp; <!-- %s {e}",
    "control characters": "a\0\x1b[2J\x08\x7f\u202eb",
}
PLAIN = "plain"
each_text = pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)


@pytest.fixture
def export(tmp_path, monkeypatch):
    def exported(write, events_with, text, **options):
        root = tmp_path / ("plain" if text == PLAIN else "odd")
        root.mkdir()
        (root / "replay.toml").touch()
        monkeypatch.chdir(root)
        store = Store(root / ".replay")
        meta = dict.fromkeys(("agent_name", "linked_incident", "user_prompt"), text)
        write_trace(store, events=events_with(text), meta=meta, command=("agent", text), image=text)
        with staged(root / "test_case.py", store.root) as path:
            list(write(store.open("run"), path, **options) or ())
        return (root / "test_case.py").read_bytes()

    return exported


def faulty_run(text):
    """It takes a guarded action twice with no approval, and repeats a request."""
    call = json.dumps({"name": text, "arguments": {"to": text}, "guarded": True}).encode()
    return [
        *(exchange(n, call, b'{"result": 1}', f"{hooks.PREFIX}tool") for n in (1, 2)),
        *(exchange(n, url=f"http://shop.test/{''.join(text.split())}") for n in (3, 4)),
        *(Stream(kind=kind, step=n, body=Body(text.encode()))
          for n, kind in enumerate(("stdin", "stdout", "stderr"), 5)),
        Fact(name="failure", value=text), Exit(step=8, status=1, exception=text),
    ]  # fmt: skip


def visit(text):
    headers = ("user-agent", "Mozilla/5.0"), ("accept", "text/html")
    request = Request(method="GET", url=f"http://shop.test/{text}", headers=headers)
    page = Body(f"<meta charset=utf-8><title>{html.escape(text)}</title>".encode())
    response = Response(status=200, headers=(("content-type", "text/html"),), body=page)
    return [Http(step=1, request=request, response=response)]


def code_and_constants(source):
    nodes = list(ast.walk(ast.parse(source)))
    return list(map(type, nodes)), [node.value for node in nodes if isinstance(node, ast.Constant)]


@each_text
def test_in_a_pytest_test(export, text):
    (usual, _), (code, constants) = (
        code_and_constants(export(pytest_case.write, faulty_run, each, with_seed=False))
        for each in (PLAIN, text)
    )
    assert code == usual and text in constants
    assert any(str(constant).startswith("POST /") for constant in constants)


@each_text
def test_in_a_playwright_test(export, text):
    (usual, _), (code, constants) = (
        code_and_constants(export(playwright_case.write, visit, each)) for each in (PLAIN, text)
    )
    assert code == usual and f"http://shop.test/{text}" in constants
    assert (text in constants) == text.isprintable()


@each_text
def test_in_a_markdown_case(export, text):
    def parsed(source):
        blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(source.decode())
        tokens = [token for block in blocks for token in block.children or [block]]
        outline = [(token.type, token.content if token.type == "text" else "") for token in tokens]
        return outline, [
            token.content for token in tokens if token.type in ("fence", "code_inline")
        ]

    source = export(markdown_case.write, faulty_run, text)
    outline, quoted = parsed(source)
    assert outline == parsed(export(markdown_case.write, faulty_run, PLAIN))[0]
    assert safe(text) + "\n" in quoted and one_line(text) in quoted
    assert source.decode().replace("\n", "").isprintable()
