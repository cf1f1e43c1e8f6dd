import base64
import gzip
import json
import zlib

import brotli
import zstandard
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from replay_mocks.codecs import eventstream
from tests.support.wire import answer, exchanges, read_head, reproduce, tcp_server, whole

SECRET = "q7Zx4Lm9Rt2Vb8Nc5Kd1Wf6Hy3Js0PaE"
COMPRESS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstandard.compress}


def test_compressed_answers_are_redacted_and_described_as_they_are_sent(project, server):
    @server.route("/packed")
    def packed(request):
        name = request.headers["Accept-Encoding"]
        body = json.dumps({"echo": SECRET, "filler": "x" * 500}).encode()
        request.reply(COMPRESS[name](body), headers={"Content-Encoding": name})

    project.env["SHOP_API_KEY"] = SECRET
    recording = project.record_python("""
        import brotli, gzip, zstandard
        for name, codec in {"gzip": gzip, "br": brotli, "zstd": zstandard}.items():
            request = urllib.request.Request(URL + "/packed", headers={"Accept-Encoding": name})
            response = urllib.request.urlopen(request)
            sent = response.read()
            assert response.headers["Content-Encoding"] == name
            assert int(response.headers["Content-Length"]) == len(sent)
            assert json.loads(codec.decompress(sent))["echo"] == os.environ["SHOP_API_KEY"]
        print("OK")
    """)
    reproduce(project, server, recording)
    stored = [json.loads(whole(project, e)["response"]["text"]) for e in exchanges(project)]
    assert [body["filler"] for body in stored] == ["x" * 500] * 3
    assert SECRET not in json.dumps(stored)


def test_a_compressed_request_is_matched_and_redacted_by_its_content(project, server):
    project.env["SHOP_API_KEY"] = SECRET
    recording = project.record_python("""
        import zstandard
        order = {"item": "lamp", "note": os.environ["SHOP_API_KEY"]}
        body = zstandard.ZstdCompressor(write_checksum=False).compress(json.dumps(order).encode())
        urllib.request.urlopen(urllib.request.Request(URL, body, {"Content-Encoding": "zstd"}))
        print("OK")
    """)
    assert json.loads(zstandard.decompress(server.requests[0].body))["note"] == SECRET
    reproduce(project, server, recording)
    stored = whole(project, exchanges(project)[0])["request"]["text"]
    assert "lamp" in stored and SECRET not in stored

    project.edit("agent.py", "write_checksum=False", "write_checksum=True")
    assert project.replay("--code", "current")["divergences"] == []
    project.edit("agent.py", "lamp", "sofa")
    assert [divergence["path"] for divergence in project.diverges()] == ["item"]


def test_an_upload_matches_with_a_fresh_boundary_but_not_with_a_changed_byte(project, server):
    project.write("photo.bin", "0123456789")
    project.write("agent.sh", 'curl -sSf -F purpose=vision -F photo=@photo.bin "$URL" && echo OK')
    recording = project.record("sh", "agent.sh")
    report = reproduce(project, server, recording, token='{"path": "/"}OK')
    content_types = {
        dict(whole(project, exchanges(project, trace)[0], trace)["request"]["headers"])[
            "Content-Type"
        ]
        for trace in ("run", report["replay_id"])
    }
    assert len(content_types) == 2

    project.write("photo.bin", "0123456780")
    assert [divergence["path"] for divergence in project.diverges()] == ["photo.content"]


def test_answers_come_back_byte_for_byte_and_redirects_are_the_clients(project, server):
    document = b'{"z": 1.0,  "a": 9223372036854775807, "e": "\\u00e9"}\n'
    server.routes["/document"] = lambda request: request.reply(document)
    server.routes["/moved"] = lambda request: request.reply(b"", 307, {"Location": "/document"})
    recording = project.record_python(f"""
        import requests
        with requests.Session() as session:
            head = session.head(URL + "/document")
            assert (head.content, head.headers["Content-Length"]) == (b"", "{len(document)}")
            moved = session.post(URL + "/moved", data={document!r})
            assert [earlier.status_code for earlier in moved.history] == [307]
            assert moved.content == {document!r}
        print("OK")
    """)
    assert [seen.body for seen in server.requests] == [b"", document, document]
    reproduce(project, server, recording)
    assert [(e["method"], e["status"]) for e in exchanges(project)] == [
        ("HEAD", 200), ("POST", 307), ("POST", 200)
    ]  # fmt: skip


