"""Values under a telling name, in the texts that agents send, read and write."""

import base64
import json
import random
import re

import pytest

from replay_runner.base.config import RedactSettings
from replay_runner.trace.events import Command
from replay_runner.trace.redaction import columns
from replay_runner.trace.redaction.entries import redact_entry
from replay_runner.trace.redaction.project_words import ProjectWords
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.stand_ins import StandIns, shapes_in
from replay_runner.trace.snapshot import Item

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
        "# https://username:password@host.com:80/path", "SIGNATURE_HMAC = SIGNATURE_HMAC_SHA1\n",
        '{"errors":{"password":"too_short"}}', "test_auth.py::test_password: PASSED\n",
        "    api_key=_sdk.api_key,\n", "api_key=dynamic_api_key\n", "(0,t.jsx)(g,{accessToken:e,userRole:l})",
        "api_key: os.environ/OPENAI_API_KEY\n", 'ACCESS_TOKEN = "X-Xet-Access-Token"',
        '{"api_key": "sk-..."}',
        "    EllipticCurvePrivateKey | Ed25519PrivateKey,", '{"api_key": "your-api-key"}',
        '"generate-password": "1.7.1"', 'CHANGE_PASSWORD = "auth/change-password"',
        "user, password\nfirst, second_value\n", "from a import (\n  user,password,\n  getter,setter,\n)",
        "| name | password |\n|---|---|\n| rule | at least eight letters |\n", "id,key\n1,invoice-2024\n",
        'import sys\nprint("Missing API key, see the docs\\n")\n', "cmd,pwd\nls,/usr/share/doc\n",
        "id,user,reset_password\n1,ann,2026-01-02\n2,bob,pending\n",
        "Keys = (\n    RSAPrivateKey\n    | EllipticCurvePrivateKey\n    | Ed448PrivateKey\n)",
        "| id | integer |\n| password | text |\n| created | date |", "host,db\npassword,\ntimeout,30\n",
        '{"confirmPassword":"Confirm password","newPassword":"New password","apiKey":"API Key"}',
        '{"id": "https://a.test/secrets/notes/7", "value": "twelve-lamps"}', 'dsn := "%s:%s@tcp(%s)/shop"',
        "Rotate the API key 3f9a1c0b7e", "password reset.py:120: in test", 'get("API_KEY", "gpt-4o-2024")',
    ],
)  # fmt: skip
def test_code_and_ordinary_fields_stay(text):
    for depth in 0, 1:
        assert redactor().text(nested(text, depth)) == nested(text, depth)


