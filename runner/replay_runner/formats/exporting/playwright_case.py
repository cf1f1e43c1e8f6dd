"""A Playwright test that opens a browser agent's pages from their HAR."""

import re
from collections.abc import Iterator
from html import unescape
from pathlib import Path

from replay_mocks.exchange import header
from replay_runner.base.errors import InputError
from replay_runner.formats.exporting import har
from replay_runner.formats.exporting.python_source import check_name, literal
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.views.text import count

_TITLE = re.compile(rb"<title(?:\s[^<>]*)?>([^<]*)</title\s*>", re.IGNORECASE)
_HEAD_ENDS = re.compile(rb"<(?:body|svg|!--)", re.IGNORECASE)
_SETS_TITLE = re.compile(rb"\.title\s*=[^=]")
_TEST = '''"""Opens the pages that a browser agent saw, from the HAR beside this file.

Written by `replay export`, and yours to edit. It needs pytest, Playwright and a Chromium.
"""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

HAR = Path(__file__).with_suffix(".har")
# Routing does not see the browser's own traffic, so no address may resolve either.
NO_NETWORK = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
]
# Each page's address, status and title. A title is None where it could not be told for sure.
PAGES = [
%s]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=NO_NETWORK)


@pytest.fixture
def page(browser):
    with browser.new_context(service_workers="block") as context:
        context.route_from_har(HAR, not_found="abort")
        yield context.new_page()


@pytest.mark.parametrize(("url", "status", "title"), PAGES)
def test_page_opens(page, url, status, title):
    assert page.goto(url).status == status
    if title is not None:
        expect(page).to_have_title(title)
'''


def _is_a_browsers(exchange: Http) -> bool:
    agent = header(exchange.request.headers, "user-agent")
    return agent.startswith("Mozilla/") and not (exchange.inbound or exchange.messages)


def _is_page(exchange: Http) -> bool:
    request, response = exchange.request, exchange.response
    if not response or exchange.ending != "complete" or 300 <= response.status < 400:
        return False
    is_html = "html" in header(response.headers, "content-type") and response.body.size > 0
    # Over plain HTTP a browser does not say what a request is for.
    purpose = header(request.headers, "sec-fetch-dest")
    return is_html and (
        purpose == "document" if purpose else "text/html" in header(request.headers, "accept")
    )


def _title(page: Http) -> str | None:
    """Returns a page's title, if any browser would read the same whatever charset it assumes."""
    assert page.response
    html = page.response.body.read()
    found = _TITLE.search(html)
    if not found or _HEAD_ENDS.search(html, 0, found.start()):
        return None
    declared = header(page.response.headers, "content-type").encode() + html[:1024]
    if not (found[1].isascii() or re.search(rb"charset=.?utf-8", declared, re.IGNORECASE)):
        return None
    words = re.findall(r"[^ \t\n\r\f]+", found[1].decode(errors="replace"))
    title = unescape(" ".join(words))
    return title if title.isprintable() else None


def write(trace: Trace, path: Path) -> Iterator[str]:
    check_name(path)
    # A revalidation's 304 is of no use to a browser with an empty cache.
    exchanges = [
        exchange
        for exchange in filter(_is_a_browsers, trace.of_type(Http))
        if exchange.response and exchange.response.status != 304
    ]
    pages: dict[str, Http] = {}
    for exchange in filter(_is_page, exchanges):
        if exchange.request.method == "GET":
            pages.setdefault(exchange.request.url, exchange)
    if not pages:
        raise InputError(
            f"trace {trace.id} holds no page that a browser opened. "
            "For another kind of agent, use --format pytest."
        )
    # Playwright picks one answer for an address, and it has to be the one that the test expects.
    kept = [e for e in exchanges if e.request.method != "GET" or pages.get(e.request.url, e) is e]
    har.write_exchanges(trace, kept, path.with_suffix(".har"))
    is_retitled = any(e.response and _SETS_TITLE.search(e.response.body.read()) for e in kept)
    rows = ""
    for url, page in pages.items():
        assert page.response
        title = None if is_retitled else _title(page)
        expected = "None" if title is None else literal(title)
        rows += f"    ({literal(url)}, {page.response.status}, {expected}),\n"
    path.write_text(_TEST % rows, encoding="utf-8")
    if posted := sum(_is_page(e) and e.request.method != "GET" for e in exchanges):
        yield f"{count(posted, 'page')} came from a posted form: the HAR has each, the test does not"
    if later := len(exchanges) - len(kept):
        yield f"left out {count(later, 'later visit')} to a page, which opens as it first was"
