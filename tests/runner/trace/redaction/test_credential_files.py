import base64
import codecs
import configparser
import json
import netrc
import subprocess
import tomllib

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs12
from hypothesis import given
from hypothesis import strategies as st

from replay_runner.base.config import RedactSettings
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.redaction.project_words import ProjectWords
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.snapshot import Item

KEY = "q7Lm2Xv9Rt4Kp8Zs1Wd6"
VALUES = [KEY, "Correct-Horse-Battery", "requests", "hunter2", "4711"]


def ini(text):
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return parser


# Each `@@` is a credential.
FILES = {
    ".aws/credentials": ("[default]\naws_secret_access_key = @@\nregion = eu-west-1\n", ini),
    ".aws/sso/cache/0a1b.json": ('{"accessToken": "@@", "region": "eu-west-1"}', json.loads),
    ".aws/cli/cache/0a1b.json": ('{"Credentials": {"SessionToken": "@@"}}', json.loads),
    ".netrc": ("machine example.test login ann password @@\n", None),
    "_netrc": ("machine example.test\n  login ann\n  password \"@@\"\n", None),
    ".git-credentials": ("https://ann:@@@example.test\n", None),
    ".gitconfig": ('[http]\n\textraHeader = "Authorization: Bearer @@"\n', None),
    ".config/git/config": ("[http]\n\textraheader = PRIVATE-TOKEN: @@\n", None),
    ".npmrc": ("//example.test:8080/:_authToken=@@\nalways-auth=true\n", None),
    ".yarnrc": ('"//example.test/:_authToken" "@@"\n', None),
    ".yarnrc.yml": ("npmScopes:\n  shop:\n    npmAuthToken: @@\n", yaml.safe_load),
    ".pypirc": ("[shop]\nusername = __token__\npassword: @@\n", ini),
    ".config/pip/pip.conf": ("[global]\nindex-url = https://ann:@@@example.test/simple\n", ini),
    ".pgpass": ("# hostname:port:database:username:password\nlocalhost:5432:*:ann:@@\n", None),
    ".my.cnf": ("[client]\nuser=ann\npassword='@@'\n", ini),
    ".docker/config.json": ('{"auths": {"example.test": {"identitytoken": "@@"}}}', json.loads),
    ".kube/config": ("users:\n- name: ann\n  user:\n    token: @@\n", yaml.safe_load),
    ".config/gh/hosts.yml": ("example.test:\n    oauth_token: @@\n    user: ann\n", yaml.safe_load),
    ".config/gcloud/application_default_credentials.json": ('{"refresh_token": "@@"}', json.loads),
    ".azure/msal_token_cache.json": ('{"AccessToken": {"a": {"secret": "@@"}}}', json.loads),
    ".cache/huggingface/token": ("@@", None),
    ".cache/huggingface/stored_tokens": ("[work]\nhf_token = @@\n", ini),
    ".vault-token": ("@@\n", None),
    ".cargo/credentials.toml": ('[registry]\ntoken = "@@"\n', tomllib.loads),
    ".terraformrc": ('credentials "example.test" {\n  token = "@@"\n}\n', None),
    ".terraform.d/credentials.tfrc.json": ('{"credentials": {"a": {"token": "@@"}}}', json.loads),
    ".claude/.credentials.json": ('{"claudeAiOauth":{"refreshToken":"@@"}}', json.loads),
    ".claude.json": ('{"primaryApiKey": "@@", "numStartups": 3}', json.loads),
    ".claude.json.backup.17": ('{"s": {"args": ["--api-key", "@@", "--fast"]}}', json.loads),
    ".claude/settings.json": ('{"env": {"SHOP_TOKEN": "@@"}}', json.loads),
    ".codex/auth.json": ('{"OPENAI_API_KEY": "@@", "tokens": null}', json.loads),
    ".aider.conf.yml": ("api-key:\n- gemini=@@\nmodel: gpt\n", yaml.safe_load),
    ".config/io.datasette.llm/keys.json": ('{"// Note": "Keep it", "shop": "@@"}', json.loads),
    ".bashrc": ("alias l=ls\nexport A=1 SHOP_TOKEN=@@ # mine\n", None),
    ".zshrc": ("[ -t 0 ] && export DB_PASSWORD='@@'\n", None),
    ".config/fish/config.fish": ("set -gx SHOP_TOKEN @@\n", None),
    ".claude/shell-snapshots/snapshot-bash-1.sh": ('declare -x SHOP_TOKEN="@@"\n', None),
    ".m2/settings.xml": ("<server><password>@@</password></server>", None),
    "etc/shadow": ("daemon:*:19000:0:::\nann:@@:19000:0:::\n", None),
    "app/.env.production": ("DB_PASSWORD=@@\n", None),
    ".kube/shop.prod": ("user:\n  password: @@\n", yaml.safe_load),
    ".zshrc.local": ("export SHOP_SECRET=@@\n", None),
    "app/a.yaml": ("db: {user: ann, password: @@, port: 1}\n", yaml.safe_load),
    "app/b.yaml": ("password: >-\n  @@\nport: 1\n", yaml.safe_load),
    "app/c.yaml": ("api_keys: [@@, '@@']\nport: 1\n", yaml.safe_load),
    "app/a.toml": ('db = { user = "ann", password = """@@""" }\n', tomllib.loads),
    "app/d.yaml": ("headers: ['Authorization: Bearer @@']\n", yaml.safe_load),
    "app/a.json": ('{"apiKeys": ["@@"], "db": {"dbPassword":\n"@@"}}', json.loads),
}  # fmt: skip