@pytest.mark.parametrize(
    "place",
    [
        'API_KEY: str = "@@"', 'os.environ["SHOP_API_KEY"] = "@@"', 'get("SECRET_KEY", "@@")',
        'auth=("admin", "@@")', "- name: DB_PASSWORD\n    value: @@", "password: >-\n  @@",
        '<add key="SmtpPassword" value="@@" />', "<key>API_KEY</key>\n<string>@@</string>",
        "<name>fs.s3a.secret.key</name><value>@@</value>", '{"key":"api_key","value":"@@"}',
        '{"Name":"/prod/db/password","Type":"SecureString","Value":"@@"}', '{"api_keys":["@@"]}',
        '["--api-key","@@"]', "curl -u admin:@@ https://x.test", "ENV DB_PASSWORD @@", "API_TOKEN ?= @@",
        "define( 'DB_PASSWORD', '@@' );", "pass: '@@'", 'proxy_set_header Authorization "Bearer @@";',
        "requirepass @@", "WITH PASSWORD '@@'", "IDENTIFIED BY '@@'", "< Set-Cookie: sid=@@; HttpOnly",
        "root 12 mysql -uroot -p@@ shop", "**Password:** `@@`", "| api_key | @@ |", "/a;jsessionid=@@",
        '{"keyName":"key1","value":"@@"}', '{"keyName": "key2",\n "permissions": "FULL",\n "value": "@@"}',
        '\x1b[34;1m"password"\x1b[0m: \x1b[32m"@@"\x1b[0m',
    ],
)  # fmt: skip
def test_a_made_up_value_near_a_telling_name_goes_in_any_syntax(place):
    for value, depth in ("MapleRock7748!", 0), ("q7Lm2Xv9Rt4Kp8Zs1Wd6", 1):
        recording = redactor()
        stored = recording.text(nested(place.replace("@@", value), depth))
        [placeholder] = shapes_in(recording.vault)
        assert stored == nested(place.replace("@@", placeholder.decode()), depth)


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize(
    "table",
    [
        "user,password\nann,@@\nbob,%%", "\ufeffPassword;Name\r\n@@;Ann Lee\r\n%%;Bob\r\n",
        '"id","db_password","city"\n"1","@@","Hull, UK"\n"2","%%","York"\n',
        "user\tpasswd\nann\t@@\nbob\t%%\n", "| user | password |\n|---|---|\n| ann | @@ |\n| bob | %% |\n",
        "Straße,Cost ($),Password [Required]\rA,1,@@\rB,2,%%\r", "a,password,b\nann\n\nx,@@,y\r\nx,%%,y",
        "Here are the rows: id,password\n1,@@\n2,%%\n",
        "| **User** | **Password** |\n|-|-|\n| ann | `@@` |\n| b | %% |",
        "┌────┬───┐\n│ id │ password │\n├────┼───┤\n│ 1  │ @@ │\n├─┤\n│ 2  │ %% │\n",
        "<tr><th>id</th><th>password</th></tr>\n<tr><td>1</td><td>@@</td></tr><tr><td>2</td><td>%%</td></tr>",
        " id | password \n----+---------\n  1 | @@\n  2 | %%\n(2 rows)\n",
    ],
)  # fmt: skip
def test_the_values_of_a_column_with_a_telling_heading(table, depth):
    def filled(first, second):
        return nested(table.replace("@@", first).replace("%%", second), depth)

    recording = redactor()
    stored = recording.text(filled("swordfish", "Maple-Rock-77"))
    names = {secret: name.decode() for name, secret in recording.vault.secrets.items()}
    assert names.keys() == {b"swordfish", b"Maple-Rock-77"}
    assert stored == filled(names[b"swordfish"], names[b"Maple-Rock-77"])


@pytest.mark.parametrize(
    "table",
    ["user, password\nann, @@\n", "password\n@@\n", " password\n-----\n @@\n(1 row)\n",
     "id  password  city\n--  --------  ----\n1   @@  Hull\n", "a,password,b\nann,@@\n",
     "  id  password\n   1  @@\n"],
)  # fmt: skip
def test_where_it_may_be_no_table_only_a_made_up_value_goes(table):
    assert "Maple" not in redactor().text(table.replace("@@", "MapleRock77!"))
    assert "swordfish" in redactor().text(table.replace("@@", "swordfish"))


def deltas(**texts):
    """Two events, between which each text is cut."""
    halves = [{key: text[cut] for key, text in texts.items()} for cut in (slice(4), slice(4, None))]
    return [b"data: %b\n\n" % json.dumps(half).encode() for half in halves]


STREAM_READERS = {
    "body": lambda made, events: made.chunks(events),
    "messages": lambda made, events: made.messages(events),
    "file": lambda made, events: made.scan_file("events.log", b"".join(events)),
}


@pytest.mark.parametrize("read", STREAM_READERS.values(), ids=STREAM_READERS)
def test_the_separate_texts_of_a_stream_are_no_table(read):
    read(made := redactor(), deltas(reasoning="x-api-key", content="req7Hq29xLm4"))
    assert made.vault.secrets == {}


@pytest.mark.parametrize("read", STREAM_READERS.values(), ids=STREAM_READERS)
def test_a_table_in_one_text_of_a_stream_is_read(read):
    read(made := redactor(), deltas(role="assistant", content="password,user\nswordfish,ann\n"))
    assert list(made.vault.secrets.values()) == [b"swordfish"]


@pytest.mark.parametrize("name", ["x-api-key", "password", "--password"])
def test_the_headers_or_arguments_after_a_telling_name_are_no_column(name):
    later = ("Host", "localhost:35931", "X-Request", "Build77Run42x", "/tmp/replay-w09cz6ht/tmp")
    command = Command(step=1, at=0, arguments=("send", name, "$KEY", *later))
    assert redact_entry(redactor(), command).arguments[3:] == later


