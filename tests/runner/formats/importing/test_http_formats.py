"""Cassettes, HAR and flows: what each recorder's habits come out as."""

import base64
import gzip
import io
import json
import zlib

import brotli
import pytest
import yaml
import zstandard
from mitmproxy.io import FlowWriter, tnetstring
from mitmproxy.test import tflow

from replay_runner.base.errors import InputError
from replay_runner.formats.exporting import har as har_export
from replay_runner.trace.events import Http
from tests.support.importing import cassette, har, har_entry, imported, store_in
from tests.support.stored import leaks, stored_bytes


def only_exchange(folder, content):
    (exchange,) = imported(folder, content).trace.of_type(Http)
    return exchange


SAVED_AS = {
    "yaml": lambda text: text.encode(),
    "json": lambda text: json.dumps(yaml.safe_load(text), indent=2).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "commented": lambda text: f"# recorded on Monday\n---\n{text}...\n".encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_cassette_is_the_same_however_it_was_saved(tmp_path, save):
    text = yaml.safe_dump(cassette('{"city": "Zürich"}'), allow_unicode=True)
    exchange = only_exchange(tmp_path, save(text))
    assert exchange.response.body.read() == '{"city": "Zürich"}'.encode()
    assert (exchange.request.body.read(), exchange.address) == (b'{"n": 1}', "shop.test:443")


@pytest.mark.parametrize(
    ("encoding", "stored"),
    [
        ("gzip", gzip.compress(b"[1]", mtime=0)),
        ("br", brotli.compress(b"[1]")),
        ("zstd", zstandard.compress(b"[1]")),
        ("deflate", zlib.compress(b"[1]")),
        ("deflate", zlib.compress(b"[1]", wbits=-15)),
        ("gzip", "[1]"),
        ("deflate", "[1]"),
        ("**REDACTED**", gzip.compress(b"[1]", mtime=0)),
    ],
)
def test_a_body_is_decoded_and_its_headers_describe_it(tmp_path, encoding, stored):
    got = {
        "Content-Encoding": [encoding],
        "Content-Length": ["999"],
        "Transfer-Encoding": "chunked",
    }
    response = only_exchange(tmp_path, yaml.safe_dump(cassette(stored, got=got)).encode()).response
    assert response.body.read() == b"[1]"
    assert dict(response.headers) == {"content-type": "application/json", "content-length": "3"}


def test_rubys_dialect_and_the_date_of_its_run(tmp_path):
    document = {
        "http_interactions": [
            {
                "request": {"method": "get", "uri": "HTTP://Shop.test:80", "body": {"string": ""}},
                "response": {
                    "status": {"code": 200, "message": None},
                    "headers": {"Date": ["Sat, 01 Mar 2025 09:00:00 GMT"]},
                    "body": {"encoding": "ASCII-8BIT", "base64_string": "/wA=\n"},
                },
            }
        ]
    }
    trace = imported(tmp_path, document).trace
    (exchange,) = trace.of_type(Http)
    assert (exchange.request.method, exchange.request.url) == ("GET", "http://shop.test/")
    assert (exchange.response.body.read(), trace.run.clock_start) == (b"\xff\0", 1_740_819_600)
    assert "clock" not in trace.run.lacks


def test_a_tag_in_a_cassette_runs_nothing(tmp_path):
    made = tmp_path / "made"
    with pytest.raises(InputError, match="not plain YAML at line 1"):
        imported(tmp_path, f"interactions: !!python/object/apply:os.mkdir ['{made}']".encode())
    assert not made.exists()


def test_no_secret_is_stored_not_even_one_that_a_later_exchange_reveals(tmp_path):
    key, token, password = "sk-" + "Ab12" * 8, "t0k3n" * 5, "hunter2hunter2"
    first = cassette(
        gzip.compress(f'{{"handle": "{token}"}}'.encode()),
        url=f"https://me:{password}@shop.test/a?api_key={key}",
        got={"content-encoding": "gzip", "set-cookie": "sid=c00k1ec00k1e; Path=/"},
    )
    second = cassette(sent={"Authorization": [f"Bearer {token}".encode()]})
    document = {"interactions": first["interactions"] + second["interactions"]}
    trace = imported(tmp_path, yaml.safe_dump(document).encode()).trace
    secrets = [key, token, password, "c00k1ec00k1e"]
    assert leaks(stored_bytes(store_in(tmp_path).root), secrets) == []
    login, use = trace.of_type(Http)
    assert f"Bearer {json.loads(login.response.body.read())['handle']}" == use.request.headers[0][1]


def test_a_har_keeps_its_times_failures_forms_and_sockets(tmp_path):
    form = {
        "mimeType": "application/x-www-form-urlencoded",
        "params": [{"name": "q", "value": "a b"}],
    }
    frames = [
        {"type": "send", "time": 1_740_819_603.5, "opcode": 1, "data": "hello"},
        {"type": "receive", "time": 1_740_819_604, "opcode": 2, "data": "/wA="},
    ]
    document = har(
        har_entry(
            "wss://shop.test/live", second=3, response={"status": 101}, _webSocketMessages=frames
        ),
        har_entry(second=1, response={"status": 0, "_error": "net::ERR_CONNECTION_RESET"}),
        har_entry(request={"method": "POST", "postData": form}),
        har_entry("data:image/png;base64,AAAA"),
    )
    result = imported(tmp_path, document)
    posted, failed, socket = result.trace.of_type(Http)
    assert (posted.request.body.read(), posted.response.at, posted.finished_at) == (
        b"q=a+b",
        0.4,
        0.5,
    )
    assert (failed.at, failed.response, failed.ending) == (1, None, "dropped")
    assert [(m.sender, m.body.read(), m.at) for m in socket.messages] == [
        ("agent", b"hello", 3.5),
        ("server", b"\xff\0", 4),
    ]
    assert result.notes == ["left out 1 request to URLs that are not HTTP"]
    assert result.document()["replayable"] and "headers" not in result.trace.run.lacks

    list(har_export.write(result.trace, tmp_path / "again.har"))
    assert imported(tmp_path, tmp_path / "again.har").trace.of_type(Http)[:2] == [
        posted.model_copy(update={"response": posted.response.model_copy(update={"reason": "OK"})}),
        failed,
    ]


@pytest.mark.parametrize(
    "entry",
    [
        har_entry(response={"content": {"size": 12}}),
        har_entry(
            response={
                "content": {"size": -1},
                "headers": [{"name": "Content-Length", "value": "10"}],
            }
        ),
        har_entry(request={"bodySize": 12}),
    ],
    ids=["answer", "answer of unknown size", "request"],
)
def test_a_har_that_was_saved_without_a_body_is_only_viewed(tmp_path, entry):
    document = imported(tmp_path, har(entry)).document()
    assert (document["replayable"], document["steps"]) == (False, 1)
    assert "save it with content" in document["notes"][0]


@pytest.mark.parametrize(
    ("charset", "text", "sent"),
    [
        ("ISO-8859-1", "Zürich", b"Z\xfcrich"),
        ("iso-8859-1", "5 €", b"5 \x80"),
        ("Shift_JIS", "東京", b"\x93\x8c\x8b\x9e"),
        ("iso-8859-1", "Zürich", b"Z\xc3\xbcrich"),
        ("utf-8", "Zürich", b"Z\xc3\xbcrich"),
    ],
)
def test_a_har_gives_back_the_bytes_that_were_sent(tmp_path, charset, text, sent):
    headers = [
        {"name": "Content-Type", "value": f"text/plain; charset={charset}"},
        {"name": "X-City", "value": "Zürich"},
    ]
    entry = har_entry(response={"headers": headers, "content": {"text": text, "size": len(sent)}})
    trace, again = imported(tmp_path, har(entry)).trace, tmp_path / "again.har"
    list(har_export.write(trace, again))
    for exchange in (*trace.of_type(Http), only_exchange(tmp_path, again)):
        assert exchange.response.body.read() == sent
        assert dict(exchange.response.headers)["X-City"].encode("latin-1") == "Zürich".encode()
    (exported,) = json.loads(again.read_text())["log"]["entries"]
    assert ("encoding" in exported["response"]["content"]) == (charset != "utf-8")


def test_pollys_chunks_are_joined_and_a_json_list_is_left_alone(tmp_path):
    chunks = json.dumps([base64.b64encode(part).decode() for part in (b"a", b"b")])
    zipped = [{"name": "content-encoding", "value": "gzip"}]
    document = har(
        har_entry(response={"content": {"text": chunks, "encoding": "base64"}}),
        har_entry(response={"content": {"text": '["cafe"]'}, "headers": zipped}),
    )
    bodies = [e.response.body.read() for e in imported(tmp_path, document).trace.of_type(Http)]
    assert bodies == [b"ab", b'["cafe"]']


def test_flows_from_mitmproxys_own_writer(tmp_path):
    plain, streamed = tflow.tflow(resp=True), tflow.tflow(resp=True)
    plain.response.encode("gzip")
    streamed.response.raw_content = None
    writer = FlowWriter(file := io.BytesIO())
    for flow in (plain, tflow.twebsocketflow(), tflow.ttcpflow()):
        writer.add(flow)
    result = imported(tmp_path, file.getvalue())
    http, socket = result.trace.of_type(Http)
    assert (http.request.body.read(), http.response.body.read()) == (b"content", b"message")
    assert [(m.sender, m.type) for m in socket.messages] == [
        ("agent", "binary"), ("agent", "text"), ("server", "text"),
    ]  # fmt: skip
    assert result.notes == ["left out 1 flow that carried no HTTP request"]
    assert result.document()["replayable"]
    with pytest.raises(InputError, match="is corrupt: flow 3 cannot be read"):
        imported(tmp_path, file.getvalue()[:-9])
    writer.add(streamed)
    assert not imported(tmp_path, file.getvalue()).document()["replayable"]


def test_a_websocket_as_an_old_mitmproxys_file_migrates(tmp_path):
    """Migration gives its handshake twice, and leaves text messages as text."""
    whole = tflow.twebsocketflow().get_state() | {"metadata": {"websocket": True}}
    handshake = whole | {"websocket": None}
    whole["websocket"]["messages"] = [(1, True, "café", 946681203.0, False, False)]
    result = imported(tmp_path, tnetstring.dumps(handshake) + tnetstring.dumps(whole))
    (socket,) = result.trace.of_type(Http)
    assert [m.body.read().decode() for m in socket.messages] == ["café"] and not result.notes


@pytest.mark.parametrize(
    ("version", "said"),
    [([0, 10, 1], "format 0.10, which mitmproxy no longer reads"), (99, "format 99, from a newer")],
)
def test_a_flow_format_that_is_unknown_is_not_called_corrupt(tmp_path, version, said):
    with pytest.raises(InputError, match=said) as caught:
        imported(tmp_path, tnetstring.dumps(tflow.tflow().get_state() | {"version": version}))
    assert "corrupt" not in str(caught.value)


@pytest.mark.parametrize(
    ("body", "data"),
    [
        ({"type": "none"}, b""),
        ({"type": "json", "content": {"n": 1}}, b'{"n": 1}'),
        ({"type": "text", "content": "fine"}, b"fine"),
        ({"type": "binary", "content": "ff0061"}, b"\xff\x00a"),
    ],
)
def test_cassetters_bodies(tmp_path, body, data):
    document = cassette()
    document["interactions"][0]["response"] = {"status": 200, "body": body}
    (exchange,) = imported(tmp_path, document).trace.of_type(Http)
    assert exchange.response.body.read() == data
