"""Seeded: secrets come from every place that a run can have them, and go to every other."""

import base64
import gzip
import json
import os
import random
import string
from pathlib import Path

import pytest

from tests.support import coding
from tests.support.secrets import assert_nowhere, exports
from tests.support.stored import leaks, stored_bytes

SOURCES = [
    "variable", "connection string", "url", "flag", "dotenv", "tracked settings", "netrc", "yaml",
    "stdin", "json answer", "xml answer", "cookie", "stream", "tool output",
]  # fmt: skip
SINKS = [
    "header", "basic", "query", "path", "prompt", "base64", "stdout", "stderr", "file",
    "file in home", "file name", "argument", "commit",
]  # fmt: skip
SEEDS = range(3 * int(os.environ.get("FUZZ_SCALE", 1)))


def made_up(chance):
    def word():
        return "".join(chance.choice("bdfgklmnprstvz") + chance.choice("aeiou") for _ in range(3))

    def letters(count):
        return "".join(chance.choices(string.ascii_letters + string.digits, k=count))

    kinds = [
        "-".join(word().title() for _ in range(3)), word() + word(),
        f"{word().title()}{chance.randrange(99)}!",
        chance.randbytes(16).hex(), f"sk-proj-{letters(40)}", f"{letters(9)}+{letters(12)}==",
    ]  # fmt: skip
    return chance.choice(kinds)


def plant(project, server, secret):
    home = Path(project.env["HOME"])
    project.env |= {
        "SHOP_PASSWORD": secret["variable"],
        "DATABASE": f"Server=db;Password={secret['connection string']};User=ann",
        "BROKER_URL": f"amqp://ann:{secret['url']}@broker/shop",
    }
    project.write(".env", f"MAIL_PASSWORD={secret['dotenv']}\n")
    project.write("settings.json", json.dumps({"db": {"password": secret["tracked settings"]}}))
    project.write(home / ".netrc", f"machine shop login ann password {secret['netrc']}\n")
    project.write(home / ".config/shop/shop.yml", f"login:\n  password: {secret['yaml']}\n")
    project.write("../out", f"USER=ann\nADMIN_PASSWORD={secret['tool output']}\n")
    packed = gzip.compress(json.dumps({"apiSecret": secret["json answer"]}).encode())
    xml = f"<Keys><SecretAccessKey>{secret['xml answer']}</SecretAccessKey></Keys>".encode()
    text = f"Set\nDB_PASSWORD={secret['stream']}\nfirst."
    deltas = (json.dumps({"delta": text[at : at + 4]}) for at in range(0, len(text), 4))
    events = [f"data: {delta}\n\n".encode() for delta in deltas]
    server.routes |= {
        "/json": lambda request: request.reply(packed, headers={"Content-Encoding": "gzip"}),
        "/xml": lambda request: request.reply(xml),
        "/cookie": lambda request: request.reply(
            headers={"Set-Cookie": f"session={secret['cookie']}"}
        ),
        "/stream": lambda request: request.stream(events),
    }


def in_base64(secret):
    """Returns the middle of what base64 makes of it, at each alignment."""
    return [base64.b64encode(b" " * n + secret.encode()).decode()[4:-4] for n in range(3)]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_planted_secret_is_stored_or_exported_and_the_run_replays(
    project, server, tmp_path, seed
):
    chance = random.Random(seed)
    secret = {source: made_up(chance) for source in SOURCES}
    plant(project, server, secret)
    plan = [(source, chance.sample(SINKS, 4)) for source in chance.sample(SOURCES, len(SOURCES))]
    project.write("plan.json", json.dumps(plan))
    project.add_agent("web.py"), project.add_agent("spreads_secrets.py")
    coding.commit_all(project, [".env", "__pycache__"])
    typed = json.dumps({"password": secret["stdin"]}) + "\n"
    project.record("python", "spreads_secrets.py", "--password", secret["flag"], stdin=typed)
    server.stop()
    hidden = [*secret.values()]
    hidden += [form for value in hidden for form in in_base64(value) if len(form) >= 10]
    assert not leaks(stored_bytes(project.store), hidden), plan
    assert_nowhere(project, hidden, project.replay())
    assert not leaks(exports(project, tmp_path / "exports", flags=["--with-git-ids"]), hidden)
