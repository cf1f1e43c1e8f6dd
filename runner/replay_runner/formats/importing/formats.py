"""Tells a file's format from its content, and reads it."""

import re
from typing import Any

from replay_runner.formats.importing import documents, flows, har, limits, normalize, vcr
from replay_runner.formats.importing.normalize import Reading
from replay_runner.formats.importing.spans import atif, langfuse, langsmith, otlp, protobuf, steps

_UNKNOWN = (
    "is in no format that can be imported. Those are VCR cassettes, HAR, mitmproxy flows, "
    "OTLP, Langfuse's and LangSmith's JSON, ATIF, and bundles from `replay export`."
)
_OF_ONE_DOCUMENT = (
    (har.recognises, har.read),
    (vcr.recognises, vcr.read),
    (atif.recognises, atif.read),
)
_CASSETTE_KEY = re.compile(r"""^[ "']*(?:http_interactions|interactions|requests)["' ]*:""", re.M)


def no_spans() -> limits.Unreadable:
    return limits.Unreadable("holds no spans, so there is no trace to choose. Leave out --only.")


def unzipped(data: bytes) -> bytes:
    if not data.startswith(normalize.GZIP):
        return data
    if (plain := limits.Unpacker().unpack("gzip", data)) is None:
        raise limits.corrupt("its gzip stream is damaged or cut off")
    return plain


def _documents(data: bytes) -> list[Any]:
    text = documents.text_of(data)
    if not text.strip():
        raise limits.Unreadable("is empty. Check that its recorder has finished writing it.")
    if text.startswith("version https://git-lfs"):
        raise limits.Unreadable("is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    if start := re.match(r"\s*(```|//|/\*)", text):
        what = "a Markdown fence" if start[1] == "```" else "a comment"
        raise limits.Unreadable(f"starts with {what}. Leave only the recording in the file.")
    if text.lstrip()[:1] in "{[":
        found = list(documents.json_documents(text))
    else:
        found = documents.yaml_documents(text) if _CASSETTE_KEY.search(text) else []
    return [item for each in found for item in (each if isinstance(each, list) else [each])]


def _read(data: bytes, only: str) -> Reading:
    if flows.recognises(data):
        return flows.read(data)
    found = protobuf.documents(data) if protobuf.recognises(data) else _documents(data)
    for name, spans in (("otlp", otlp), ("langsmith", langsmith), ("langfuse", langfuse)):
        if found and spans.recognises(found[0]):
            if not all(map(spans.recognises, found)):
                raise limits.corrupt(f"only some of its documents are {name}")
            reading = steps.read(name, spans.spans(found), only)
            if sign := spans.missing(found):
                reading.lacks_content(f"it is partial: {sign}")
            return reading
    for recognises, read_one in _OF_ONE_DOCUMENT:
        if found and recognises(found[0]):
            if len(found) > 1:
                raise limits.Unreadable("holds several recordings. Save each as its own file.")
            return read_one(found[0])
    raise limits.Unreadable(_UNKNOWN)


def read(data: bytes, only: str = "") -> Reading:
    try:
        reading = _read(data, only)
    except RecursionError:  # aliases and JSON within JSON add to the depth that was checked
        raise limits.too_deep() from None
    if only and ("wire" not in reading.lacks or reading.source == "atif"):
        raise no_spans()
    return reading
