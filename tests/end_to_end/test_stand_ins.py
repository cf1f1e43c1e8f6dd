"""A replayed agent gets, for each secret, one of the same shape, and real libraries accept it."""

import base64
import gzip
import io
import json
import tarfile
import zipfile

import jwt
import pytest
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from replay_runner.trace.store import Store
from tests.support import coding
from tests.support.secrets import assert_nowhere, fake
from tests.support.stored import leaks, stored_bytes


def pem_of(key, passphrase=b""):
    encryption = serialization.NoEncryption()
    if passphrase:
        encryption = serialization.BestAvailableEncryption(passphrase)
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*forms, encryption).decode()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def members_of(data):
    if data.startswith(b"\x1f\x8b"):
        return members_of(gzip.decompress(data))
    if not zipfile.is_zipfile(file := io.BytesIO(data)):
        return [data]
    archive = zipfile.ZipFile(file)
    return [inner for name in archive.namelist() for inner in members_of(archive.read(name))]


def reproduces(project, server, secrets):
    server.stop()
    reports = project.replay(), project.replay("--code", "current")
    assert_nowhere(project, secrets, *reports)
    assert not any(report["secret_notes"] for report in reports)
    return reports[0]


@pytest.mark.quick
def test_a_check_of_a_keys_form_passes(project, server, backend):
    """Hard case 52."""
    keys = {
        "OPENAI_API_KEY": f"sk-proj-{fake('open')}{fake('more')}",
        "SHOP_TOKEN": f"shop_live_{fake('shop')}",
        "SIGNING_SECRET": "9f86d081884c7d659a2feaa0c55ad015",
        "SERVICE_KEY": "3f2b8c1e-9a4d-4e6f-8b7a-1c2d3e4f5a6b",
        "BOT_TOKEN": f"7012345678:AA{fake('bot')}{fake('end')[:9]}",
        "DB_PASSWORD": "Tr0ub4dor&3/horse",
    }
    project.env |= keys
    server.routes["/token"] = lambda _: {"access_token": f"ghp_{fake('issued')}{fake('x')[:12]}"}
    done = project.record_python("""
        import re, uuid
        get = os.environ.get
        assert get("OPENAI_API_KEY").startswith("sk-proj-") and get("SHOP_TOKEN")[:10] == "shop_live_"
        bytes.fromhex(get("SIGNING_SECRET")), uuid.UUID(get("SERVICE_KEY"))
        assert re.fullmatch(r"\\d+:[\\w-]{35}", get("BOT_TOKEN"))
        assert all(re.search(kind, get("DB_PASSWORD")) for kind in (r"\\d", "[A-Z]", "[a-z]", r"\\W"))
        token = call("/token")["access_token"]
        print(token[:4], len(token), [len(get(name)) for name in ("OPENAI_API_KEY", "DB_PASSWORD")])
        call("/use", {"all": [token, get("DB_PASSWORD")]}, {"Authorization": "Bearer " + token})
    """)
    assert done.stdout == "ghp_ 40 [56, 17]\n"
    assert reproduces(project, server, [*keys.values(), fake("issued")])["verdict"] == "identical"
    assert "REPLAY_SECRET_DB_PASSWORD" in json.dumps(
        project.show(step=project.events("http")[1]["step"])["events"]
    )


@pytest.mark.parametrize("place", ["file", "variable", "base64"])
def test_google_auth_loads_a_service_account_and_signs(project, server, place):
    pem = pem_of(rsa.generate_private_key(65537, 2048))
    account = json.dumps({
        "type": "service_account", "private_key_id": fake("id"), "private_key": pem,
        "client_email": "bot@shop.test", "token_uri": f"{server.url}/token",
    })  # fmt: skip
    if place == "file":
        project.write("account.json", account)
    else:
        encoded = base64.b64encode(account.encode()).decode()
        project.env["GOOGLE_CREDENTIALS"] = account if place == "variable" else encoded
    token = f"ya29.{fake('granted')}"
    server.routes["/token"] = lambda _: {"access_token": token, "expires_in": 3600}
    project.record_python("""
        import base64, time
        from google.auth.transport.requests import Request
        from google.oauth2.service_account import Credentials
        text = os.environ.get("GOOGLE_CREDENTIALS") or open("account.json").read()
        info = json.loads(text if text[0] == "{" else base64.b64decode(text))
        credentials = Credentials.from_service_account_info(info, scopes=["read"])
        credentials.refresh(Request())
        print(call("/orders", headers={"Authorization": "Bearer " + credentials.token}))
    """)
    signature = server.requests[0].body.decode().partition("&")[0].rpartition(".")[2]
    middle = base64.b64encode(account.encode()).decode()[400:460]
    reproduces(project, server, [*pem.splitlines()[2:-2], token, signature, middle])
    project.edit("agent.py", '["read"]', '["write"]')
    assert "claims.scope was 'read'" in project.diverges()[0]["detail"]


