"""Values under a telling name, in the texts that agents send, read and write."""

import json

import pytest

from replay_runner.config import RedactSettings
from replay_runner.redaction.redactor import Redactor
from replay_runner.redaction.stand_ins import StandIns, shapes_in

VALUES = ["Correct-Horse-Battery", "swordfish", "hunter2", "s3cr3t!", "Zx9/kQ+w7Lm2=="]
PLACES = [
    '{"password": "@@"}', '{"apiSecret":"@@"}', "{'db_password': '@@'}", '{"Passphrase" : "@@"}',
    "<SecretAccessKey>@@</SecretAccessKey>", '<wsse:Password Type="text">@@</wsse:Password>',
    "<password><![CDATA[@@]]></password>", '<server password="@@"/>', 'password = "@@"',
    "DB_PASSWORD=@@\nUSER=ann", "  12\texport SSHPASS=@@\n", "db:\n  password: @@\n  port: 5",
    "Server=db;PWD=@@;UID=sa", "host=db password=@@ port=5", "user=ann&password=@@&next=1",
    'name="client_secret"\r\n\r\n@@\r\n--boundary', "Password: @@\n",
]  # fmt: skip


def redactor(earlier=None):
    return Redactor(b"salt", RedactSettings(), earlier)


def nested(text, depth):
    return nested(json.dumps({"text": text}), depth - 1) if depth else text


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("place", PLACES)
def test_a_value_goes_whatever_it_looks_like_and_its_stand_in_leads_back(place, depth):
    for value in VALUES if "\r" not in place or not depth else ():
        recording, replay = redactor(), redactor({})
        stored = recording.text(nested(place.replace("@@", value), depth))
        [placeholder] = shapes_in(recording.vault)
        assert stored == nested(place.replace("@@", placeholder.decode()), depth), value
        given = StandIns(replay.vault, shapes_in(recording.vault)).text(stored)
        assert "REPLAY" not in given and replay.text(given) == stored


@pytest.mark.parametrize(
    "text",
    [
        "def login(user: str, password: str) -> None:\n    self.password = password\n",
        "connect(user=user, password=password, token=token)", "password = getpass()\n",
        'name = input("Password: ") + "x"', 'if password == "hunter2x":', "password: Optional[str]\n",
        'DB_PASSWORD=os.environ["DB_PASSWORD"]', "const user = {\n  password: userPassword\n}",
        'def test_short():\n    assert not valid({"password": "short"})', 'f"password={password}"',
        'url = "?password=" + password + "&a=1"', "interface A {\n  password: string;\n}",
        '{"password": "This field is required."}', '{"password": "********"}', '{"secret": false}',
        '{"password": {"type": "string"}}', '{"key": "PROJ-1234abc"}', '{"token": "Hello"}',
        '{"signature": "EqQBCkYIARgCIkA9x7Lm2Xv9Rt4Kp8Zs1Wd6"}', "PWD=/home/ann\n", "<password>",
        '{"next_page_token": "q7Lm2Xv9Rt4Kp8Zs1Wd6"}', "Your password: choose a long one\n",
        'ACCESS_TOKEN = "access_token"\nclass A:', "secret: ${{ secrets.DEPLOY }}\n",
    ],
)  # fmt: skip
def test_code_and_ordinary_fields_stay(text):
    for depth in 0, 1:
        assert redactor().text(nested(text, depth)) == nested(text, depth)


def test_a_word_is_replaced_only_where_it_stands_alone():
    made = redactor()
    made.text('{"password": "dragon"}')
    assert made.text("dragonfly, snapdragon") == "dragonfly, snapdragon"
    assert "dragon" not in made.text("a\\ndragon, %20dragon.")


@pytest.mark.parametrize(
    "unit",
    [
        'password="',
        "password=",
        "<password>",
        "password: a ",
        'password=\\"\\',
        "sig=a&",
        "eyJ.eyJ",
    ],
)
def test_hostile_text_is_got_through(unit):
    """At this size, a quadratic search would not end."""
    text = unit * (300_000 // len(unit))
    assert "swordfish" not in redactor().text(f'{text}\n{{"password": "swordfish"}}')
