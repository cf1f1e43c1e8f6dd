"""A trace holds only what its run needed, and nothing with which a secret could be found again."""

import hashlib
import json
import shutil
import subprocess
import zipfile
from pathlib import Path

from replay_runner.trace import sealing, seed_and_salt
from replay_runner.trace.store import Store
from tests.support import coding
from tests.support.project import Project
from tests.support.secrets import assert_nowhere, exports, fake, unpacked
from tests.support.stored import leaks, stored_bytes

MAKES_A_PASSWORD = """
    import secrets, uuid
    password = secrets.token_urlsafe(12)
    call("/users", {"id": str(uuid.uuid4()), "password": password})
"""


def test_what_the_run_never_read_is_in_no_stored_byte_or_export(project, tmp_path):
    """Hard case 49."""
    unread = {
        "DB_PW": "Tr0ub4dor&3", "SSHPASS": "sunshine", "NEXUS_PSW": "marigold",
        "OPENAI_ADMIN": "Otter-dkfba80!", "CUSTOMER": "Ann Smith of Leeds",
        "STORAGE": f"AccountName=shop;AccountKey={fake('account')}==", "OTHER": fake("other"),
        "ALERTS": f"https://hooks.test/services/{fake('hook')}", "WIKI": "https://wiki.corp.test/plans",
    }  # fmt: skip
    ignored = {
        ".npmrc": f"_authToken={fake('npm')}", "customers.csv": "Bob Jones,Hull",
        "terraform.tfstate": json.dumps({"value": fake("state")}),
    }  # fmt: skip
    project.env |= unread
    for name, text in ignored.items():
        project.write(name, text)
    coding.commit_all(project, ignored)
    project.record_python('chat(" ".join(sorted(os.listdir())))')
    report = project.replay()
    hidden = [
        "Tr0ub4dor", "sunshine", "marigold", "Otter-dk", "Ann Smith", "wiki.corp", "Bob Jones",
        *map(fake, ("account", "other", "hook", "npm", "state")),
    ]  # fmt: skip
    assert_nowhere(project, hidden, report)
    assert not leaks(
        exports(project, tmp_path / "exports", may_fail=["playwright", "atif"]), hidden
    )
    assert unread.keys() <= project.show()["run"]["environment"].keys()


def test_variables_that_the_run_used_come_back(project):
    used = {
        "BY_NAME": "fast-lane-2", "APP_RETRY_PLAN": "1,2,4", "OPENAI_ORG_ID": "org-shop-eu",
        "HIDDEN_AWAY": "Dear customer, hello", "LEVEL": "debug", "FOLDER": "/usr/share",
    }  # fmt: skip
    project.env |= used
    project.record_python("""
        prefix, get = "APP_", os.environ.get
        print(len(get("BY_NAME")), len(get(prefix + "RETRY" + "_PLAN")))
        chat(get("yawa_neddih"[::-1].upper()))
    """)
    for name in used:
        del project.env[name]
    assert project.replay()["verdict"] == "identical"
    assert used.items() <= project.show()["run"]["environment"].items()


def test_changed_code_gets_a_variable_that_the_recording_did_not_use(project):
    project.env["GREETING"] = "Dear customer, hello"
    project.record_python("print(20)")
    project.edit("agent.py", "20", 'len(os.environ["GREETING"])')
    assert project.replay("--code", "current")["verdict"] == "identical"


def test_the_report_names_a_variable_that_was_used_unseen(project):
    project.env["PLAN"] = "1,2,4"
    source = 'print(sum(map(int, os.environ["nalp"[::-1].upper()].split(","))))'
    project.record_python(source)
    assert "only the name of PLAN" in project.replay(status=1)["secret_notes"][0]
    project.write("replay.toml", '[redact]\nkeep = ["PLAN"]')
    project.record_python(source, id="kept")
    assert project.replay(id="kept")["verdict"] == "identical"


