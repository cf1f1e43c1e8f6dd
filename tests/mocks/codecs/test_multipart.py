import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from replay_mocks.codecs.multipart import parse, without_boundary

KIND = "multipart/form-data; boundary=edge"
PART = b'--edge\r\nContent-Disposition: form-data; name="a"\r\n\r\none\r\n'
END = b"--edge--\r\n"


@given(content=st.binary())
def test_parts_are_read_as_a_client_wrote_them(content):
    fields = {"purpose": "vision", "photo": ("a.png", content, "image/png")}
    body, kind = encode_multipart_formdata(fields, "b0undary-0f-this-test")
    purpose, photo = parse(kind, body)
    assert (purpose.name, purpose.content) == ("purpose", b"vision")
    assert (photo.name, photo.content) == ("photo", content)
    assert photo.headers["content-type"] == "image/png"


def test_a_boundary_may_be_quoted():
    assert parse('multipart/mixed; BOUNDARY="edge"', PART + END)[0].content == b"one"


def test_a_file_name_is_not_the_name():
    body = PART.replace(b'name="a"', b'filename="f.txt"; name=b') + END
    assert parse(KIND, body)[0].name == "b"


def test_a_part_may_have_no_headers():
    assert parse(KIND, b"--edge\r\n\r\nbare\r\n" + END)[0].content == b"bare"


@pytest.mark.parametrize(
    "body",
    [
        b"preamble\r\n" + PART + END,
        PART + END + b"epilogue",
        PART,
        PART.replace(b"--edge", b"--edge and more") + END,
        PART.replace(b"\r\n\r\n", b"\r\nX: 1\r\nx: 2\r\n\r\n") + END,
        PART.replace(b"\r\n\r\n", b"\r\n") + END,
        b"",
    ],
)
def test_a_body_with_bytes_outside_its_parts_is_not_parsed(body):
    assert parse(KIND, body) is None


def test_only_the_boundary_is_taken_out_of_a_content_type():
    assert (
        without_boundary('multipart/related; boundary="a;b"; type=x') == "multipart/related; type=x"
    )
    assert parse("multipart/form-data", PART + END) is None