def redactor(**settings):
    return Redactor(b"salt", RedactSettings(**settings))


def stored(path, text, made=None):
    made = made or redactor()
    data = text if isinstance(text, bytes) else text.encode()
    made.scan_file(path, data)
    return made.clean_file(data)


def placeholder(value):
    return redactor().vault.unnamed_placeholder(value.encode()).decode()


@pytest.mark.parametrize("name", FILES)
def test_only_the_credential_is_replaced_whatever_it_looks_like(name):
    form, parse = FILES[name]
    for value in VALUES:
        made, path = redactor(), f"/home/ann/{name}"
        once = stored(path, form.replace("@@", value), made)
        assert once.decode() == form.replace("@@", placeholder(value))
        assert stored(path, once, made) == stored(path, once) == once
        assert not parse or parse(once.decode())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.rstrip("\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: b"\n\n" + text.encode() + b"\n\n",
    ],
)
def test_a_file_as_people_save_it(save):
    for name, (form, _) in FILES.items():
        cleaned = stored(f"/home/ann/{name}", save(form.replace("@@", "hunter2")))
        assert cleaned == save(form.replace("@@", placeholder("hunter2"))), name


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        (".netrc", r'machine a password "two \"words\""', 'two "words"'),
        (".pgpass", r"a:1:b:ann:co\:lon\\s", "co:lon\\s"),
        (".my.cnf", "[client]\npassword={a #b\n", "{a #b"),
        (".bashrc", r"export A_TOKEN='it'\''s $x'", "it's $x"),
        (".bashrc", r'export A_TOKEN="pa\$\$ word"', "pa$$ word"),
        (".bashrc", 'alias db="mysql -u ann -ppass-word shop"', "pass-word"),
        (".bashrc", "sshpass -p 'two words' ssh -p 2222 shop; mysql -p shop", "two words"),
        (".zshrc", 'curl -s -u "ann:pass-word" -u ann:$OTHER shop.test', "pass-word"),
        (".git-credentials", "https://ann:p@ss@example.test", "p@ss"),
        (".git-credentials", f"https://{KEY}@example.test", KEY),
        ("a.yml", "password: 'it''s'\n", "it's"),
        ("a.json", r'{"password": "gr\u00fc\u00df dich"}', "grüß dich"),
        ("a.json", '{"password": "cut sho', "cut sho"),
        ("a.ini", f"[a]\n; password = {KEY}\n", KEY),
        ("opencode/auth.json", f'{{"a": {{"type": "oauth", "refresh": "{KEY}"}}}}', KEY),
    ],
)
def test_the_placeholder_is_that_of_the_value_that_a_client_reads(name, text, value):
    cleaned = stored(f"/home/ann/{name}", text).decode()
    assert cleaned.count("REPLAY_SECRET_") == cleaned.count(placeholder(value)) == 1


