"""Knows which files hold credentials, and where in each kind of file they are."""

import os
import re
from collections.abc import Callable, Iterator

from replay_mocks.codecs import lazy
from replay_runner.trace.redaction import dotenv, fields, labelled, names, values
from replay_runner.trace.redaction.fields import Field, password_at
from replay_runner.trace.redaction.project_words import is_code

VARIABLE = "/variable.value"
"""Stands for a path, where a variable's value is searched as a file is."""
_COPY = r"(?:[.~_-](?:bak|backup|local|old|orig|save|tmp|lock|new|\d)[^/]*|[~-])?"


def _paths(*endings: str) -> re.Pattern[str]:
    """Returns a pattern for these path endings, and for editors' and atomic writes' copies of them."""
    return lazy.compile(rf"(?i)(?:^|/)(?:{'|'.join(endings)}){_COPY}\Z")


_NETRC = _paths(r"[._]?netrc", r"\.authinfo")
_YARNRC = _paths(r"\.yarnrc")
_PGPASS = _paths(r"\.?pgpass(?:\.conf)?")
_SHADOW = _paths(r"etc/g?shadow", r"\.?htpasswd")
_WITH_LOGINS = _paths(r"\.?curlrc", r"\.bundle/config", r"\.?passwd-s3fs", r"\.cdsapirc")
_ALL_VALUES = _paths(r"io\.datasette\.llm/keys\.json")
_SHELL = _paths(
    r"\.?(?:ba|z|k|c|tc)shrc", r"\.?(?:bash_|z)?(?:profile|login)", r"\.?zshenv", r"\.envrc",
    r"\.?(?:bash_|zsh_)?(?:aliases|exports|history|secrets)", r"bash\.bashrc", r"etc/environment",
    r"fish_variables", r"[^/]*\.(?:sh|bash|zsh|fish)",
)  # fmt: skip
_ANYWHERE = _paths(
    r"[._]netrc", r"\.git-credentials", r"\.gitconfig", r"\.git/(?:.*/)?config(?:\.worktree)?",
    r"\.npmrc", r"\.yarnrc(?:\.yml)?", r"\.pypirc", r"pip\.(?:conf|ini)", r"\.pgpass",
    r"\.my\.cnf", r"\.aws/[^/]+", r"\.docker/config\.json", r"\.dockercfg", r"\.kube/[^/]+",
    r"[^/]*kubeconfig", r"\.vault-token", r"\.terraformrc", r"credentials\.tfrc\.json", r"\.s3cfg",
    r"\.cargo/credentials(?:\.toml)?", r"\.claude/\.credentials\.json", r"\.claude\.json",
    r"\.claude/settings\.local\.json", r"\.codex/auth\.json", r"\.aider\.conf\.yml", r"\.htpasswd",
    r"\.streamlit/secrets\.toml", r"[^/]*\.tf(?:state|vars)", r"\.composer/auth\.json",
    r"\.gem/credentials", r"\.m2/settings\.xml", r"gradle\.properties", r"rclone\.conf",
    r"\.bundle/config",
)  # fmt: skip
_OF_CREDENTIALS = _paths(
    r"(?:[^/]*[._-])?(?:credentials?|creds|secrets?|auth|keys|(?:access|stored_)?tokens?)"
    r"(?:\.(?:json|toml|ya?ml|ini|txt))?",
)
_ONE_VALUE = _paths(
    r"(?:[^/]*[._-])?(?:token|secret|password|pass|pat|(?:api)?key)(?:\.txt)?",
    r"run/secrets/[^/]+",
)
# Libraries, git's refs and messages, vocabularies and these system files use the same names for other things.
_NOT_SETTINGS = lazy.compile(
    r"/(?:node_modules|site-packages|dist-packages)/|^/usr/(?:share|lib|include)/"
    r"|\.git/(?!(?:modules/.*/|worktrees/.*/)?config(?:\.worktree)?\Z)"
    r"|/(?:vocab|tokenizer|encoder)\.json\Z|^/etc/(?:nsswitch\.conf|passwd|group|ssl/openssl\.cnf)\Z"
)
_SETTINGS_SUFFIX = lazy.compile(
    r"(?i)\.(json[c5]?|ya?ml|toml|ini|cfg|conf|config|cnf|properties|xml|hcl|tfvars|tfstate|env)"
    rf"{_COPY}\Z"
)
_TRANSLATIONS = lazy.compile(
    r"(?i)(?:^|/)(?:locales?|i18n|l10n|langs?|translations?)/|\.(?:po|arb|xlf)\Z"
)
_PROSE_SUFFIX = lazy.compile(r"(?i)\.(?:mdx?|rst|adoc|html?|vue|svelte)\Z")
_BINARY_STORES = _paths(
    r"[^/]*\.(?:p12|pfx|jks|keystore|kdbx?|keyring|keychain(?:-db)?|kwl|keytab)", r"krb5cc_[^/]+",
    r"keyrings/[^/]+", r"private-keys-v1\.d/[^/]+", r"secring\.gpg", r"\.password-store/.+\.gpg",
    r"\.mylogin\.cnf", r"msal_[^/]*\.bin", r"gcloud/[^/]+\.db(?:-journal|-wal)?",
    r"(?:Cookies|Login Data(?: For Account)?|Web Data|cookies\.sqlite|key[34]\.db)(?:-journal|-wal)?",
    r"Cookies\.binarycookies",
    # Git's objects are compressed. A repository that is known as one has sealed copies instead.
    r"objects/[0-9a-f]{2}/[0-9a-f]{38,62}", r"objects/pack/pack-[0-9a-f]+\.pack",
)  # fmt: skip
_TEXT_STORES = _paths(r"private-keys-v1\.d/[^/]+", r"keyrings/[^/]+\.keyring", r"logins\.json")
_DER_PRIVATE_KEY = lazy.compile(
    rb"\x30(?:\x82..|\x81.|[\0-\x7f])\x02\x01[\0\1][\x02\x04\x30]", re.S
)