def test_fields_with_a_secrets_name_go_whatever_their_value(project, server):
    """Hard case 51."""
    xml = b"<Keys><SecretAccessKey>wJalr-XUtn-FEMI</SecretAccessKey><Region>eu</Region></Keys>"
    server.routes["/keys"] = lambda request: request.reply(
        xml, headers={"Content-Type": "text/xml"}
    )
    server.routes["/user"] = lambda _: {
        "password": "swordfish",
        "pin": 471108,
        "apiSecret": "a b c d e f",
    }
    project.write("../tool.sh", "printf 'DB_PASSWORD=%s%s\\nUSER=ann\\n' open sesame")
    project.record_python("""
        import re, subprocess
        call("/login", {"password": "-".join(["Correct", "Horse", "Battery"])})
        user = call("/user")
        assert isinstance(user["pin"], int)
        keys = urllib.request.urlopen(URL + "/keys").read().decode()
        shown = subprocess.check_output(["sh", "../tool.sh"], text=True)
        chat(json.dumps(user), keys, shown)
        print(user["password"], re.search("Key>(.*?)<", keys)[1], shown.split()[0].split("=")[1])
    """)
    report = project.replay()
    assert report["verdict"] == "identical"
    hidden = (
        "Correct-Horse-Battery",
        "swordfish",
        "471108",
        "a b c d e f",
        "XUtn-FEMI",
        "opensesame",
    )
    assert_nowhere(project, hidden, report)
    assert b"<Region>eu</Region>" in b"".join(stored_bytes(project.store).values())


def test_a_secret_of_an_earlier_run_is_known_to_a_later_one(project, server):
    secret = 'Horse&Battery "staple" 7'
    project.env["SHOP_PASSWORD"] = secret
    project.record_python("print('first')", id="first")
    del project.env["SHOP_PASSWORD"]
    project.write("notes.txt", f"We use {secret} here.")
    server.routes["/wiki"] = lambda _: {"text": f"Log in with\n{secret}"}
    project.record_python('print(call("/wiki")["text"], open("notes.txt").read())')
    reports = project.replay(), project.replay("--code", "current")
    assert_nowhere(project, ["Horse&Battery", "staple"], *reports)


def test_a_trace_from_before_a_secret_was_known_still_replays(project, server):
    server.routes["/wiki"] = lambda _: {"text": fake("late")}
    project.record_python('call("/note", call("/wiki"))')
    project.env["SHOP_TOKEN"] = fake("late")
    project.record_python("print(1)", id="later")
    del project.env["SHOP_TOKEN"]
    assert project.replay()["verdict"] == "identical"


def test_a_key_far_back_in_gits_history_stays_out_of_a_replay(project):
    project.env["SHOP_TOKEN"] = fake("history")
    project.write("old.txt", fake("history"))
    coding.commit_all(project)
    project.write("old.txt", "gone")
    commits = 'git commit -qam gone; for n in $(seq 51); do git commit -qm "$n" --allow-empty; done'
    coding.run(project, "sh", "-c", commits)
    project.record("git", "show", "HEAD~52:old.txt")
    assert_nowhere(project, [fake("history")], project.replay())


def stranger(project, tmp_path):
    """Has a copy of the store, and another key."""
    other = Project(tmp_path / "other/project", "local", {})
    shutil.copytree(project.store, other.store)
    return other


def test_a_copied_store_replays_and_does_not_make_the_real_password_again(
    project, server, tmp_path
):
    project.record_python(MAKES_A_PASSWORD + "    print(password[:9])\n", id="shown")
    project.record_python(MAKES_A_PASSWORD)
    real = server.requests[0].json()["password"]
    other = stranger(project, tmp_path)
    report = other.replay()
    assert report["verdict"] == "equivalent"
    assert (
        "With its key in REPLAY_KEY, the agent would get the recorded random"
        in report["secret_notes"][0]
    )
    assert real[:9] not in other.stdout_of(other.replay(id="shown", status=1)["replay_id"])

    other.env["REPLAY_KEY"] = Path(project.env["HOME"], ".config/replay-runner/key").read_text()
    report = other.replay(id="shown")
    assert (report["verdict"], report["secret_notes"]) == ("identical", [])


def test_no_stored_or_exported_byte_lets_a_guess_be_tested(project, server, tmp_path, monkeypatch):
    project.env["REPLAY_KEY"] = key = "5" * 64
    monkeypatch.setenv(sealing.VARIABLE, key)
    body = b'{"password": "Correct-Horse-Battery"}'
    digest = hashlib.sha256(body).hexdigest()
    project.record_python("""
        import hashlib
        body = {"password": "-".join(["Correct", "Horse", "Battery"])}
        digest = hashlib.sha256(json.dumps(body).encode()).hexdigest()
        call("/login", body, {"X-Amz-Content-Sha256": digest})
    """)
    assert server.requests[0].headers["x-amz-content-sha256"] == digest
    trace = Store(project.store).open("run")
    seed, salt = seed_and_salt.seed_of(trace).value, seed_and_salt.salt_of(trace).value
    assert len(seed) == len(salt) == 32
    places = stored_bytes(project.store) | exports(project, tmp_path / "exports")
    forms = seed, salt, seed.hex().encode(), salt.hex().encode(), digest.encode(), key.encode()
    assert not [name for name, data in places.items() if any(form in data for form in forms)]