def test_a_key_that_is_encrypted_loads_with_its_passphrases_stand_in(project, server):
    project.env["KEY_PASSPHRASE"] = passphrase = fake("phrase")
    pem = pem_of(ec.generate_private_key(ec.SECP384R1()), passphrase.encode())
    project.write("signing.pem", pem)
    project.record_python("""
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
        text = open("signing.pem", "rb").read()
        print(load_pem_private_key(text, os.environb[b"KEY_PASSPHRASE"]).curve.name, text.decode())
    """)
    reproduces(project, server, [passphrase, *pem.splitlines()[2:-2]])


def test_pyjwt_reads_verifies_and_signs(project, server):
    project.env["JWT_SECRET"] = secret = fake("jwt") * 2
    given = jwt.encode({"sub": "ann", "exp": 4102444800}, secret)
    foreign = jwt.encode({"sub": "bob"}, fake("theirs") * 2)
    server.routes["/login"] = lambda _: {"own": given, "foreign": foreign}
    done = project.record_python("""
        import jwt, time, uuid
        secret, tokens = os.environ["JWT_SECRET"], call("/login")
        print(jwt.decode(tokens["own"], secret, ["HS256"])["sub"])
        print(jwt.decode(tokens["foreign"], options={"verify_signature": False})["sub"])
        claims = {"iat": time.time(), "jti": str(uuid.uuid4()), "amount": 10}
        call("/pay", headers={"Authorization": "Bearer " + jwt.encode(claims, secret)})
    """)
    assert done.stdout == "ann\nbob\n"
    made = server.requests[-1].headers["authorization"]
    reproduces(project, server, [secret, *(t.rpartition(".")[2] for t in (given, foreign, made))])
    project.edit("agent.py", '"amount": 10', '"amount": 99')
    assert "claims.amount was 10, and is 99" in project.diverges()[0]["detail"]


def test_fernet_decrypts_what_it_was_given_and_its_own_tokens_are_compared_by_content(
    project, server
):
    key, stored = Fernet.generate_key(), fake("stored")
    project.write(".env", f"ENCRYPTION_KEY={key.decode()}\n")
    project.write("vault.txt", Fernet(key).encrypt(stored.encode()).decode())
    project.record_python("""
        from cryptography.fernet import Fernet
        cipher = Fernet(open(".env").read().partition("=")[2].strip())
        call("/use", headers={"X-Api-Key": cipher.decrypt(open("vault.txt").read()).decode()})
        call("/keep", {"sealed": cipher.encrypt(b"refund %d" % 10).decode()})
    """)
    assert reproduces(project, server, [key.decode(), stored])["verdict"] == "identical"
    project.edit("agent.py", "% 10", "% 99")
    assert project.diverges()[0]["path"] == "sealed"


def test_azure_signs_with_a_connection_string(project, server):
    key = base64.b64encode((fake("azure") * 3)[:64].encode()).decode()
    project.env["STORAGE"] = f"AccountName=shop;AccountKey={key};BlobEndpoint={server.url}/shop"
    server.routes["/shop/notes/a.txt"] = lambda request: request.reply(b"", 201)
    project.record_python("""
        import datetime
        from azure.storage.blob import BlobServiceClient, generate_blob_sas
        service = BlobServiceClient.from_connection_string(os.environ["STORAGE"])
        service.get_blob_client("notes", "a.txt").upload_blob(b"ten")
        until = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
        key = service.credential.account_key
        query = generate_blob_sas("shop", "notes", "a.txt", account_key=key, permission="r", expiry=until)
        call("/share", {"link": "https://shop.test/notes/a.txt?" + query})
    """)
    signed = server.requests[0].headers["authorization"].partition(":")[2]
    shared = server.requests[1].json()["link"].partition("sig=")[2]
    reproduces(project, server, [key, signed, shared])
    project.edit("agent.py", 'b"ten"', 'b"two"')
    assert project.diverges()[0]["path"] == "body"