_NOT_A_VALUE = lazy.compile(
    rb"(?s)(?i:true|false|null|none|yes|no|on|off)|~|\$\{.*\}|\{\{.*\}\}|\{env:.*|%s.*"
)
_EMPTIED = b"{}", b"[]", b"null", b'""'
_VARIABLE_NAME = lazy.compile(rb"[A-Z]++(?:_[A-Z0-9]++)++")
_URL_USER = lazy.compile(rb"://([^\s/:\"'<>]*+)(?::([^\s/\"'<>]*))?@(?=[\w\[])")
_TOKEN_AS_USER = lazy.compile(rb"://([^\s/:@\"'<>]{16,}+)(?::(?:x-oauth-basic)?)?@")
_PGPASS_LINE = lazy.compile(rb"(?<![^\r\n])(?:(?:[^:\\\r\n]++|\\.)*+:){4}([^\r\n]++)")
_SHADOW_LINE = lazy.compile(rb"(?<![^\r\n])[^:\r\n]++:!*+([^:\r\n]{4,}+)")
_LOGIN_AT_END = lazy.compile(rb"""(?m)\w:(?!//|\d++\b)([^\s:"']{4,}+)["']?[ \t\r]*+$""")
_ONE_WORD = lazy.compile(rb"(?:\xef\xbb\xbf)?\s*+(\S[^\r\n]*+)\s*+")
_OTHER_KEYS = lazy.compile(
    rb"(?:Private-Lines: \d++\s++((?:[A-Za-z0-9+/=]++\r?\n)++)|AGE-SECRET-KEY-(\w++))"
)


def cannot_be_redacted(path: str, data: bytes) -> bool:
    """Whether the file is a store of credentials in a form from which we cannot remove them."""
    if not data:
        return False
    settings = os.environ.get("XDG_CONFIG_HOME", "").rstrip("/") or "/.config"
    is_ours = any(f"{folder}/replay-runner/" in path for folder in (settings, "/.config"))
    if is_ours or _TEXT_STORES.search(path):
        return True
    is_public = re.search(r"^/(?:usr|etc)/(?:.*/)?keyrings/", path)
    if _BINARY_STORES.search(path) and not is_public:
        return _is_binary(data)
    return bool(_DER_PRIVATE_KEY.match(data)) and path.endswith((".der", ".key", ".pk8", ".p8"))


def _is_binary(data: bytes) -> bool:
    return bool(re.search(rb"[\0-\x08\x0e-\x1a]", data))


def kind_of_text(path: str) -> labelled.Text:
    if _NOT_SETTINGS.search(f"/{path}") or _TRANSLATIONS.search(path):
        return "unlabelled"
    if is_code(path) or _PROSE_SUFFIX.search(path):
        return "code"
    is_setting = _SETTINGS_SUFFIX.search(path) or dotenv.is_dotenv(path) or path == VARIABLE
    return "settings" if is_setting else "unknown"


def is_known(path: str) -> bool:
    """Whether this is the name of some tool's credential file, wherever it lies."""
    return bool(_ANYWHERE.search(path))