def test_real_readers_get_the_placeholder(tmp_path):
    path = tmp_path / ".netrc"
    path.write_bytes(stored(str(path), "machine a login ann password requests\n"))
    assert netrc.netrc(path).authenticators("a") == ("ann", "", placeholder("requests"))
    script = stored("/home/ann/.bashrc", "export A_TOKEN=a\\ b\n") + b"echo $A_TOKEN"
    assert subprocess.check_output(["sh", "-c", script], text=True) == placeholder("a b") + "\n"


def test_a_number_becomes_a_text_that_parses():
    expected = {"password": placeholder("4711"), "port": 4711}
    assert json.loads(stored("/a.json", '{"password": 4711, "port": 4711}')) == expected
    assert tomllib.loads(stored("/a.toml", "password = 4711\nport = 4711").decode()) == expected


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("/home/ann/.docker/config.json", '{"auths": {"a": {"auth": "@@"}}}'),
        ("/home/ann/.npmrc", "_auth=@@\n"),
        (".git/config", "[http]\n\textraheader = AUTHORIZATION: basic @@\n"),
    ],
)
def test_an_encoded_login_keeps_its_user(path, form, value):
    def with_password(password):
        return form.replace("@@", base64.b64encode(f"ann:{password}".encode()).decode())

    once = stored(path, with_password(value))
    assert once.decode() == with_password(placeholder(value))
    assert stored(path, once) == once


@pytest.fixture(scope="module")
def private_key():
    return rsa.generate_private_key(65537, 1024)


@pytest.mark.parametrize("form", ["OpenSSH", "PKCS8", "TraditionalOpenSSL"])
def test_no_line_of_a_private_key_is_left(private_key, form):
    pem = private_key.private_bytes(
        serialization.Encoding.PEM,
        getattr(serialization.PrivateFormat, form),
        serialization.NoEncryption(),
    )
    made, lines = redactor(), pem.splitlines()
    cleaned = stored("/home/ann/.ssh/id_rsa", pem, made)
    numbered = made.data(b"\n".join(b"%d\t%s" % pair for pair in enumerate(lines)))
    assert not [line for line in lines[1:-1] if line in cleaned]
    assert not [line for line in lines[1:-2] if line in numbered]
    config = stored("/home/ann/.kube/config", b"client-key-data: " + base64.b64encode(pem))
    assert base64.b64decode(yaml.safe_load(config)["client-key-data"]).startswith(b"REPLAY_SECRET_")


def test_a_plain_password_is_hidden_where_its_file_is_shown_and_code_is_left_alone():
    made, code = redactor(), b"import requests\npassword = requests\n"
    made.words = ProjectWords(lambda: [(Item(path="agent.py", type="file"), code)])
    made.scan_file("agent.py", code)
    text = "[client]\npassword = requests\n"
    cleaned = stored("/home/ann/.my.cnf", text, made).decode()
    for show in (str, json.dumps, lambda text: json.dumps(text.strip())):
        assert made.text(show(text)) == show(cleaned)
    for form in ("PGPASSWORD=@@ psql", '{"password": "@@"}', "user=ann&pwd=@@&a=1", "--pass @@"):
        sent = made.text(form.replace("@@", "requests"))
        assert sent == form.replace("@@", placeholder("requests"))
    assert made.clean_file(code) == code
    assert made.text("import requests") == "import requests"


def test_a_plain_password_that_the_agent_wrote_is_replaced_in_that_file_only():
    made, text = redactor(), '{"password": "test"}'
    made.scan_file("/tmp/fixture.json", text.encode(), is_written=True)
    assert json.loads(made.clean_file(text.encode())) == {"password": placeholder("test")}
    assert made.text(f"user = {text}") == f"user = {text}"


