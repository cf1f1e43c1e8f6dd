import base64
import gzip
import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.secrets import assert_nowhere, fake
from tests.support.stored import leaks, stored_bytes


def test_keys_from_every_source_are_stored_nowhere(project, server, backend):
    names = "env", "dotenv", "flag", "source", "query", "basic", "url", "jar", "biscuit", "input"
    key = {name: fake(name) for name in names}
    project.env |= {"SHOP_API_KEY": key["env"], "MAX_TOKENS": "1000000", "DEBUG": "1"}
    project.env["SHOP"] = server.url.replace("//", f"//clerk:{key['url']}@")
    project.write(".env", f"MODEL=claude-sonnet-4-5-20250929\nMODEL_TOKEN={key['dotenv']}\n")
    project.write("README", "Connect to db://user:password@host with your password.\n")
    server.routes["/login"] = lambda request: request.reply(
        headers={"sET-cOOKIE": f"sid={key['jar']}; Path=/"}
    )
    server.routes["/echo"] = lambda request: request.seen.headers
    project.add_agent("web.py")
    project.write(
        "agent.py",
        f"""
        import base64, subprocess, sys, time
        from web import *
        settings = dict(line.strip().split("=") for line in open(".env") if line[0] != "#")
        keys = [os.environ["SHOP_API_KEY"], settings["MODEL_TOKEN"], sys.argv[2],
                "{key["source"]}", input()]
        for letter in " ".join(keys) + "\\n":
            os.write(1, letter.encode())
        print(keys, file=sys.stderr)
        urllib.request.install_opener(urllib.request.build_opener(urllib.request.HTTPCookieProcessor))
        call("/login", dict(model=settings["MODEL"], password="x"), {{"Idempotency-Key": "order-1042-a1"}})
        for name, key in zip(["AUTHORIZATION", "x-aPi-kEy", "X-Auth-Token", "Api-Key", "Token"], keys):
            print(call("/echo", headers={{name: key}})[name.lower()])
        call("/search?q=1&api_key={key["query"]}", headers={{"Cookie": "a=1; b={key["biscuit"]}"}})
        basic = base64.b64encode(b"clerk:{key["basic"]}").decode()
        call("/echo", headers={{"Authorization": "Basic " + basic}})
        subprocess.run(["curl", "-sf", os.environ["SHOP"] + "/orders"], check=True)
        open("saved.txt", "w").write(repr(keys))
        print(open("README").read().split()[-1])
        """,
    )
    done = project.record("python", "agent.py", "--api-key", key["flag"], stdin=key["input"] + "\n")
    assert key["env"] in done.stdout
    encoded = [base64.b64encode(f"clerk:{key[n]}".encode()).decode() for n in ("basic", "url")]
    on_the_wire = repr(server.requests)
    assert all(
        value in on_the_wire for value in (*encoded, key["jar"], key["source"], key["dotenv"])
    )
    server.stop()

    reports = [project.replay()]
    project.write(".env", f"MODEL=claude-sonnet-4-5-20250929\nMODEL_TOKEN={fake('rotated')}\n")
    reports.append(project.replay("--code", "current"))
    assert [report["verdict"] for report in reports] == ["identical"] * 2
    assert_nowhere(project, [*key.values(), fake("rotated"), *(e[8:] for e in encoded)], *reports)

    shown = project.show()
    assert shown["erasures"] and shown["audit"]["final_agent_output"].endswith("password.\n")
    assert {"MAX_TOKENS": "1000000", "DEBUG": "1"}.items() <= shown["run"]["environment"].items()
    stored = b"".join(stored_bytes(project.store).values())
    assert b"order-1042-a1" in stored and b'"model": "claude-sonnet-4-5-20250929"' in stored
    assert not {"seed", "secret_salt"} & shown["run"].keys()


@pytest.mark.parametrize("field", ["access_token", "ticket"])
def test_a_token_from_a_compressed_answer_has_one_placeholder(project, server, field):
    token = fake("granted") + "/+="
    server.routes["/token"] = lambda request: request.reply(
        gzip.compress(json.dumps({field: token}).encode()), headers={"Content-Encoding": "gzip"}
    )
    project.record_python(
        f"""
        import gzip, urllib.parse
        token = json.loads(gzip.decompress(urllib.request.urlopen(URL + "/token").read()))["{field}"]
        print(call("/orders?" + urllib.parse.urlencode(dict(token=token))))
        """
    )
    server.stop()
    placeholder = json.loads(project.show(step=1)["events"][0]["response"]["text"])[field]
    assert placeholder.startswith("REPLAY_SECRET_")
    assert project.events("http")[1]["url"].endswith(f"?token={placeholder}")
    report = project.replay()
    assert report["verdict"] == "identical"
    assert_nowhere(project, [token], report)


