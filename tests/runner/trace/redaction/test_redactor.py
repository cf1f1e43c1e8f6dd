import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_runner.base.config import RedactSettings
from replay_runner.trace.redaction.redactor import Redactor

KEY = "q7Lm2Xv9Rt4Kp8Zs1Wd6"
OTHER = "b3Nc8Hy5Jf0Ga7Ue2Qi9"
BODY = "Zm9vYmFy1+/A" * 5
PEM = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY[::-1]}\n-----END PRIVATE KEY-----\n"


def redactor(earlier=None, **settings):
    return Redactor(b"salt", RedactSettings(**settings), earlier)


def knowing(**variables):
    made = redactor()
    made.learn_variables(variables.items())
    return made


def dotenv(text, earlier=None):
    made = redactor(earlier)
    made.learn_dotenv(text if isinstance(text, bytes) else text.encode())
    return made


@pytest.mark.parametrize(
    "form",
    [
        "sk-proj-{}", "sk-ant-api03-{}", "key=AIza{0}{0}&", "\\nghp_{0}{0}", "%20hf_{0}{0}",
        "sk_live_{}", "xoxb-{}", "eyJhbGciOiJIUzI1NiJ9.eyJleHAiOjF9.{}", "db://app:{}@host/x",
        '{{"access_token":"{}"}}', '{{"apiKey" : "{}"}}', '"{{\\"password\\": \\"{}\\"}}"',
        '{{"SessionToken":"a\\/{}\\u003d"}}', 'name="api_key"\r\n\r\n{}\r\n--boundary',
    ],
)  # fmt: skip
def test_a_secret_is_told_by_its_shape_or_field(form):
    made = redactor()
    once = made.text(form.format(KEY))
    assert KEY not in once
    assert made.text(once) == redactor().text(once) == once


@pytest.mark.parametrize(
    "text",
    [
        "task-force-alpha-2024-planning-notes", "sk-learn-compatible-estimator-guide",
        '{"token": "internationalization", "logprob": -0.1}', '{"api_key": "ANTHROPIC_API_KEY"}',
        '{"password": "enter your password 1"}', '{"max_tokens": "4096000000"}',
        "postgres://app:${DB_PASSWORD}@db/x", "http://localhost:8080/@user", "naïve \udcff text",
    ],
)  # fmt: skip
def test_ordinary_text_stays(text):
    assert redactor().text(text) == text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DEBUG", "1"), ("API_KEY", "test"), ("MAX_TOKENS", "100000000"),
        ("TOKENIZERS_PARALLELISM", "disabled-1"), ("MODEL", "claude-sonnet-4-5-20250929"),
        ("MODEL", "meta-llama/Llama-3.1-70B-Instruct"), ("TOKEN_URL", "https://id.test/token"),
        ("POSTGRES_PASSWORD", "postgres"), ("DB_PASSWORD", "password"), ("API_KEY", "${OTHER_KEY}"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "./keys/service.json"), ("TOKEN_TIMEOUT", "86400000"),
        ("TENANT", "3f2b8c1e-9a4d-4e6f-8b7a-1c2d3e4f5a6b"), ("AUTHOR", "someone-else"),
        ("S3_KEY", "reports/2024/q1.csv"), ("COST_PER_TOKEN", "0.000015"), ("EOS_TOKEN", "<|im_end|>"),
    ],
)  # fmt: skip
def test_a_harmless_variable_stays(name, value):
    line = f"{name}={value}\n"
    assert knowing(**{name: value}).text(line) == dotenv(line).text(line) == line


@given(st.text("ab1/+ &<\"\\é'!=", min_size=8).map(lambda text: f"x{text}9"))
def test_every_spelling_has_the_one_placeholder(secret):
    made, in_json = knowing(API_KEY=secret), json.dumps(secret)[1:-1]
    forms = [
        secret, quote(secret), quote_plus(secret), quote(secret, safe="!*'()"), in_json,
        json.dumps(secret, ensure_ascii=False)[1:-1], json.dumps(in_json)[1:-1],
        in_json.replace("&", "\\u0026").replace("<", "\\u003c"),
    ]  # fmt: skip
    assert {made.text(form) for form in forms} == {"REPLAY_SECRET_API_KEY"}
    encoded = base64.b64encode(secret.encode())
    assert base64.b64decode(made.data(encoded)) == b"REPLAY_SECRET_API_KEY"