def test_a_table_in_one_argument_is_searched():
    command = Command(step=1, at=0, arguments=("printf", "user,password\nann,swordfish\n"))
    assert "swordfish" not in redact_entry(redactor(), command).arguments[1]


def test_a_host_and_its_port_are_no_made_up_value():
    assert redactor().text(listing := "api_key\nlocalhost:35931\n") == listing


def test_no_text_makes_the_search_fail():
    pieces = [
        "password",
        "key",
        ",",
        "|",
        '"',
        "\\",
        "n",
        "\n",
        "\r",
        " ",
        "</tr>",
        "</th>",
        "x9",
        "\0",
        "\xe2",
    ]
    draw = random.Random(14)
    for _ in range(3000):
        text = "".join(draw.choices(pieces, k=14)).encode("latin-1")
        assert all(value.strip() for _, value in columns.find(text, "unknown"))


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize(
    "answer",
    [
        '{"value":"@@","id":"https://kv.test/secrets/db/4387e9f3d6e14c459867679a90fd0f79","attributes":{}}',
        '{"name": "projects/1/secrets/db/versions/1", "payload": {"data": "%%"}}',
        '{"lease_id":"","lease_duration":0,"data":{"data":{"db":"@@"},"metadata":{"version":1}}}',
        "connecting to root:@@@tcp(db:3306)/shop",
    ],
)  # fmt: skip
def test_what_a_secret_manager_answers(answer, depth):
    def filled(value):
        encoded = base64.b64encode(value.encode()).decode()
        return nested(answer.replace("@@", value, 1).replace("%%", encoded), depth)

    recording = redactor()
    stored = recording.text(filled("MapleRock7748!"))
    [placeholder] = shapes_in(recording.vault)
    assert stored == filled(placeholder.decode())


@pytest.mark.parametrize(
    ("name", "line"),
    [(".curlrc", 'proxy = host:8080\nuser = "bob:@@"'), (".passwd-s3fs", "bucket:@@"),
     (".bundle/config", 'BUNDLE_GEMS__A__TEST: "bob:@@"'), (".cdsapirc", "url: https://a.test\nkey: 12:@@")],
)  # fmt: skip
def test_a_login_in_a_tools_file(name, line):
    recording, data = redactor(), line.replace("@@", "swordfish").encode()
    recording.scan_file(f"/home/ann/{name}", data)
    [placeholder] = shapes_in(recording.vault)
    assert recording.clean_file(data) == data.replace(b"swordfish", placeholder)


def test_a_phrase_that_the_code_has_too_is_replaced_only_under_its_name():
    recording, code = redactor(), b'print("Mot de passe".upper())'
    recording.words = ProjectWords(lambda: [(Item(path="agent.py", type="file"), code)])
    assert "Mot de" not in recording.text('{"password": "Mot de passe"}')
    assert recording.clean_file(code) == code


@pytest.mark.parametrize("key_id", ["AKIAQWERTYZXCVBNMLPH", "AKIAQWERTY7XCVBN2LPH"])
def test_of_an_aws_credential_only_the_keys_id_goes(key_id):
    scope = "/20260102/eu-west-1/s3/aws4_request, SignedHeaders=host"
    stored = redactor().text(f"AWS4-HMAC-SHA256 Credential={key_id}{scope}")
    assert re.fullmatch(f"AWS4-HMAC-SHA256 Credential=REPLAY_SECRET_[0-9a-f]+{scope}", stored)


def test_the_values_of_a_kubernetes_secret():
    text = "data:\n  db: TWFwbGVSb2NrNzc0OCE=\nkind: Secret\ntype: Opaque\n"
    assert "TWFwbGVS" not in redactor().text(text)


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
        "key ",
        "curl -",
        "kind: Secret ",
        "a,password\n",
        "password,",
    ],
)
def test_hostile_text_is_got_through(unit):
    """At this size, a quadratic search would not end."""
    text = unit * (100_000 // len(unit))
    assert "swordfish" not in redactor().text(f'{text}\n{{"password": "swordfish"}}')
