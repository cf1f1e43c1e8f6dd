"""Recorded text stays text, as real parsers of XML and Markdown read it."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from replay_runner.trace.store import Store
from replay_runner.verdict.report import Divergence
from replay_runner.workflows.sweep import history, rendering
from replay_runner.workflows.sweep.report import Changes, Result
from replay_runner.workflows.sweep.running import report_of

SHOWN_AS = {
    "</failure><img src=x>&amp;": None,
    "<![CDATA[x]]>": None,
    "a | b |\n|---|---|\n# c": "a | b |\\n|---|---|\\n# c",
    "`a``b": None,
    "``` [x](http://x.test) **y** ~~z~~ \\": None,
    "\0\x1b[2J\r\x0c\x85\u2028\u202e": "\\x00\\x1b[2J\\r\\x0c\\x85\\u2028\\u202e",
    "\udcff\ud800": "\\udcff\\ud800",
}
OUR_MARKUP = {"heading", "paragraph", "bullet_list", "list_item", "inline", "text", "strong"}


def sweep_with(text):
    """In every field that recorded text can reach."""
    first = Divergence(
        step=1, kind="changed", cause=text, subject=text, path=text, recorded="", replayed=text
    )
    fields = {"program": text, "outcome": text}
    results = [
        Result(verdict="diverged", status="diverged", trace_id="a", divergences=(first,), **fields),
        Result(verdict="error", status="error", trace_id="b", error=text, **fields),
    ]
    return report_of(results, Changes(since="earlier", new=("a",)), "current", [text])


@pytest.mark.parametrize("text", [*SHOWN_AS, "\ufffe\uffff"], ids=ascii)
def test_in_junit(text):
    root = ElementTree.fromstring(rendering.junit(sweep_with(text)).encode())
    assert [node.tag for node in root.iter()] == [
        "testsuites", "testsuite", "testcase", "failure", "testcase", "error",
    ]  # fmt: skip
    shown = SHOWN_AS.get(text, "\\ufffe\\uffff") or text
    failure = root.find(".//failure")
    assert shown in failure.text
    for value in (failure.get("message"), root.find(".//error").get("message")):
        assert value.replace("\n", "\\n") == shown


@pytest.mark.parametrize("text", SHOWN_AS, ids=ascii)
def test_in_markdown(text):
    written = rendering.markdown(sweep_with(text)).encode().decode()
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(written)
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    kinds = {token.type.removesuffix("_open").removesuffix("_close") for token in tokens}
    assert kinds == OUR_MARKUP | {"code_inline"}
    spans = [token.content for token in tokens if token.type == "code_inline"]
    assert spans.count(SHOWN_AS[text] or text) == 3  # two causes and the note


@pytest.mark.parametrize("text", SHOWN_AS, ids=ascii)
def test_in_a_terminal_and_in_the_store(text, tmp_path):
    sweep, store = sweep_with(text), Store(tmp_path)
    assert f"Note: {SHOWN_AS[text] or text}." in rendering.text(sweep)
    history.save(store, sweep)
    assert list(history.newest_first(store)) == [sweep]
