import base64
import gzip
import hashlib
import json
import zlib

import brotli
import pytest
from websockets.utils import accept_key

from replay_mocks import answers
from replay_mocks.exchange import Body, Exchange, Request, Response, header


def prepare(body=b"", headers=(), *, method="GET", ending="complete", swaps=None, asked=(), **more):
    request = Request(method=method, url="http://shop.test/", headers=asked)
    response = Response(**{"status": 200, "headers": headers, "body": Body(body), **more})
    return answers.prepare(Exchange(request=request, ending=ending), response, request, swaps or {})


def test_chunks_keep_their_bytes_and_times():
    answer = prepare(b"onetwo", at=1, chunks=((3, 0), (3, 500_000)))
    assert answer.pieces == [(b"one", 1), (b"two", 1.5)]
    assert answer.wire == [b"one", b"two"]


def test_a_bound_value_is_replaced_in_headers_and_across_chunks():
    headers = (("Location", "/jobs/old-id"), ("Content-Length", "9"))
    answer = prepare(b"is old-id", headers, chunks=((5, 0), (4, 0)), swaps={b"old-id": b"newer-id"})
    assert b"".join(answer.wire) == b"is newer-id"
    assert answer.headers == (("Location", "/jobs/newer-id"), ("Content-Length", "11"))


def test_the_length_is_that_of_the_encoded_bytes():
    answer = prepare(b"text " * 99, (("content-length", "7"),), encoding="gzip")
    sent = b"".join(answer.wire)
    assert gzip.decompress(sent) == b"text " * 99
    assert header(answer.headers, "content-length") == str(len(sent))


def test_an_empty_body_is_still_encoded():
    assert brotli.decompress(b"".join(prepare(encoding="br").wire)) == b""


@pytest.mark.parametrize("case", [{"method": "HEAD"}, {"status": 304}])
def test_headers_about_a_body_that_is_not_sent_stay(case):
    headers = (("content-length", "512"), ("x-amz-crc32", "77"))
    answer = prepare(headers=headers, **case)
    assert (answer.headers, answer.wire) == (headers, [])


@pytest.mark.parametrize(("recorded", "sent"), [("100", "100"), ("3", "5"), ("many", "5")])
def test_a_body_that_was_cut_off_still_looks_cut_off(recorded, sent):
    answer = prepare(b"half", (("content-length", recorded),), ending="dropped")
    assert header(answer.headers, "content-length") == sent


def test_checksums_are_those_of_the_bytes_sent():
    names = ("Content-MD5", "x-amz-crc32", "x-amz-checksum-sha256")
    answer = prepare(b"old", tuple((name, "stale") for name in names), swaps={b"old": b"new"})
    assert [value for _, value in answer.headers] == [
        base64.b64encode(hashlib.md5(b"new").digest()).decode(),
        str(zlib.crc32(b"new")),
        base64.b64encode(hashlib.sha256(b"new").digest()).decode(),
    ]


@pytest.mark.parametrize(("value", "status"), [("AAAAAA==-3", 200), ("AAAAAA==", 206)])
def test_a_checksum_of_something_else_stays(value, status):
    headers = (("x-amz-checksum-crc32", value),)
    assert prepare(b"part", headers, status=status).headers == headers


def test_a_websocket_is_accepted_for_the_live_key():
    asked = (("Sec-WebSocket-Key", "bGl2ZQ=="),)
    answer = prepare(headers=(("Sec-WebSocket-Accept", "stale"),), status=101, asked=asked)
    assert answer.headers == (("Sec-WebSocket-Accept", accept_key("bGl2ZQ==")),)


def test_a_miss_carries_its_message_and_asks_for_no_retry():
    miss = answers.miss("not recorded: «é»")
    assert (miss.status, header(miss.headers, "x-should-retry")) == (400, "false")
    assert json.loads(miss.body.read())["error"]["message"] == "not recorded: «é»"
    assert header(miss.headers, "content-length") == str(miss.body.size)
