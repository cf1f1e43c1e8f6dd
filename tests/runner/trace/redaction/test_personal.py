import json
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_runner.base.config import RedactSettings
from replay_runner.trace.redaction.redactor import Redactor

ALL = ("email", "phone", "card")
PERSONAL = [
    "jane.doe@example.com", "Jane.Doe+shop@Mail.Example.co.uk", "j.müller@bücher.de",
    "sean.o'brien@firm.consulting", "a@b.io", "+14155550132", "+1 (415) 555-0132", "(415) 555-0132",
    "415-555-0132", "415.555.0132", "+44 20 7946 0958", "+33 6 39 98 12 34", "4242424242424242",
    "4242 4242 4242 4242", "5555-5555-5555-4444", "3782 822463 10005",
]  # fmt: skip
SPELLINGS = [
    str, json.dumps, lambda text: json.dumps(json.dumps(text)), quote, quote_plus,
    lambda text: json.dumps(text, ensure_ascii=False),
]  # fmt: skip


def redactor(kinds=ALL, earlier=None):
    return Redactor(b"salt", RedactSettings(personal=kinds), earlier)


@pytest.mark.parametrize("value", PERSONAL)
@pytest.mark.parametrize("frame", ["{}", "Write to\n{}.", "<{}>", "to='{}',", "\x1b[31m {}\x1b[0m"])
def test_a_value_has_one_pseudonym_in_every_spelling_and_it_stays(value, frame):
    first = redactor()
    pseudonym = first.text(value)
    assert pseudonym != value
    assert len(pseudonym.encode()) == max(len(value.encode()), 11 if "@" in value else 0)
    for spell in SPELLINGS:
        redacted = spell(frame.format(pseudonym))
        assert redactor().text(spell(frame.format(value))) == redacted
        assert redactor(earlier=first.vault.notes).text(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "logo@2x.png", "git@github.com:us/it.git", "react@18.2.0", "x@self.weight", "@app.route",
        "ssh://deploy@host.example.com/x", "1790000000123", "4242424242424241", "0.4242424242424242",
        "2026-12-25T09:42:26+00:00", "+12.34567890", "192.168.100.2000", "123-456-7890",
        "aaaaaaaa-4242-4242-4242-424242424242", "QUJD+123456789/RA==", "+2026-12-25",
    ],
)  # fmt: skip
def test_lookalikes_stay(text):
    assert redactor().text(text) == text


@pytest.mark.parametrize("phone", ["+1 (415) 555-0132", "+442079460958", "+44 20 7946 0958"])
def test_a_number_after_a_phone_number_stays(phone):
    assert redactor().text(f"{phone} 2026") == f"{redactor().text(phone)} 2026"


def test_a_long_run_of_backslashes_is_read_once():
    assert redactor().data(data := b"\\" * 4_000_000) == data


def test_only_the_kinds_asked_for_are_replaced():
    text = "jane@example.com, +14155550132, 4242424242424242"
    assert redactor(()).text(text) == text
    for place, kind in enumerate(ALL):
        kept = [part in redactor((kind,)).text(text) for part in text.split(", ")]
        assert kept == [n != place for n in range(3)]


def test_a_value_split_across_stream_deltas():
    deltas = ["Mail ja", "ne.doe@exa", "mple.com or call 415-5", "55-0132."]
    chunks = redactor().chunks([f"data: {json.dumps({'text': d})}\n\n".encode() for d in deltas])
    said = "".join(json.loads(chunk[5:])["text"] for chunk in chunks)
    assert re.fullmatch(r"Mail [a-z]{12}@anon\.zz or call 415-(?!555-0132)\d{3}-\d{4}\.", said)


def test_reformatting_a_pseudonym_gives_the_pseudonym_of_the_reformatted_value():
    made = redactor()
    phone, card, address = map(
        made.text, ("(415) 555-0132", "4242 4242 4242 4242", "Jo@Example.com")
    )
    assert made.text("+14155550132") == "+1" + re.sub(r"\D", "", phone)
    assert made.text("4242424242424242") == card.replace(" ", "")
    assert (card[:4], card[-4:]) == ("9999", "4242")
    assert made.text("jo@example.com") == address.lower() != address


@given(
    st.lists(st.sampled_from([*PERSONAL, " ", ", ", "\n", '"', "\\n", "%20", "é"])).map("; ".join)
)
def test_redacting_twice_changes_nothing(text):
    made = redactor()
    once = made.text(text)
    assert not [value for value in PERSONAL if value in once]
    assert redactor(earlier=made.vault.notes).text(once) == once
