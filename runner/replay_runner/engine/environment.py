"""The agent's environment variables."""

import contextlib
import os
import platform
from collections.abc import Mapping
from pathlib import Path

from replay_runner.sandbox.backend import Image
from replay_runner.sandbox.layout import CA_BUNDLE, PRELOAD

_CA_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "DENO_CERT",
    "NIX_SSL_CERT_FILE", "PIP_CERT",
)  # fmt: skip
# A sandbox needs no proxy, and does not have the things that the others name.
_NEVER_KEPT = {
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "LD_PRELOAD",
    "PYTHONPYCACHEPREFIX",
    "REPLAY_STORE",
    "REPLAY_KEY",
}
_NOT_PASSED = {*_NEVER_KEPT, "NO_PROXY", "SSL_CERT_DIR", "TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR",
               "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "OLDPWD", "_", *_CA_VARIABLES}  # fmt: skip
HOST_RUNTIME = {"PATH", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "NODE_PATH", "LD_LIBRARY_PATH"}
_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _time_zone() -> str:
    with contextlib.suppress(OSError):
        _, found, name = os.readlink("/etc/localtime").partition("zoneinfo/")
        if found:
            return name
    with contextlib.suppress(OSError, IndexError, ValueError):
        # A zone file ends with its rule, in the form that TZ takes.
        return Path("/etc/localtime").read_bytes().rsplit(b"\n", 2)[1].decode() or "UTC"
    return "UTC"


def to_record(host: Mapping[str, str], workspace: Path, image: Image | None) -> dict[str, str]:
    variables = {name: value for name, value in host.items() if name.upper() not in _NOT_PASSED}
    if image:
        passed = {name: value for name, value in variables.items() if name not in HOST_RUNTIME}
        variables = {"PATH": _IMAGE_PATH} | passed | image.environment
    home = Path(os.path.normpath(host.get("HOME") or "/"))
    if not home.is_absolute() or home.is_relative_to(workspace) or len(home.parts) < 2:
        home = Path("/home/agent")
    defaults = {"TZ": _time_zone(), "PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
    return defaults | variables | {"HOME": str(home), "PWD": os.getcwd()}


def to_record_on_host(host: Mapping[str, str], workspace: Path) -> dict[str, str]:
    """Returns the variables of a watched agent, in their order. A replay has what they name."""
    kept = {name: value for name, value in on_host(host).items() if name.upper() not in _NEVER_KEPT}
    return kept if "HOME" in kept else kept | {"HOME": to_record(host, workspace, None)["HOME"]}


def in_replay_of_host(recorded: Mapping[str, str]) -> dict[str, str]:
    """Clients trust the proxy as they did in the recording, with no variable of ours."""
    return dict(recorded) | ({} if platform.libc_ver()[0] == "glibc" else {"LD_PRELOAD": PRELOAD})


def in_sandbox(recorded: Mapping[str, str]) -> dict[str, str]:
    """Returns a sandboxed agent's variables. LD_PRELOAD is for musl, which ignores /etc/ld.so.preload."""
    added = dict.fromkeys(_CA_VARIABLES, CA_BUNDLE) | {"LD_PRELOAD": PRELOAD}
    return {**recorded, **added}


def on_host(caller: Mapping[str, str]) -> dict[str, str]:
    """Returns a watched agent's variables: the caller's, and the few that recording needs."""
    defaults = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
    return defaults | dict(caller)


def for_helpers(host: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables of the proxy and the forwarder, which need none of the user's secrets."""
    wanted = {*_NOT_PASSED, "PYTHONHOME", "LD_LIBRARY_PATH", "HOME"} - {"LD_PRELOAD", "REPLAY_KEY"}
    variables = {name: value for name, value in host.items() if name.upper() in wanted}
    search_path = (path for path in host.get("PYTHONPATH", "").split(":") if path[:1] == "/")
    return variables | {"PYTHONPATH": ":".join(search_path)}
