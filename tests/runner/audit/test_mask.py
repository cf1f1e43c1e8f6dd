import base64
import html
import json
import unicodedata
from urllib.parse import quote, quote_plus

import pytest

from replay_mocks.codecs import eventstream
from replay_runner.audit.mask import Doubt, Mask

VALUES = ["Jane Doe", "jane+shop@example.com", "Zoë O'Brien", "山田太郎", "+1 415 555 0132", "Пётр"]


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("frame", ["{}", "Dear\n{},", "a <{}> b", "\x1b[1m{}\x1b[0m"])
def test_every_spelling_gets_that_spelling_of_one_stand_in(value, frame):
    mask = Mask([value])
    stand_in = mask.text(value)
    assert stand_in != value and len(stand_in.encode()) == len(value.encode())
    for spell in (json.dumps, lambda t: json.dumps(json.dumps(t)), quote, quote_plus, html.escape):
        masked = mask.text(spell(frame.format(value)))
        assert masked.lower() == spell(frame.format(stand_in)).lower()


@pytest.mark.parametrize(
    "stored",
    [
        "ZOË O'BRIEN".encode(), "zoë o'brien".encode(), "Zoë O'Brien".encode("latin-1"),
        "Zoë O'Brien".encode("utf-16"), unicodedata.normalize("NFD", "Zoë O'Brien").encode(),
        base64.b64encode("Zoë O'Brien".encode()), "\0\7abZoë O'Briencd".encode(), b'{"n": 14155550132}',
    ],
)  # fmt: skip
def test_other_forms_are_found(stored):
    masked = Mask(["Zoë O'Brien", "+1 415 555 0132"]).data(stored)
    assert masked != stored and len(masked) == len(stored)


def test_spellings_that_differ_in_case_still_differ():
    mask = Mask(["jane doe"])
    lower, mixed = mask.text("jane doe"), mask.text("jAne Doe")
    assert mixed != lower == mixed.lower() != "jane doe"


@pytest.mark.parametrize("text", ["Hannah", "Annals", "jo.ann@x.com", "joann@x.com", "147110"])
def test_other_people_stay_and_the_user_is_told(text):
    mask = Mask(["Anna", "ann@x.com", "4711"])
    assert mask.text(text) == text
    assert mask.doubts == {Doubt.WITHIN_WORDS}


def test_deltas_in_binary_frames_keep_valid_checksums():
    frames = [
        eventstream.frame({}, json.dumps({"text": t}).encode()) for t in ("Hi Ja", "ne D", "oe!")
    ]
    mask = Mask(["Jane Doe"])
    masked, rest = eventstream.split(mask.data(b"".join(map(eventstream.encode, frames))))
    said = "".join(json.loads(frame.payload)["text"] for frame in masked)
    assert (said, rest) == (f"Hi {mask.text('Jane Doe')}!", b"")
