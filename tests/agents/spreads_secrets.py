"""Reads secrets from each of the places named in plan.json, and puts each into other places."""

import base64
import gzip
import json
import os
import re
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

from web import URL, call, chat

HOME = Path.home()


def fetch(path):
    with urllib.request.urlopen(URL + path) as answer:
        data = answer.read()
        return answer.headers, gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data


def after(label, text):
    return re.search(re.escape(label) + r"([^\s;<@\"]+)", text)[1]


def streamed():
    lines = fetch("/stream")[1].decode().split("\n\n")
    return after("DB_PASSWORD=", "".join(json.loads(line[6:])["delta"] for line in lines if line))


SOURCES = {
    "variable": lambda: os.environ["SHOP_PASSWORD"],
    "connection string": lambda: after("Password=", os.environ["DATABASE"]),
    "url": lambda: after("ann:", os.environ["BROKER_URL"]),
    "flag": lambda: sys.argv[2],
    "dotenv": lambda: after("MAIL_PASSWORD=", Path(".env").read_text()),
    "tracked settings": lambda: json.loads(Path("settings.json").read_text())["db"]["password"],
    "netrc": lambda: after("password ", (HOME / ".netrc").read_text()),
    "yaml": lambda: after("password: ", (HOME / ".config/shop/shop.yml").read_text()),
    "stdin": lambda: json.loads(input())["password"],
    "json answer": lambda: json.loads(fetch("/json")[1])["apiSecret"],
    "xml answer": lambda: after("<SecretAccessKey>", fetch("/xml")[1].decode()),
    "cookie": lambda: after("session=", fetch("/cookie")[0]["Set-Cookie"]),
    "stream": streamed,
    "tool output": lambda: after(
        "PASSWORD=", subprocess.check_output(["cat", "../out"], text=True)
    ),
}


def commit(secret):
    Path("committed.txt").write_text(secret)
    subprocess.run(["git", "add", "committed.txt"], check=True)
    subprocess.run(["git", "commit", "-qm", f"Use {secret} from now on"], check=True)


def append(path, secret):
    with open(path, "a") as file:
        file.write(f"it is {secret} today\n")


def encoded(text):
    return base64.b64encode(text.encode()).decode()


SINKS = {
    "header": lambda s: call("/use", headers={"X-Anything": s}),
    "basic": lambda s: call("/use", headers={"Authorization": "Basic " + encoded(f"ann:{s}")}),
    "query": lambda s: call("/use?" + urllib.parse.urlencode({"q": s})),
    "path": lambda s: call("/use/" + urllib.parse.quote(s, safe="")),
    "prompt": lambda s: chat(json.dumps({"note": f"try {s} next"})),
    "base64": lambda s: call("/use", {"raw": encoded(f"Dear Ann, use {s} now.")}),
    "stdout": lambda s: print("got", s, flush=True),
    "stderr": lambda s: print("got", s, file=sys.stderr),
    "file": lambda s: append("notes.txt", s),
    "file in home": lambda s: append(HOME / "notes.txt", s),
    "file name": lambda s: Path(f"seen {s} here").touch(),
    "argument": lambda s: subprocess.check_output(["/bin/echo", s]),
    "commit": commit,
}

if __name__ == "__main__":
    for source, sinks in json.loads(Path("plan.json").read_text()):
        secret = SOURCES[source]()
        for sink in sinks:
            SINKS[sink](secret)