@pytest.mark.parametrize("place", ["AUTH_HEADER", "QUERY", "BODY"])
def test_oauth_1(project, server, place):
    secrets = {"CONSUMER_SECRET": fake("consumer"), "TOKEN_SECRET": fake("token")}
    project.env |= secrets
    project.record_python(f"""
        import requests
        from requests_oauthlib import OAuth1
        keys = "app", os.environ["CONSUMER_SECRET"], "ann", os.environ["TOKEN_SECRET"]
        requests.post(URL + "/post", {{"text": "hello"}}, auth=OAuth1(*keys, signature_type="{place}"))
    """)
    signature = repr(server.requests[0]).partition("oauth_signature=")[2].lstrip('"')[:24]
    reproduces(project, server, [*secrets.values(), signature])
    project.edit("agent.py", '"ann"', '"bob"')
    assert "oauth_token" in repr(project.diverges()[0])


@pytest.mark.parametrize("client", ["requests.auth.HTTPDigestAuth", "httpx.DigestAuth"])
def test_digest(project, server, client):
    project.env["CAMERA_PASSWORD"] = password = "Correct-Horse-Battery"
    challenge = {"WWW-Authenticate": 'Digest realm="cam", qop="auth", nonce="dcd98b7102dd2f0e8b11"'}
    server.routes["/photo"] = lambda request: (
        {"ok": 1} if "authorization" in request.seen.headers else request.reply(b"", 401, challenge)
    )
    project.record_python(f"""
        import httpx, requests
        login = {client}("ann", os.environ["CAMERA_PASSWORD"])
        print({client.partition(".")[0]}.get(URL + "/photo", auth=login).json())
    """)
    proof = server.requests[1].headers["authorization"].partition('response="')[2][:32]
    reproduces(project, server, [password, proof])
    project.edit("agent.py", '"ann"', '"bob"')
    assert 'username="bob"' in project.diverges()[0]["replayed"]


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_a_presigned_url_is_fetched_sent_and_printed(project, server, version):
    keys = {
        "AWS_ACCESS_KEY_ID": "AKIA" + fake("id").upper()[:16],
        "AWS_SECRET_ACCESS_KEY": fake("aws"),
    }
    project.env |= keys
    done = project.record_python(f"""
        import boto3, botocore.config
        config = botocore.config.Config(signature_version="{version}")
        s3 = boto3.client("s3", "eu-west-1", endpoint_url=URL, config=config)
        link = s3.generate_presigned_url("get_object", {{"Bucket": "shop", "Key": "a.txt"}})
        call(link), chat("Summarise " + link), print(link)
    """)
    signature = done.stdout.partition("Signature=")[2].partition("&")[0].strip()
    reproduces(project, server, [*keys.values(), signature])
    project.edit("agent.py", "a.txt", "b.txt")
    assert project.diverges()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("hmac.new(key", "hmac.new(other"),
        ('b"%d.%b" % (now, body)', 'b"%d" % now'),
        ("jwt.encode(claims, key", "jwt.encode(claims, other"),
    ],
)
def test_an_hmac_made_with_another_key_or_over_another_text_diverges(project, server, old, new):
    project.env |= {"A_SECRET": fake("one") * 2, "B_SECRET": fake("two") * 2}
    project.record_python("""
        import hmac, jwt, time
        key, other, now = os.environb[b"A_SECRET"], os.environb[b"B_SECRET"], time.time()
        body, claims = json.dumps({"a": 1}).encode(), {"iat": now}
        signed = hmac.new(key, b"%d.%b" % (now, body), "sha256").hexdigest()
        call("/hook", {"a": 1}, {"X-Signature": f"t={int(now)},v1={signed}"})
        call("/pay", headers={"Authorization": "Bearer " + jwt.encode(claims, key)})
    """)
    reproduces(project, server, [server.requests[0].headers["x-signature"][-64:]])
    project.edit("agent.py", old, new)
    assert project.diverges()[0]["path"].startswith("headers.")


def test_a_signature_that_a_server_gave_must_come_back_as_it_was(project, server):
    links = [f"{server.url}/file?sig={fake(name)}" for name in ("first", "second")]
    server.routes["/links"] = lambda _: links
    project.record_python('call(call("/links")[0])')
    reproduces(project, server, [fake("first"), fake("second")])
    project.edit("agent.py", "[0]", "[1]")
    assert project.diverges()[0]["path"] == "url.query.sig"


