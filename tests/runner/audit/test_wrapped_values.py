"""A value inside an archive or base64 is erased, and the wrapping still opens."""

import base64
import bz2
import gzip
import io
import json
import lzma
import random
import re
import zipfile
import zlib
from urllib.parse import quote, unquote

import pytest
import zstandard

from replay_mocks.codecs import eventstream
from replay_mocks.exchange import Body
from replay_runner.audit.erase import Request, erase
from replay_runner.audit.mask import Doubt, Mask
from replay_runner.base import limits
from replay_runner.trace.events import Exit, Http
from replay_runner.trace.snapshot import Item
from replay_runner.verdict.compare import compare
from tests.support.stored import exchange, run_entry, write_trace

NAME = "Zoë O'Brien"
ROWS = f"1,Ann Lee,???>>>\n2,{NAME},paid\n3,{NAME}s,~~~\n".encode() * 5


def zipped(content, method=zipfile.ZIP_DEFLATED, name="a.csv"):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("other.txt", "stays")
        archive.writestr(name, content)
    return file.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.read("other.txt") == b"stays"
        return archive.read(archive.namelist()[1])


def between(before, after):
    def inside(data):
        assert data.startswith(before) and data.endswith(after)
        return data[len(before) : -len(after)]

    return lambda data: before + data + after, inside


GZIP, ZIP = (gzip.compress, gzip.decompress), (zipped, unzipped)
BASE64 = base64.b64encode, lambda data: base64.b64decode(data, validate=True)
LINES = base64.encodebytes, base64.decodebytes
TOKEN = (
    lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    lambda data: base64.urlsafe_b64decode(data + b"=="),
)
JSON = (
    lambda data: json.dumps({"file": data.decode()}).replace("/", "\\/").encode(),
    lambda data: json.loads(data)["file"].encode(),
)
QUOTED = lambda data: quote(data, "").encode(), lambda data: unquote(data).encode()
UPLOAD = between(b"--b\r\nContent-Type: application/octet-stream\r\n\r\n", b"\r\n--b--\r\n")
LAYERS = {
    "gzip": [GZIP],
    "zstd": [(zstandard.compress, zstandard.decompress)],
    "bzip2": [(bz2.compress, bz2.decompress)],
    "xz": [(lzma.compress, lzma.decompress)],
    "a PDF's stream": [(zlib.compress, zlib.decompress), between(b"stream\r\n", b"\nendstream")],
    "zip": [ZIP],
    "zip, not compressed": [(lambda data: zipped(data, zipfile.ZIP_STORED), unzipped)],
    "zip in an upload": [ZIP, UPLOAD],
    "gzip in zip in zip": [GZIP, ZIP, ZIP],
    "base64": [BASE64],
    "base64 twice": [BASE64, BASE64],
    "base64 in lines": [LINES, between(b"A mail says\n", b"\nand so on")],
    "base64 in lines in JSON": [LINES, JSON],
    "base64 in a query": [BASE64, QUOTED, between(b"/a?state=", b"&b=1")],
    "a token": [TOKEN, between(b"Bearer eyJhbGciOiJub25lIn0.", b".c2lnbmVk")],
    "a token in a path": [TOKEN, between(b"https://a.test/unsubscribe/", b"?now")],
    "zip in a data URL": [ZIP, BASE64, between(b"data:application/zip;base64,", b" "), JSON],
}


@pytest.mark.parametrize("lead", [b"", b" ", b"  "])
@pytest.mark.parametrize("layers", LAYERS.values(), ids=LAYERS)
def test_the_value_goes_and_all_else_stays(layers, lead):
    mask, data = Mask([NAME]), lead + ROWS
    for wrap, _ in layers:
        data = wrap(data)
    assert Mask(["Jane Doe"]).data(data) == data
    data = b"".join(mask.chunks([data[:50], data[50:]]))
    for _, unwrap in reversed(layers):
        data = unwrap(data)
    assert data == lead + ROWS.replace(f"{NAME},".encode(), f"{mask.text(NAME)},".encode())
    assert mask.doubts == {Doubt.WITHIN_WORDS}


def test_a_short_token_among_many_and_a_name_beside_it():
    mask = Mask(["Quilleran"])

    def page(name):
        token = base64.b64encode(b"id:" + name)
        words = [b"unremarkable%d" % number for number in range(50)]
        return b" ".join([*words, b"/%b/%b" % (name, token), base64.b64encode(zlib.compress(name))])

    assert mask.data(page(b"Quilleran")) == page(mask.data(b"Quilleran"))