@pytest.mark.parametrize(
    "line",
    [
        "ODBC=Driver={X};Uid=sa;Pwd={@@};", "DSN=app:@@@tcp(db.test:3306)/shop", "DBPASS=@@",
        "ORACLE=scott/@@@db.test:1521/orcl", "ADMIN_CREDS=admin:@@", "DB=postgres://app:@@#/x@db.test/x",
        "HEADERS=x-team=@@@@", "DSN=https://@@@@@sentry.test/1",
    ],
)  # fmt: skip
def test_a_credential_inside_a_variable(line):
    name, _, value = line.replace("@@", "Maple7Rock48").partition("=")
    assert "Maple7Rock48" not in knowing(**{name: value}).text(value)


def test_a_private_key_has_one_placeholder_in_a_file_and_in_json():
    made = redactor()
    in_file = made.text(PEM)
    assert BODY not in in_file and BODY[::-1] not in in_file
    assert made.text(json.dumps(PEM)) == json.dumps(in_file)


def test_a_url_password_is_the_same_secret_unquoted():
    made = redactor()
    url = made.text("db://app:p%40ss%2Fw0rd99@host")
    assert url == f"db://app:{made.text('p@ss/w0rd99')}@host" and "w0rd" not in url


@pytest.mark.parametrize("word", ["pw", "sunshine"])
def test_a_plain_url_password_is_replaced_only_in_the_url(word):
    url, rest = redactor().text(f"db://app:{word}@host connect({word}=1)").split()
    assert word not in url and rest == f"connect({word}=1)"


@pytest.mark.parametrize(
    "line",
    [
        "API_KEY={}", "export API_KEY='{}'", ' API_KEY = "{}" # live', "API_KEY={} # live",
        "A=1\r\nAPI_KEY={}\r\n", "A=1\rAPI_KEY={}\r", "\ufeffAPI_KEY={}", "API_KEY: {}",
        "API_KEY=`{}`", 'API_KEY="Bearer {}"', "API_KEY=zz-earlier-1\nAPI_KEY={}", 'API_KEY="{}',
        "API_KEY=“{}”", "API_KEY={}\u00a0",
    ],
)  # fmt: skip
def test_dotenv_dialects(line):
    assert dotenv(line.format(KEY)).text(KEY) == "REPLAY_SECRET_API_KEY"


@pytest.mark.parametrize(
    "line",
    ["# API_KEY={}", "SHOP={}", 'A="unclosed\nAPI_KEY={}\nB="x"', "HOOK=https://h.test/?token={}"],
)
def test_other_keys_in_a_dotenv_file(line):
    assert dotenv(line.format(KEY)).text(KEY).startswith("REPLAY_SECRET_")


def test_an_escaped_dotenv_value_is_known_both_ways():
    made = dotenv('PASSWORD="pa\\$\\$w0rd\\"x"')
    assert made.text('pa$$w0rd"x') == made.text('pa\\$\\$w0rd\\"x') == "REPLAY_SECRET_PASSWORD"


def test_a_utf16_file_is_redacted_and_stays_utf16():
    data = f"API_KEY={KEY}\r\n".encode("utf-16")
    assert dotenv(data).clean_file(data).decode("utf-16") == "API_KEY=REPLAY_SECRET_API_KEY\r\n"


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", KEY],
        [f"--token={KEY}"],
        [f"DB_PASSWORD={KEY}"],
        [f"https://h.test/?key={KEY}"],
    ],
)
def test_secrets_on_the_command_line(words):
    made = redactor()
    made.learn_command(["agent", *words, "--no-auth", "question-1", "--auth", "is it raining"])
    assert KEY not in made.text(KEY)
    assert made.text("question-1 is it raining") == "question-1 is it raining"


def test_different_secrets_under_one_name_stay_apart():
    made = knowing(API_KEY=KEY)
    made.learn_dotenv(f"API_KEY={OTHER}".encode())
    assert len({made.text(KEY), made.text(OTHER), KEY, OTHER}) == 4


