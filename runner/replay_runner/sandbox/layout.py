"""What a sandbox's file system holds. Both backends build the same one from this."""

import json
import os
import pwd
import re
from dataclasses import dataclass
from pathlib import Path

from replay_mocks.codecs import lazy
from replay_runner.base.errors import MachineError

INIT = "/.sandbox/init"
PRELOAD = "/.sandbox/preload.so"
RUN_FOLDER = "/.sandbox/run"
CA_BUNDLE = f"{RUN_FOLDER}/ca.pem"
HOSTNAME = "sandbox"
SHARED_MEMORY = "/dev/shm"
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")

BINARIES = Path(__file__).parent / "bin"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CHROMIUM_POLICY = "/etc/chromium/policies/managed/replay-runner.json"
# What programs need from /etc. The rest of it can hold credentials.
_SYSTEM_SETTINGS = (
    "ld.so.cache", "alternatives", "ssl/openssl.cnf", "crypto-policies", "fonts", "mime.types",
    "protocols", "services", "os-release", "debian_version", "python3*", "java-*", "chromium.d",
    "chromium/master_preferences", "chromium/policies/*/*",
)  # fmt: skip
_IN_ETC = (*_SYSTEM_SETTINGS, "hosts", "hostname", "resolv.conf", "nsswitch.conf", "ld.so.preload")
_PROVIDED = lazy.compile(
    f"(?!{SHARED_MEMORY}(?:/|$))" + "(?:{})(?:/|$)".format(
        "|".join(
            re.escape(path).replace(r"\*", "[^/]*")
            for path in (
                *SYSTEM_FOLDERS, "/proc", "/sys", "/dev", "/.sandbox", "/etc/ssl/certs",
                *_SYSTEM_BUNDLES, *(f"/etc/{name}" for name in _IN_ETC),
            )
        )
    )
)  # fmt: skip


@dataclass(frozen=True)
class Mount:
    target: str
    source: str = ""
    """A host path; or none, for an empty folder in memory."""
    writable: bool = False


@dataclass(frozen=True)
class Layout:
    run_folder: Path
    """A private host folder, which the sandbox sees read-only. It holds the sockets."""
    home: str
    mounts: tuple[Mount, ...]
    memory_mb: int
    processes: int
    image: str = ""
    hostname: str = HOSTNAME
    accounts: tuple[str, str] = ("", "")
    """The recording's /etc/passwd and /etc/group."""
    allows_nesting: bool = False
    """Whether the agent may start a sandbox of its own."""

    @property
    def scratch(self) -> tuple[str, ...]:
        """The folders that are empty and in memory, since no private copy stands for them."""
        private = tuple(f"{m.target.rstrip('/')}/" for m in self.mounts if m.writable and m.source)
        wanted = "/tmp", "/var/tmp", SHARED_MEMORY, self.home
        return tuple(f for f in wanted if f != "/" and not f"{f}/".startswith(private))

    def all_mounts(self, programs: str = "") -> list[Mount]:
        """Parents before their children. `programs` is a folder to take the init from."""
        programs = programs or str(binaries())
        mounts = [Mount(folder, writable=True) for folder in self.scratch]
        mounts += [] if self.image else _system_mounts()
        mounts += [
            Mount(INIT, f"{programs}/init"),
            Mount(PRELOAD, f"{programs}/preload.so"),
            Mount(RUN_FOLDER, str(self.run_folder)),
            *(Mount(bundle, str(self.run_folder / "ca.pem")) for bundle in _SYSTEM_BUNDLES),
        ]
        policy = self.run_folder / Path(_CHROMIUM_POLICY).name
        policy.touch()
        mounts.append(Mount(_CHROMIUM_POLICY, str(policy)))
        for name, text in self._settings().items():
            (self.run_folder / name).write_bytes(os.fsencode(text))
            mounts.append(Mount(f"/etc/{name}", str(self.run_folder / name)))
        by_target = {mount.target: mount for mount in (*mounts, *self.mounts)}
        return sorted(by_target.values(), key=lambda mount: Path(mount.target).parts)

    def _settings(self) -> dict[str, str]:
        settings = {
            "hosts": f"127.0.0.1 localhost {self.hostname}\n",
            "hostname": f"{self.hostname}\n",
            "resolv.conf": "nameserver 127.0.0.53\noptions timeout:30 attempts:1\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
            "ld.so.preload": f"{PRELOAD}\n",
        }
        if not self.image:
            user, uid, gid = _user_name(), os.getuid(), os.getgid()
            passwd, group = self.accounts
            settings["passwd"] = _with_account(
                passwd, uid, f"{user}:x:{uid}:{gid}::{self.home}:/bin/sh"
            )
            settings["group"] = _with_account(group, gid, f"{user}:x:{gid}:")
        return settings


def _with_account(table: str, number: int, line: str) -> str:
    has_it = any(row.split(":")[2:3] == [str(number)] for row in table.splitlines())
    return table if has_it else f"{line}\n{table}"


def is_provided(path: str) -> bool:
    """Whether a sandbox has this path by itself, so that a trace need not hold it."""
    return bool(_PROVIDED.match(path))


def binaries() -> Path:
    """Returns the folder of the init and the preload library."""
    if not (BINARIES / "init").exists():
        raise MachineError(
            f"the sandbox's init is missing from {BINARIES}. Install replay-runner again; "
            "in a checkout, run `python images/build_hook.py`."
        )
    return BINARIES


def trust_in_chromium(run_folder: Path, certificate: str) -> None:
    """Writes a policy that gives Chromium our CA, since it reads no bundle file and no variable."""
    encoded = "".join(line for line in certificate.splitlines() if not line.startswith("-----"))
    policy = run_folder / Path(_CHROMIUM_POLICY).name
    policy.write_text(json.dumps({"CACertificates": [encoded]}))


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "agent"


def system_links() -> dict[str, str]:
    return {path: os.readlink(path) for path in SYSTEM_FOLDERS if os.path.islink(path)}


def _system_mounts() -> list[Mount]:
    paths = [path for path in map(Path, SYSTEM_FOLDERS) if not path.is_symlink()]
    paths += [path for pattern in _SYSTEM_SETTINGS for path in Path("/etc").glob(pattern)]
    return [Mount(str(path), str(path.resolve())) for path in paths if path.exists()]