def test_a_members_name():
    mask = Mask([NAME])
    with zipfile.ZipFile(io.BytesIO(mask.data(zipped(b"a", name=f"{NAME}.csv")))) as archive:
        assert archive.namelist()[1] == f"{mask.text(NAME)}.csv" and not archive.testzip()


def test_the_file_name_in_a_gzip_header():
    with gzip.GzipFile("Quilleran.csv", "w", fileobj=(file := io.BytesIO())) as packed:
        packed.write(b"rows")
    masked = Mask(["Quilleran"]).data(file.getvalue())
    assert b"Quilleran" not in masked and gzip.decompress(masked) == b"rows"


def test_deltas_that_are_each_in_base64():
    def frame(text):
        event = base64.b64encode(json.dumps({"text": text}).encode()).decode()
        return eventstream.encode(eventstream.frame({}, json.dumps({"bytes": event}).encode()))

    mask = Mask(["Jane Doe"])
    frames, rest = eventstream.split(mask.data(b"".join(map(frame, ("Hi Ja", "ne D", "oe!")))))
    events = (json.loads(base64.b64decode(json.loads(f.payload)["bytes"])) for f in frames)
    assert ("".join(e["text"] for e in events), rest) == (f"Hi {mask.text('Jane Doe')}!", b"")


def test_noise_raises_no_doubt():
    noise, mask = random.Random(0).randbytes(1 << 20), Mask([NAME])
    data = noise + b"\x1f\x8b\x08\nx^2 PK\x05\x06" + bytes(30) + base64.encodebytes(noise)
    assert mask.data(data) == data and not mask.doubts


def test_erasing_reaches_bodies_headers_and_files_and_keeps_differences(store):
    token = base64.b64encode(f"{NAME}:".encode()).decode()
    for name, rows in (("run", ROWS), ("same", ROWS), ("other", ROWS + b"4")):
        writer = store.create(name)
        files = [(Item(path="a.zip", type="file"), zipped(rows))]
        writer.append(run_entry(snapshot=Body(writer.objects.save(files))))
        writer.append(exchange(1, gzip.compress(rows, mtime=0), headers=(("x-user", token),)))
        writer.append(Exit(step=2, status=0))
        writer.close()
    outcome = erase(store, Request([NAME], "dpo", "asked"))
    assert (outcome.erased, outcome.left) == (["other", "run", "same"], {})
    trace = store.open("run")
    [request], [(_, file)] = [made.request for made in trace.of_type(Http)], trace.files()
    stand_in = base64.b64decode(request.headers[0][1]).removesuffix(b":")
    expected = ROWS.replace(f"{NAME},".encode(), stand_in + b",")
    assert gzip.decompress(request.body.read()) == unzipped(file) == expected != ROWS
    assert compare(trace, store.open("same")).verdict == "identical"
    assert compare(trace, store.open("other")).verdict == "diverged"


def nested(data, depth):
    return nested(gzip.compress(data), depth - 1) if depth else data


UNREADABLE = {
    "encrypted": b"a" + re.sub(rb"(?s)(PK\x01\x02.{4})\0", b"\\1\x01", zipped(ROWS)),
    "cut off": zipped(ROWS)[:-30],
    "cut off in an upload": b"--b\r\n\r\n" + gzip.compress(ROWS)[:-8],
    "7z": b"7z\xbc\xaf\x27\x1c" + bytes(30),
    "too large": b"a" + gzip.compress(bytes(2 << 20)),
    "too deep": nested(ROWS, 20),
}


@pytest.mark.parametrize("data", UNREADABLE.values(), ids=UNREADABLE)
def test_an_archive_that_cannot_be_searched_is_named(store, monkeypatch, data):
    monkeypatch.setattr(limits, "BODY_BYTES", 1 << 20)
    write_trace(store, "body", [exchange(1, data, NAME.encode())])
    for name in ("file", "shared-file"):
        writer = store.create(name)
        files = [(Item(path="a", type="file"), data)]
        writer.append(run_entry(snapshot=Body(writer.objects.save(files))))
        writer.close()
    write_trace(store, "without")
    outcome = erase(store, Request([NAME], "dpo", "asked"))
    assert (outcome.erased, list(outcome.left)) == (["body"], ["body", "file", "shared-file"])
    assert all("cannot be searched" in why for why in outcome.left.values())
