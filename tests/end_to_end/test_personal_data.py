"""Personal data is kept out of a trace on request, and the run still replays."""

import json
import sqlite3

import pytest

from tests.support import gateway
from tests.support.stored import leaks, stored_bytes

EMAIL, PHONE, CARD = "jane.doe@example.com", "(415) 555-0132", "4242 4242 4242 4242"
AGENT = """
import re, sqlite3, sys, urllib.parse
email = re.search(r"[\\w.]+@[\\w.]+", sys.stdin.read())[0]
[phone] = sqlite3.connect("people.db").execute("SELECT phone FROM people WHERE email = ?", [email]).fetchone()
card = call("/cards?" + urllib.parse.urlencode({"owner": email}))["card"]
call("/charge", {"card": int(card.replace(" ", "")), "sms": "+1" + re.sub(r"\\D", "", phone)})
with urllib.request.urlopen(URL + "/say") as answer:
    print("".join(json.loads(line[5:])["text"] for line in answer if line.strip()))
print(f"{email:<30}| card ending {card[-4:]}")
open("receipt.txt", "w").write(f"{email} {phone}")
"""


def record_a_payment(project, server):
    with sqlite3.connect(project.root / "people.db") as database:
        database.execute("CREATE TABLE people (phone, email)")
        database.execute("INSERT INTO people VALUES (?, ?)", [PHONE, EMAIL])
    database.close()
    deltas = [
        f"data: {json.dumps({'text': d})}\n\n".encode() for d in ("To ja", EMAIL[2:9], EMAIL[9:])
    ]
    server.routes["/say"] = lambda request: request.stream(deltas)
    server.default = lambda request: {"card": CARD}
    assert EMAIL in project.record_python(AGENT, stdin=f"I am {EMAIL}\n").stdout
    assert server.requests[1].json() == {"card": 4242424242424242, "sms": "+14155550132"}


def test_a_redacted_run_replays_and_a_change_still_shows(project, server):
    project.write("replay.toml", '[redact]\npersonal = ["email", "phone", "card"]')
    record_a_payment(project, server)
    assert project.replay()["verdict"] == "identical"
    assert project.replay("--code", "current")["verdict"] == "identical"
    project.edit("agent.py", '"+1" + re.sub(r"\\D", "", phone)', '"+14155550199"')
    assert [d["path"] for d in project.diverges()] == ["sms"]
    values = ["jane.doe", "ne.doe@", "555-0132", "5550132", CARD, "4242424242424242"]
    assert leaks(stored_bytes(project.store), values) == []

    # The salt would lead from the pseudonym back to the address, so erasing takes that too.
    pseudonym = project.stdout_of("run").split()[1]
    project.env["REPLAY_KEY"] = "another key " * 4
    without_key = project.cli("erase", EMAIL, "--reason", "asked", status=1)
    assert "cannot be worked out without its key" in without_key.stdout + without_key.stderr
    del project.env["REPLAY_KEY"]
    project.cli("erase", EMAIL, "--reason", "asked")
    assert leaks(stored_bytes(project.store), [pseudonym]) == []
    assert project.replay()["verdict"] == "identical"


@pytest.mark.quick
def test_a_gateway_redacts_too_and_gc_leaves_its_open_episode(project, server):
    project.write("replay.toml", '[redact]\npersonal = ["email", "phone"]\n[retention]\ndays = 0')
    server.default = lambda request: {"phone": PHONE}
    with gateway.running(project, f"--upstream=shop={server.url}") as running:
        answer = running.client.post(
            "/shop/people", json={"email": EMAIL}, headers=gateway.run("one")
        )
        assert answer.json() == {"phone": PHONE}
        gateway.eventually((project.store / "traces/one/header.json").exists)
        kept = json.loads(project.cli("gc", "--json").stdout)["kept"]
        assert kept == [{"id": "one", "reason": "it is being written"}]
        assert running.end("one").complete
    assert b"@anon.zz" in b"".join((stored := stored_bytes(project.store)).values())
    assert leaks(stored, ["jane.doe", "555-0132"]) == []