def test_a_bundle_with_its_seed_replays_with_another_key(project, tmp_path):
    project.record_python(MAKES_A_PASSWORD + "    print(secrets.token_hex(20))\n")
    (folder := tmp_path / "out").mkdir()
    project.cli("export", "run", "--format", "bundle", "--with-seed", "-o", folder / "run.bundle")
    other = Project(tmp_path / "other/project", "local", {})
    other.cli("import", folder / "run.bundle")
    assert other.stdout_of(other.replay("--trust")["replay_id"]) == project.stdout_of("run")
    seed = unpacked(folder)["run.bundle.unpacked/seed"][-32:]
    assert not [name for name, data in stored_bytes(other.store).items() if seed in data]


def test_a_recording_where_no_key_can_be_made_stores_no_seed(project):
    project.env["XDG_CONFIG_HOME"] = "/proc/none"
    done = project.record_python(MAKES_A_PASSWORD)
    assert "To keep them, set REPLAY_KEY" in done.stderr
    run = Store(project.store).open("run").run
    assert not (run.seed.size or run.secret_salt.size)
    assert project.replay()["verdict"] == "equivalent"


def test_a_bundle_in_the_project_stays_out_of_later_traces(project):
    project.record_python('call("/first", {"note": "only in the first run"})', id="first")
    project.cli("export", "first", "--format", "pytest", "-o", "test_first.py")
    coding.commit_all(project, ["__pycache__"])
    assert zipfile.is_zipfile(project.root / "test_first.bundle")
    project.record("git", "status", "--short")
    held = {item.path: data for item, data in Store(project.store).open("run").files()}
    assert len(held["test_first.bundle"]) < 100
    assert project.replay()["verdict"] == "identical"


def test_a_tracked_password_stops_an_export_that_holds_its_files_id(project, tmp_path):
    project.write("keys.ini", f"api_key = {fake('strong')}\npassword = Maple-Rock-77\n")
    coding.commit_all(project)
    project.record("git", "status", "--short", id="strong")
    project.cli("export", "strong", "--format", "bundle", "-o", tmp_path / "strong.zip")

    project.write("db.ini", "password = Maple-Rock-77\n")
    project.record("git", "add", "db.ini", id="staged")
    project.record("git", "status", "--short", id="tracked")
    project.record("true", id="no-git")
    project.cli("export", "no-git", "--format", "bundle", "-o", tmp_path / "no-git.zip")
    project.cli("export", "tracked", "--format", "html", "-o", tmp_path / "status.html")
    project.record("sh", "-c", "echo more >> db.ini; git --no-pager diff", id="diff")
    for name, form in (
        ("diff", "html"),
        ("staged", "bundle"),
        ("tracked", "bundle"),
        ("tracked", "pytest"),
    ):
        words = (
            "export",
            name,
            "--format",
            form,
            "-o",
            (path := tmp_path / f"test_{name}_{form}.py"),
        )
        assert "a password in db.ini," in project.cli(*words, status=2).stderr
        assert not path.exists()
        project.cli(*words, "--with-git-ids")


def test_the_key_that_seals_traces_is_redacted_if_the_agent_prints_it(project):
    done = project.record("sh", "-c", "cat ~/.config/replay-runner/key")
    assert len(done.stdout) == 65
    assert_nowhere(project, done.stdout.split())


def test_a_push_is_compared_by_its_ids_and_its_objects_are_not_stored(project, server, tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", remote := tmp_path / "remote"], check=True)

    def receive_pack(request, *flags, start=b""):
        words = ["git", "receive-pack", "--stateless-rpc", *flags, remote]
        kind = "advertisement" if flags else "result"
        answer = start + subprocess.check_output(words, input=request.seen.body)
        request.reply(answer, headers={"Content-Type": f"application/x-git-receive-pack-{kind}"})

    greeting = b"001f# service=git-receive-pack\n0000"
    server.routes["/r/info/refs"] = lambda r: receive_pack(r, "--advertise-refs", start=greeting)
    server.routes["/r/git-receive-pack"] = receive_pack
    project.write(
        "agent.sh", 'echo 1 >a; git add a; git commit -qm A; git push -q "$URL/r" HEAD:main'
    )
    coding.commit_all(project)
    project.record("sh", "agent.sh")
    assert b"0000PACK" in server.requests[-1].body
    assert not leaks(stored_bytes(project.store), ["0000PACK"])
    project.replay()
    project.edit("agent.sh", "echo 1", "echo 2")
    assert any("git-receive-pack" in divergence["subject"] for divergence in project.diverges())