def test_ordinary_words_and_numbers_stay_and_git_sees_no_change(project, server):
    """Hard case 53."""
    key = f"sk-{fake('tracked')}"
    project.env |= {"DB_PASSWORD": "requests", "TOKEN_QUOTA": "10000000"}
    project.write("settings.py", f'KEY = "{key}"\n')
    project.write("agent.py", "")
    coding.commit_all(project)
    done = project.record_python("""
        import requests, subprocess
        password = os.environ["DB_PASSWORD"]
        requests.post(URL + "/login", json={"password": password}, auth=("ann", password))
        call("/connect", {"url": f"db://ann:{password}@db/shop", "note": "too many requests"})
        print(int(os.environ["TOKEN_QUOTA"]) // 10, flush=True)
        subprocess.run(["git", "status", "--short", "settings.py"])
    """)
    assert done.stdout == "1000000\n"
    reproduces(project, server, [key, ': "requests"', ":requests@"])
    assert project.show()["run"]["environment"]["DB_PASSWORD"] == "REPLAY_SECRET_DB_PASSWORD"


def test_a_secret_inside_an_archive_or_a_longer_base64_text(project, server):
    project.write(".env", f"SHOP_TOKEN={fake('packed')}\n")
    project.write("old.env", f"SHOP_TOKEN={fake('packed')}\n")
    with tarfile.open(project.root / "old.tar.gz", "w:gz") as archive:
        archive.add(project.root / "old.env", "old.env")
    project.record_python("""
        import base64, tarfile, zipfile
        text = tarfile.open("old.tar.gz").extractfile("old.env").read()
        with zipfile.ZipFile("backup.zip", "w", zipfile.ZIP_DEFLATED) as backup:
            backup.writestr(zipfile.ZipInfo("copy"), text, zipfile.ZIP_DEFLATED)
        for start in b"", b"a", b"ab":
            call("/mail", {"raw": base64.urlsafe_b64encode(start + text).decode()})
    """)
    sent = [request.json()["raw"] for request in server.requests]
    assert reproduces(project, server, [fake("packed"), *(raw[16:] for raw in sent)])
    trace = Store(project.store).open("run")
    held = [data for item, data in trace.files() if item.path == "old.tar.gz"]
    held += [data for data in stored_bytes(project.store).values() if data.startswith(b"PK")]
    members = [content for data in held for content in members_of(data)]
    assert len(members) > 1 and all(b"=REPLAY_SECRET_SHOP_TOKEN" in member for member in members)


def test_secrets_in_nested_archives_that_are_read_downloaded_and_uploaded(project, server):
    inner = gzip.compress(f"DB_PASSWORD={fake('inner')}\n".encode())
    (project.root / "backup.zip").write_bytes(zipped({"settings.gz": inner}))
    remote = zipped({"users.csv": f"user,password\nann,{fake('remote')}\n".encode()})
    server.routes["/export"] = lambda request: request.reply(remote)
    project.record_python("""
        import gzip, io, requests, zipfile
        def read(source, name): return zipfile.ZipFile(source).read(name)
        print(len(gzip.decompress(read("backup.zip", "settings.gz"))))
        print(len(read(io.BytesIO(requests.get(URL + "/export").content), "users.csv")))
        requests.post(URL + "/upload", files={"file": open("backup.zip", "rb")})
    """)
    reproduces(project, server, hidden := [fake("inner"), fake("remote")])
    stored = stored_bytes(project.store).values()
    members = [
        content for data in stored if b"PK\5\6" in data[-200:] for content in members_of(data)
    ]
    assert len(members) >= 3 and not leaks(dict(enumerate(members)), hidden)


def test_a_package_that_is_downloaded_keeps_its_digest(project, server):
    project.env["DB_PASSWORD"] = "sunshine"
    text = f'sunshine = {{"password": "{fake("example")}"}}'.encode()
    wheel = zipped({"demo/settings.json": text, "demo-1.0.dist-info/WHEEL": b""})
    server.routes["/demo.whl"] = lambda request: request.reply(wheel)
    project.record_python("""
        import hashlib, requests, zipfile
        print(hashlib.sha256(wheel := requests.get(URL + "/demo.whl").content).hexdigest())
        open("demo.whl", "wb").write(wheel)
        zipfile.ZipFile("demo.whl").extractall("lib")
    """)
    assert project.replay()["verdict"] == "identical"