def test_claude_code_still_finds_its_key_approved():
    made, key = redactor(), f"sk-ant-api03-{KEY}{KEY[::-1]}"
    made.learn_variables([("ANTHROPIC_API_KEY", key)])
    text = json.dumps({"customApiKeyResponses": {"approved": [key[-20:]], "rejected": [KEY]}})
    once = stored("/home/ann/.claude.json", text, made)
    assert json.loads(once)["customApiKeyResponses"]["approved"] == [made.text(key)[-20:]]
    assert KEY.encode() not in once
    assert stored("/home/ann/.claude.json", once) == once


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("settings.json", '{"password": "required"}'),
        ("/home/ann/lib/login.py", "password = getpass()\ntoken = tokens[0]\n"),
        ("/home/ann/bin/login", "#!/usr/bin/python3\npassword = getpass()\n"),
        ("/home/ann/x/node_modules/a/en.json", '{"password": "Password"}'),
        ("/home/ann/x/package.json", '{"jsonwebtoken": "^9.0.2-beta1", "key": "name"}'),
        ("/home/ann/tokenizer.json", '{"eos_token": "<|end_2_text|>", "vocab": {"token": 7}}'),
        ("/home/ann/.codex/config.toml", 'env_key = "OPENAI_API_KEY"\nrequires_auth = true\n'),
        ("/home/ann/.claude.json", '{"maxTokens": 8192, "hasApiKey": false, "apiKeyHelper": "a"}'),
        ("/home/ann/.npmrc", "//a/:_authToken=${NPM_TOKEN}\n"),
        ("/home/ann/.bashrc", 'export A_TOKEN="$(pass a)" B_TOKEN=$A\nf() { local token=a; }\n'),
        ("/home/ann/.gitconfig", "[user]\n\tsigningkey = ~/.ssh/id.pub\n[credential]\nhelper=a"),
        ("/home/ann/a.yml", "# password: put yours here\nsecret:\n  name: db\npassword: *shared\n"),
        ("/home/ann/x/.git/refs/heads/fix-token", "0123456789abcdef0123456789abcdef01234567\n"),
        ("/home/ann/x/.git/COMMIT_EDITMSG", "password: mend the reset form\n"),
        ("/etc/nsswitch.conf", "passwd:         files systemd\nshadow: files\n"),
        ("/etc/passwd", "root:x:0:0:root:/root:/bin/bash\npass:x:1:1::/:/bin/sh\n"),
    ],
)
def test_what_is_no_credential_stays(path, text):
    assert stored(path, text).decode() == text


def test_the_settings_name_more_fields_and_fewer():
    text = '{"password": "a", "door": "4711"}'
    cleaned = stored("/a.json", text, redactor(keep=["password"], names=["door"]))
    assert json.loads(cleaned) == {"password": "a", "door": placeholder("4711")}


@given(st.text(min_size=1), st.sampled_from(["json", "yaml"]))
def test_any_password_leaves_a_file_that_parses(value, suffix):
    dump = json.dumps if suffix == "json" else yaml.safe_dump
    once = stored(f"/a.{suffix}", dump({"password": f"a {value} z", "port": 1}))
    assert yaml.safe_load(once)["port"] == 1
    assert yaml.safe_load(once)["password"].startswith("REPLAY_SECRET_")
    assert stored(f"/a.{suffix}", once) == once


def test_binary_stores_cannot_be_redacted(private_key, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", "/settings")
    plain = serialization.NoEncryption()
    bundle = pkcs12.serialize_key_and_certificates(b"a", private_key, None, None, plain)
    der = private_key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, plain
    )
    database = b"SQLite format 3\0"
    stores = {
        "/home/ann/client.p12": bundle,
        "/home/ann/client.der": der,
        "/home/ann/.local/share/keyrings/login.keyring": b"GnomeKeyring\n\r\0\n",
        "/home/ann/.gnupg/private-keys-v1.d/0A.key": b"Key: (private-key (rsa",
        "/home/ann/.config/chromium/Default/Login Data": database,
        "/home/ann/.mozilla/firefox/a/cookies.sqlite-wal": database,
        "/home/ann/.config/gcloud/credentials.db": database,
        "/home/ann/.config/replay-runner/key": b"0a1b",
        "/settings/replay-runner/key": b"0a1b",
        f"/srv/bare/objects/0a/{'1b' * 19}": b"x\x01K\xca",
    }
    others = {
        "/home/ann/shop.db": database,
        "/home/ann/recipes/cookies": b"flour\n",
        "/home/ann/replay-runner/README.md": b"text",
        "/usr/share/keyrings/debian.gpg": b"\x99\x01\0",
    }
    files = stores | others
    assert {path for path, data in files.items() if cannot_be_redacted(path, data)} == set(stores)
