import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_runner.trace.redaction import key_shapes, shapes
from replay_runner.trace.redaction.stand_ins import StandIns
from replay_runner.trace.redaction.vault import Vault

NAME = b"REPLAY_SECRET_KEY"
RANDOM, HEX = "q7Lm2Xv9Rt4Kp8Zs1Wd6b3Nc8Hy5Jf0Ga7Ue2Qi9", "9f86d081884c7d659a2feaa0c55ad015"


@pytest.mark.parametrize(
    ("secret", "shape"),
    [
        (f"sk-ant-api03-{RANDOM}", "sk-ant-api03-{m40}"), (f"acme_live_{HEX}", "acme_live_{h32}"),
        (f"{RANDOM}/+a=", "{m43}="), (f"12345678:{RANDOM}", "{d8}:{m40}"), ("sk-fake", "sk-{a8}"),
        ("Correct-Horse-Battery-9", "{p23}"), ("correct-horse-battery", "{p21}"), ("4711", "{d12}"),
        ("sesame", "{a8}"),
    ],
)  # fmt: skip
def test_a_generated_key_shows_its_parts_and_a_password_does_not(secret, shape):
    assert shapes.describe(secret.encode()) == shape


@given(st.binary(min_size=1, max_size=80) | st.text("ab19_-.:=/{}", min_size=1).map(str.encode))
def test_any_secret_has_a_stand_in_that_needs_no_quoting(secret):
    stand_in = shapes.make(NAME, shapes.describe(secret))
    assert re.fullmatch(rb"[\w.:|=!~-]{8,}", stand_in)
    assert len(stand_in) == len(secret) or len(secret) < 16


@pytest.mark.parametrize(
    "shape",
    ["", "{m99999}{m99999}", "hmac md4 X y", "key pkcs8 rsa x", "fernet X 1 !", "{m1}", "é{m9}"],
)
def test_a_forged_shape_leaves_the_placeholder(shape):
    assert StandIns(Vault(b"", {}), {NAME: shape}).data(NAME) == NAME


@pytest.mark.parametrize(
    "text",
    [
        f"dop_v1_{HEX}{HEX}", f"shpat_{HEX}", f"lin_api_{RANDOM}", f"glsa_{RANDOM}", f"dapi{HEX}",
        f"abc8Q~{RANDOM[:33]}", f"https://api.telegram.org/bot123456789:AA{RANDOM[:33]}/getMe",
        f"https://discord.com/api/webhooks/123456/{RANDOM}", f"hvs.{RANDOM}", f"task-sk-{RANDOM}",
        f"https:\\/\\/hooks.slack.com\\/services\\/T01\\/B02\\/{RANDOM[:24]}",
    ],
)  # fmt: skip
def test_a_key_is_found_by_its_shape(text):
    [key] = key_shapes.find(f'"{text}"'.encode())
    assert key.decode() in text and (RANDOM[:20].encode() in key or HEX.encode() in key)


def test_a_prefix_inside_an_image_is_no_key():
    assert not list(key_shapes.find(f"{RANDOM}{RANDOM}/AIza{RANDOM}".encode()))