@pytest.mark.parametrize("in_shell", [KEY, OTHER, "an-unrelated-key-1"])
def test_a_rotated_key_keeps_its_placeholder_whatever_the_shell_holds(in_shell):
    replay = redactor(dotenv(f"API_KEY={KEY}").vault.notes)
    replay.learn_variables([("API_KEY", in_shell)])
    replay.learn_dotenv(f"# API_KEY={KEY}\nAPI_KEY={OTHER}".encode())
    assert replay.text(OTHER) == "REPLAY_SECRET_API_KEY"
    assert KEY not in replay.text(KEY)


def test_swapped_keys_are_not_taken_for_rotated_ones():
    notes = dotenv(f"A_KEY={KEY}\nB_KEY={OTHER}").vault.notes
    assert dotenv(f"A_KEY={OTHER}\nB_KEY={KEY}", notes).text(OTHER) == "REPLAY_SECRET_B_KEY"


def test_patterns_hold_for_short_values_and_spare_placeholders():
    made = redactor(patterns=[r"pin (\d\d)", r"\b[0-9a-f]{12}\b|\d{3}", "(?i)kunde-[äö]+"])
    text = " ".join(f"pin {n}" for n in range(10, 99)) + " KUNDE-äÖ 123"
    once = made.text(text)
    assert [word for word in once.split() if not word.startswith("REPLAY_SECRET_")] == ["pin"] * 89
    assert made.text(once) == once


def test_a_secret_that_is_part_of_its_placeholder():
    made = knowing(SHOP_TOKEN="SHOP_TOK")
    assert made.text(made.text("SHOP_TOK")) == "REPLAY_SECRET_SHOP_TOKEN"


def test_names_hold_for_variables_flags_and_fields():
    made = redactor(names=["door", "ssn"])
    made.learn_variables([("DOOR", "4711")])
    made.learn_command(["agent", "--door", "0815"])
    assert made.text("4711") == "REPLAY_SECRET_DOOR"
    assert "0815" not in made.text("0815") and "078-05" not in made.text('{"SSN": "078-05-0000"}')


def test_a_kept_value_stays_in_the_replay_too():
    public, recording = f"AIza{KEY}{OTHER}", redactor(keep=["maps_key", "token"])
    recording.learn_variables([("A_KEY", public), ("MAPS_KEY", public)])
    text = f'{public} {{"token": "{KEY}"}}'
    assert recording.text(text) == text
    assert redactor(recording.vault.notes, keep=["maps_key", "token"]).text(text) == text


def test_a_key_at_the_end_of_a_repeated_history_is_found():
    made, history = redactor(), '{"content": "some words"}, ' * 3000
    made.text(history)
    assert KEY not in made.text(f"{history}sk-{KEY}")


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "sk-"), ("", "eyJ"), ("", ".eyJaaaa"), ("PRIVATE KEY-----", " "), ("", "SG.a"),
        ("PRIVATE KEY-----A", "\\n"), ("", "PRIVATE KEY-----A "), ("", "://a:"), ("A=b", " "),
        ('"token":"', "a"), ("", '"token":"'), ("data: ", '"a":"\\"'), ("", 'A="\\"\n'), ("", "\n"),
        ("KEY=", "1a"), ("KEY=", "a."), ("KEY=", "$("), ("KEY=", "Ab"), ("", "A"), ("", "A_"),
        ("X=://?", "a"), ("", "#"), ("X=", "a"), ("", "A='\n"),
    ],
)  # fmt: skip
def test_hostile_text_is_got_through(start, unit):
    """At this size, a quadratic pattern would not end."""
    text = start + unit * (400_000 // len(unit))
    made = dotenv(text)
    assert not made.is_secret_name(text + "_FILE")
    assert made.text(f"{text}\n sk-{KEY}").endswith(made.text(f"sk-{KEY}"))


def test_a_body_with_thousands_of_secrets():
    body = json.dumps([{"token": f"t{n:07}x{n}"} for n in range(5000)])
    tokens = {item["token"] for item in json.loads(redactor().text(body))}
    assert len(tokens) == 5000 and all(token.startswith("REPLAY_SECRET_") for token in tokens)