def credentials(path: str, data: bytes, is_secret_name: Callable[[str], bool]) -> Iterator[Field]:
    """Yields a file's credentials. In the workspace (relative paths), only files so named are searched."""
    is_named = is_known(path) or _OF_CREDENTIALS.search(path) or _ONE_VALUE.search(path)
    if not (is_named or path.startswith("/")) or _NOT_SETTINGS.search(path) or b"\0" in data:
        return
    yield from _by_place(path, data)
    if _PGPASS.search(path) or _SHADOW.search(path):
        return
    is_of_credentials = bool(_OF_CREDENTIALS.search(path))
    is_shell = bool(_SHELL.search(path))
    has_only_secrets = bool(_ALL_VALUES.search(path))

    def is_wanted(name: str) -> bool:
        return is_of_credentials or names.is_certain(name) or is_secret_name(name)

    for field in _named_values(path, data, is_wanted):
        name, value = field.name, field.value
        if not value or _NOT_A_VALUE.fullmatch(value) or values.is_reference(value):
            continue
        if has_only_secrets:
            is_secret = not name.startswith("//")
        elif field.needs_quotes and value[:1].isdigit():
            is_secret = names.is_certain(name) and bool(re.search("(?i)passw|passph|pwd", name))
        elif names.is_certain(name) and not field.is_comment:
            is_secret = not values.PLACE.fullmatch(value) or "pass" in name.lower()
        elif values.PLACE.fullmatch(value) or _VARIABLE_NAME.fullmatch(value):
            is_secret = False
        elif is_secret_name(name) or names.is_certain(name):
            is_sure = is_shell or is_of_credentials or name.isupper()
            is_secret = _fits_vague_name(field, is_token_sure=is_sure)
        else:
            is_secret = is_of_credentials and _is_unnamed_key(field)
        if is_secret:
            yield field


def _fits_vague_name(field: Field, *, is_token_sure: bool) -> bool:
    if is_token_sure and field.name.upper().endswith(("TOKEN", "_PAT")) and not field.is_comment:
        return True
    is_marker_or_version = re.match(rb"[<\[^~>=]|v?\d++\.\d", field.value)
    if field.name.lower() == "key":
        return values.looks_like_a_key(field.value)
    return values.looks_generated(field.value) and not is_marker_or_version


def _is_unnamed_key(field: Field) -> bool:
    is_id = re.search(r"(?:[._-]id|Id|ID|^id)\Z", field.name)
    return values.looks_like_a_key(field.value) and not is_id


def _named_values(path: str, data: bytes, is_wanted: Callable[[str], bool]) -> Iterator[Field]:
    name = path.rpartition("/")[2]
    suffix = found[1].lower() if (found := _SETTINGS_SUFFIX.search(name)) else ""
    has_no_suffix = "." not in re.sub(rf"{_COPY}\Z", "", name[1:])
    is_named = _OF_CREDENTIALS.search(path) or _ANYWHERE.search(path) or dotenv.is_dotenv(path)
    if _SHELL.search(path):
        yield from fields.in_shell(data)
    elif _NETRC.search(path):
        yield from fields.in_words(data, lambda word: word in ("password", "passwd"))
    elif _YARNRC.search(path):
        yield from fields.in_words(data, names.is_certain)
    elif not (suffix or has_no_suffix or is_named) or data.startswith(b"#!"):
        return
    elif suffix.startswith("json") or re.match(rb'(?:\xef\xbb\xbf)?\s*+(?:\[\s*+)?\{\s*+"', data):
        yield from fields.in_json(data)
    elif re.match(rb"(?:\xef\xbb\xbf)?\s*+<", data):
        yield from fields.in_xml(data)
    else:
        is_typed = suffix in ("toml", "hcl", "tfvars") or name == ".terraformrc"
        yield from fields.Settings(data, is_typed=is_typed).fields(is_wanted)
    if not _SHELL.search(path):
        yield from _in_urls(data)


def _in_urls(data: bytes) -> Iterator[Field]:
    for found in _TOKEN_AS_USER.finditer(data):
        if values.looks_generated(found[1]):
            yield password_at(found, 1)
    for found in _URL_USER.finditer(data):
        # The redactor finds the password of a well-formed URL in any text.
        if found[2] and re.search(rb"[@{}\\]", found[2]):
            yield password_at(found, 2)


def _by_place(path: str, data: bytes) -> Iterator[Field]:
    """Yields the credentials of formats in which a credential has no name."""
    if _SHELL.search(path):
        yield from fields.in_options(data)
    elif _PGPASS.search(path):
        for found in _PGPASS_LINE.finditer(data):
            if found[1].strip() != b"password" or b"#" not in found[0][:4]:
                yield password_at(found, 1, re.sub(rb"\\(.)", rb"\1", found[1]))
    elif _WITH_LOGINS.search(path):
        yield from (password_at(found, 1) for found in _LOGIN_AT_END.finditer(data))
    elif _SHADOW.search(path):
        yield from (password_at(found, 1) for found in _SHADOW_LINE.finditer(data))
    elif _ONE_VALUE.search(path) and (word := _ONE_WORD.fullmatch(data)):
        value = word[1].rstrip()
        if not value.startswith((b'{"', b"ssh-", b"ecdsa-")) and value not in _EMPTIED:
            yield Field("password", value, word.start(1), word.start(1), word.start(1) + len(value))
    if b"Private-Lines: " in data or b"AGE-SECRET-KEY-" in data:
        for found in _OTHER_KEYS.finditer(data):
            start, value = found.start(found.lastindex or 0), found[found.lastindex or 0].rstrip()
            yield Field("password", value, start, start, start + len(value))