def test_an_answer_that_overtakes_its_upload_is_reproduced(project, server):
    def refuse(connection):
        read_head(connection)
        connection.sendall(answer(b"too large", b"413 Content Too Large"))
        while connection.recv(1 << 20):
            pass

    with tcp_server(refuse) as port:
        recording = project.record_python(f"""
            import http.client, select
            connection = http.client.HTTPConnection("127.0.0.1", {port})
            connection.request("PUT", "/file", b"first", {{"Content-Length": "11"}})
            select.select([connection.sock], [], [], 1)
            connection.send(b"second")
            assert connection.getresponse().status == 413
            print("OK")
        """)
    reproduce(project, server, recording)
    assert whole(project, exchanges(project)[0])["request"]["text"] == "firstsecond"


AWS = {
    "AWS_ACCESS_KEY_ID": "AKIA" + "T3STT3STT3STT3ST",
    "AWS_SECRET_ACCESS_KEY": "h8Gk2Pq5Sv9Xy1Bd4Fj7Mn0Rt3Wz6Ac8Eh2Kp5Ux",
    "AWS_DEFAULT_REGION": "us-east-1",
    "SHOP_API_KEY": SECRET,
}


def signature_of(seen):
    """Worked out afresh from what reached the server."""
    names = seen.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    signed = {name: seen.headers[name] for name in names}
    request = AWSRequest(seen.method, f"https://{signed['host']}{seen.path}", signed, seen.body)
    request.context["timestamp"] = signed["x-amz-date"]
    keys = Credentials(AWS["AWS_ACCESS_KEY_ID"], AWS["AWS_SECRET_ACCESS_KEY"])
    signer = SigV4Auth(keys, "bedrock", "us-east-1")
    return signer.signature(
        signer.string_to_sign(request, signer.canonical_request(request)), request
    )


def test_a_signed_bedrock_stream_stays_valid_after_redaction(project, server):
    def frame(kind, payload):
        headers = {
            ":message-type": "event",
            ":event-type": kind,
            ":content-type": "application/json",
        }
        return eventstream.encode(eventstream.frame(headers, json.dumps(payload).encode()))

    deltas = ({"contentBlockIndex": 0, "delta": {"text": t}} for t in (SECRET[:9], SECRET[9:]))
    frames = [
        frame("messageStart", {"role": "assistant"}),
        *(frame("contentBlockDelta", delta) for delta in deltas),
        frame("messageStop", {"stopReason": "end_turn"}),
    ]
    kind = {"Content-Type": "application/vnd.amazon.eventstream"}
    server.default = lambda request: request.stream(frames, kind)
    project.env |= AWS
    recording = project.record_python("""
        import boto3
        messages = [{"role": "user", "content": [{"text": "Say the key"}]}]
        reply = boto3.client("bedrock-runtime").converse_stream(modelId="nova-v1:0", messages=messages)
        deltas = [e["contentBlockDelta"]["delta"] for e in reply["stream"] if "contentBlockDelta" in e]
        assert "".join(delta["text"] for delta in deltas) == os.environ["SHOP_API_KEY"]
        print("OK")
    """)
    (seen,) = server.requests
    assert seen.path == "/model/nova-v1%3A0/converse-stream"
    assert seen.headers["authorization"].endswith(f"Signature={signature_of(seen)}")
    reproduce(project, server, recording)
    stored = whole(project, exchanges(project)[0])
    kept, rest = eventstream.split(base64.b64decode(stored["response"]["base64"]))
    assert (len(kept), rest) == (4, b"")
    assert stored["llm"]["text"] and SECRET not in stored["llm"]["text"]

    project.edit("agent.py", "import boto3", "import boto3, time; time.sleep(20)")
    report = project.replay("--code", "current", status=1)
    assert [found["path"] for found in report["divergences"]] == ["wait"]
    later = whole(project, exchanges(project, report["replay_id"])[0], report["replay_id"])
    assert dict(later["request"]["headers"])["X-Amz-Date"] != seen.headers["x-amz-date"]
    project.edit("agent.py", "Say the key", "Say the word")
    assert project.diverges()[0]["path"] == "messages[0].content[0].text"


def test_a_checksum_header_fits_the_redacted_body(project, server):
    body = f"the key is {SECRET}".encode()
    checksum = base64.b64encode(zlib.crc32(body).to_bytes(4)).decode()
    server.default = lambda request: request.reply(body, headers={"x-amz-checksum-crc32": checksum})
    project.env |= AWS
    recording = project.record_python("""
        import boto3
        text = boto3.client("s3").get_object(Bucket="notes", Key="a")["Body"].read().decode()
        assert text == "the key is " + os.environ["SHOP_API_KEY"]
        print("OK")
    """)
    reproduce(project, server, recording)
