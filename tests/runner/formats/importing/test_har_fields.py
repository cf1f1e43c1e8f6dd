"""What HAR 1.2 says of each field, in the files that we read and in those that we write."""

import base64
import gzip
import json
from urllib.parse import parse_qsl

import pytest

from replay_mocks.exchange import header
from replay_runner.base.errors import InputError
from replay_runner.formats.exporting import har as har_export
from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from tests.support.importing import har, har_entry, imported, store_in
from tests.support.stored import exchange, leaks, stored_bytes, write_trace

FORM = "application/x-www-form-urlencoded"


def read(folder, **entry):
    result = imported(folder, har(har_entry(**entry)))
    return result.trace.of_type(Http)[0], result.document()["replayable"]


def test_a_form_is_known_by_its_mime_type_and_its_parameters_are_plain_text(tmp_path):
    fields = {"q": "1+1 is 100%25", "password": "correct-horse"}
    form = {"mimeType": FORM, "params": [{"name": k, "value": v} for k, v in fields.items()]}
    request = read(tmp_path, request={"method": "POST", "postData": form})[0].request
    assert header(request.headers, "content-type") == FORM
    assert dict(parse_qsl(request.body.read().decode()))["q"] == fields["q"]
    assert leaks(stored_bytes(store_in(tmp_path).root), [fields["password"]]) == []


def test_the_charset_may_be_only_in_the_mime_type(tmp_path):
    content = {"text": "Zürich", "size": 6, "mimeType": "text/plain; charset=iso-8859-1"}
    response = read(tmp_path, response={"content": content})[0].response
    assert (response.body.read(), response.headers[0][1]) == (b"Z\xfcrich", content["mimeType"])


def test_a_redirect_needs_no_body_and_its_target_may_be_only_in_its_field(tmp_path):
    moved = {"status": 302, "redirectURL": "/b", "content": {"size": 80, "mimeType": "x-unknown"}}
    made, is_replayable = read(tmp_path, response=moved)
    assert is_replayable and dict(made.response.headers) == {
        "location": "/b",
        "content-length": "0",
    }


def test_a_body_that_was_received_and_not_saved_is_missed(tmp_path):
    assert not read(tmp_path, response={"bodySize": 80, "content": {"size": -1}})[1]


def test_content_is_not_decoded_a_second_time(tmp_path):
    file = gzip.compress(b"rows", mtime=0)
    text = base64.b64encode(file).decode()
    response = {
        "headers": [{"name": "Content-Encoding", "value": "gzip"}],
        "content": {"text": text, "encoding": "base64", "mimeType": "application/gzip"},
    }
    assert read(tmp_path, response=response)[0].response.body.read() == file


def test_another_tools_own_field_does_not_make_a_file_corrupt(tmp_path):
    made, _ = read(tmp_path, response={"status": 0}, _error={"code": "ECONNRESET"})
    assert made.ending == "dropped" and "ECONNRESET" in made.error


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"log": {"version": "2.0", "entries": []}}, "Save it as HAR 1.2"),
        (har(har_entry(response={"content": {"text": "6869", "encoding": "hex"}})), "not base64"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, document, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, document)


def test_an_export_marks_its_own_fields_and_reads_back(tmp_path):
    inbound = exchange(1, b"\xff\0", b"\xfe").model_copy(update={"inbound": True})
    write_trace(store := Store(tmp_path / "origin"), events=[inbound])
    list(har_export.write(store.open("run"), path := tmp_path / "run.har"))
    [entry] = json.loads(path.read_text())["log"]["entries"]
    assert entry["request"]["postData"] == {"mimeType": "", "text": "/wA=", "_encoding": "base64"}
    assert entry["response"]["bodySize"] == entry["response"]["content"]["size"] == 1
    [again] = imported(tmp_path, path).trace.of_type(Http)
    assert (again.inbound, again.request, again.response.body.read()) == (
        True,
        inbound.request,
        b"\xfe",
    )
