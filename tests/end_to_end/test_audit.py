"""Signing, erasure and retention, through the commands and on a real run."""

import base64
import json
import subprocess

import pytest

from replay_runner.trace.store import Store
from tests.support.stored import leaks, stored_bytes, write_trace

PERSON = ["Jane Quilleran", "jq.private@example.com"]
AGENT = """
import sys, urllib.parse
name = sys.argv[1] if sys.argv[1:] else open("customer.txt").read()
email = call("/people?" + urllib.parse.urlencode({"name": name}))["email"]
call("/mail", {"to": email.upper(), "text": f"Dear {name},"})
print("wrote to", email)
"""


@pytest.mark.quick
def test_a_signed_run_is_erased_and_still_verifies_and_replays(project, server, tmp_path):
    key, public, report = tmp_path / "key", tmp_path / "key.pub", tmp_path / "report.json"
    server.default = lambda request: {"email": PERSON[1]}
    project.write("customer.txt", PERSON[0])
    project.record_python(AGENT)
    project.edit("agent.py", "Dear {name},", "Dear {name.split()[0]},")
    [group] = json.loads(project.cli("sweep", "--backend", "local", "--json", status=1).stdout)[
        "groups"
    ]
    assert "Quilleran" in group["detail"]
    replay_id = project.replay()["replay_id"]
    project.cli("keygen", key)
    assert "is not signed" in project.cli("verify", "run", "--key", public, status=1).stdout
    project.cli("sign", "last", "--key", key, "--report", report)

    signed = json.loads(report.read_text())
    said = signed["statement"]
    assert (said["verdict"], said["replay"]["id"]) == ("identical", replay_id)
    assert (said["sandbox"]["backend"], said["sandbox"]["limits"]["processes"]) == ("local", 8192)
    (tmp_path / "said").write_text(json.dumps(said, sort_keys=True, separators=(",", ":")))
    (tmp_path / "signature").write_bytes(base64.b64decode(signed["signature"]))
    openssl = "openssl pkeyutl -verify -pubin -inkey key.pub -rawin -in said -sigfile signature"
    assert b"Verified" in subprocess.run(openssl.split(), cwd=tmp_path, capture_output=True).stdout

    erase = "erase", "-", "--reason", "request 2291", "--actor", "dpo", "--json"
    values = "\ufeff" + "\r\n".join(PERSON)
    assert len(json.loads(project.cli(*erase, stdin=values, status=1).stdout)["left"]) == 2
    done = json.loads(project.cli(*erase, "--key", key, stdin=values).stdout)
    assert {"run", replay_id} <= set(done["erased"])
    assert project.cli("verify").stdout.count("signed by") == 2
    assert "identical" in project.cli("verify", "--report", report, "--key", public).stdout
    assert project.replay()["verdict"] == "identical"
    stored = {name: data.lower() for name, data in stored_bytes(project.store).items()}
    assert leaks(stored, ["quilleran", "jq.private"]) == []

    report.write_text(report.read_text().replace('"identical"', '"diverged"'))
    assert (
        "was edited" in project.cli("verify", "--report", report, "--key", public, status=1).stdout
    )


@pytest.mark.quick
def test_gc_beside_a_real_recorder_in_a_store_that_only_its_owner_reads(project, tmp_path):
    (shared := tmp_path / "shared").mkdir(mode=0o755)
    (shared / "notes.txt").touch()
    project.env["REPLAY_STORE"] = str(shared)
    project.write("replay.toml", "[retention]\ndays = 0")
    for name in ("old", "held"):
        write_trace(Store(shared), name)
    project.cli("hold", "held", "--reason", "a lawsuit")
    command = "record", "--backend", "local", "--id", "run", "--", "sh", "-c", "echo up; read line"
    with project.start(*command, stdin=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == "up\n"
        done = json.loads(project.cli("gc", "--json").stdout)
        recorder.communicate("go\n")
    assert [row["id"] for row in done["removed"]] == ["old"]
    assert done["kept"] == [
        {"id": "held", "reason": "it is held"}, {"id": "run", "reason": "it is being written"},
    ]  # fmt: skip
    assert project.replay(id="last")["verdict"] == "identical"
    readable = {path.name for path in shared.iterdir() if path.stat().st_mode & 0o077}
    assert readable == {"notes.txt", ".gitignore"} and (shared / "index.sqlite").exists()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["erase", "Jane Doe"], "--reason"),
        (["sign"], "replay keygen"),
        (["verify", "--report", "replay.toml"], "--key"),
        (["hold", "run", "--release", "--reason", "done"], "is not held"),
    ],
)
def test_bad_usage_names_its_remedy(project, arguments, remedy):
    write_trace(Store(project.store))
    assert remedy in project.cli(*arguments, status=2).stderr