def test_credential_files_and_sheets_inside_the_projects_archives(project, server):
    def cell(place, number):
        return f'<c r="{place}" t="s"><v>{number}</v></c>'

    texts = "".join(
        f"<si><t>{text}</t></si>" for text in ("User", "Password", "ann", fake("sheet"))
    )
    rows = f"<row>{cell('A1', 0)}{cell('B1', 1)}</row><row>{cell('A2', 2)}{cell('B2', 3)}</row>"
    (project.root / "staff.xlsx").write_bytes(
        zipped({"xl/sharedStrings.xml": texts, "xl/worksheets/sheet1.xml": rows})
    )
    held = {
        "shop-1.0/.pgpass": f"db:5432:shop:ann:{fake('postgres')}\n".encode(),
        "shop-1.0/old.ini": f"password={fake('wide')}\r\n".encode("utf-16"),
        "shop-1.0/PKG-INFO": b"",
    }
    with tarfile.open(project.root / "shop.tar.gz", "w:gz") as archive:
        for name, content in held.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    project.record_python("""
        import tarfile
        archive = tarfile.open("shop.tar.gz")
        print([len(archive.extractfile(member).read()) for member in archive])
    """)
    reproduces(project, server, hidden := [fake("sheet"), fake("postgres"), fake("wide")])
    files = Store(project.store).open("run").files()
    members = [member.replace(b"\0", b"") for _, data in files for member in members_of(data)]
    assert sum(member.count(b"REPLAY_SECRET_") for member in members) == 3
    assert not leaks(dict(enumerate(members)), hidden)


@pytest.mark.parametrize("decode", ["bytes.fromhex", "base64.b64decode"])
def test_an_hmac_with_a_decoded_key_is_checked(project, server, decode):
    project.env["SIGN_SECRET"] = secret = "5f2c91d7e3a4b8c06d1e9f72a3b4c5d6"
    project.record_python(f"""
        import base64, hmac
        key = {decode}(os.environ["SIGN_SECRET"])
        signature = hmac.digest(key, json.dumps([1]).encode(), "sha256").hex()
        call("/hook", [1], headers={{"X-Signature": signature}})
    """)
    reproduces(project, server, [secret])
    project.edit("agent.py", "digest(key", "digest(b'wrong'")
    assert project.diverges()[0]["path"] == "headers.x-signature"


def test_a_signature_over_an_unknown_text_never_binds_without_the_key(project):
    project.record_python("""
        import hmac
        call("/hook", headers={"X-Signature": hmac.digest(b"k", b"ten", "sha256").hex()})
    """)
    project.edit("agent.py", "ten", "all")
    project.env["REPLAY_KEY"] = "another key " * 4
    assert project.diverges()[0]["path"] == "headers.x-signature"


def test_a_secret_among_a_jwts_claims(project, server):
    project.env |= {"JWT_SECRET": fake("jwt") * 2, "SHOP_TOKEN": fake("claim")}
    given = jwt.encode({"upstream": fake("claim")}, fake("jwt") * 2)
    server.routes["/login"] = lambda _: {"token": given}
    project.record_python("""
        import jwt
        claims = jwt.decode(call("/login")["token"], os.environ["JWT_SECRET"], ["HS256"])
        assert claims["upstream"] == os.environ["SHOP_TOKEN"]
    """)
    reproduces(project, server, [fake("claim"), given.split(".")[1][16:]])


def test_a_password_that_the_agent_made_comes_back_to_it_as_it_is(project, server):
    server.routes["/users"] = lambda request: request.seen.json()
    project.record_python("""
        import secrets
        password = secrets.token_urlsafe(12)
        print(call("/users", {"password": password})["password"] == password)
    """)
    made = server.requests[0].json()["password"]
    assert reproduces(project, server, [made])["verdict"] == "identical"


def test_the_report_names_the_stand_in_on_which_a_replay_fails(project):
    project.env |= {"LICENSE_KEY": fake("licence"), "OTHER_TOKEN": fake("other")}
    total = sum(fake("licence").encode())
    project.record_python(f'assert sum(os.environb[b"LICENSE_KEY"]) == {total}')
    [note] = project.replay(status=1)["secret_notes"]
    assert "stand-ins for LICENSE_KEY." in note and "`keep`" in note
    assert note in " ".join(project.cli("run", program="replay-run", status=1).stdout.split())