def test_keys_that_a_model_streams_in_pieces(project, server):
    project.env["SHOP_TOKEN"] = known = fake("known")
    shaped = "sk-" + fake("shaped")
    text = f"Use {known} or {shaped}."
    deltas = [
        {"choices": [{"delta": {"content": text[n : n + 5]}}]} for n in range(0, len(text), 5)
    ]
    stream = "".join(f"data: {json.dumps(delta)}\n\n" for delta in deltas).encode()
    server.routes["/v1/chat/completions"] = lambda request: request.stream(
        stream[n : n + 37] for n in range(0, len(stream), 37)
    )
    project.record_python(
        """
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "?"}]}).encode()
        for line in urllib.request.urlopen(URL + "/v1/chat/completions", body):
            if line.strip():
                print(json.loads(line[5:])["choices"][0]["delta"]["content"], end="")
        """
    )
    assert project.events("llm")[0]["llm"]["text"].startswith(
        "Use REPLAY_SECRET_SHOP_TOKEN or REPLAY"
    )
    report = project.replay()
    assert report["verdict"] == "identical"
    assert_nowhere(project, [known, shaped], report)


def test_a_different_key_diverges_and_one_that_is_no_longer_sent_stays_hidden(project):
    first, second = fake("first"), fake("second")
    project.record_python(
        f"""
        KEYS = "{first}", "{second}"
        call("/a", headers={{"Authorization": "Bearer " + KEYS[0]}})
        """
    )
    project.edit("agent.py", "KEYS[0]", "KEYS[1]")
    [divergence] = project.diverges()
    assert "authorization" in divergence["path"].lower()
    assert divergence["recorded"] != divergence["replayed"]
    assert_nowhere(project, [first], divergence)


def test_redact_settings(project):
    public = "AIza" + fake("public") * 2
    project.env |= {"DOOR": "door-4711", "MAPS_KEY": public}
    project.write(
        "replay.toml",
        """
        [redact]
        patterns = ['(?i)customer-\\d+', 'vault-code-omega']
        names = ["DOOR"]
        keep = ["MAPS_KEY"]
        """,
    )
    project.record_python(
        """
        print(call("/CUSTOMER-90417", [os.environ["DOOR"], "vault-code-omega"]))
        call("/map?key=" + os.environ["MAPS_KEY"])
        """
    )
    assert project.events("http")[1]["url"].endswith(public)
    reports = project.replay(), project.replay("--code", "current")
    assert [report["verdict"] for report in reports] == ["identical"] * 2
    assert_nowhere(project, ["door-4711", "CUSTOMER-90417", "vault-code-omega"], *reports)


def test_credential_files_in_home_are_stored_nowhere_and_the_replay_gets_stand_ins(
    project, server, tmp_path
):
    """Hard case 50."""
    key = {name: fake(name) for name in ("aws", "login", "docker", "shell", "renewed")}
    plain = "sesame"
    pem = Ed25519PrivateKey.generate().private_bytes(
        Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()
    )
    docker = base64.b64encode(f"ann:{key['docker']}".encode()).decode()
    files = {
        ".aws/credentials": f"[default]\naws_secret_access_key = {key['aws']}\n",
        ".ssh/id_ed25519": pem.decode(),
        ".claude/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": key["login"]}}),
        ".docker/config.json": json.dumps({"auths": {"shop.test": {"auth": docker}}}),
        ".netrc": f"machine shop.test login ann password {plain}\n",
        ".profile": f"export SHOP_TOKEN={key['shell']}\n",
    }
    for name, text in files.items():
        project.write(Path(project.env["HOME"], name), text)
    server.routes["/renew"] = lambda request: {"accessToken": key["renewed"]}
    done = project.record_python(
        """
        import base64, configparser, netrc, subprocess
        os.chdir(os.environ["HOME"])
        aws = configparser.ConfigParser()
        aws.read(".aws/credentials")
        login = json.load(open(".claude/.credentials.json"))
        auth = json.load(open(".docker/config.json"))["auths"]["shop.test"]["auth"]
        user, _, password = netrc.netrc(".netrc").authenticators("shop.test")
        call("/notes", [aws["default"]["aws_secret_access_key"], base64.b64decode(auth).decode()])
        basic = base64.b64encode(f"{user}:{password}".encode()).decode()
        login["claudeAiOauth"] = call("/renew", login, {"Authorization": "Basic " + basic})
        json.dump(login, open(".claude/.credentials.json", "w"))
        script = ". ./.profile; echo $SHOP_TOKEN; cat .netrc .ssh/id_ed25519"
        shown = subprocess.check_output(["sh", "-c", script], text=True)
        call("/notes", {"shown": shown})
        print(shown)
        """
    )
    assert key["shell"] in done.stdout and plain in done.stdout
    report = project.replay()
    assert project.stdout_of(report["replay_id"]).count("REPLAY_SECRET_") == 3
    secrets = [*key.values(), plain, docker, *pem.decode().splitlines()[2:-2]]
    assert_nowhere(project, secrets, report)
    for name in ("html", "audit", "otlp", "har", "testcase"):
        project.cli("export", "run", "--format", name, "-o", tmp_path / name)
        assert not leaks({name: (tmp_path / name).read_bytes()}, secrets)


def test_a_binary_store_of_credentials_is_not_kept(project):
    secret = fake("store")
    project.write(Path(project.env["HOME"], "client.p12"), f"\x30\0{secret}")
    done = project.record_python("print(len(open(os.environ['HOME'] + '/client.p12').read()))")
    assert done.stdout == f"{len(secret) + 2}\n"
    assert not leaks(stored_bytes(project.store), [secret])
