"""The backend for Linux with no engine: bubblewrap, with no daemon, root or image."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from replay_runner.base.errors import InputError, MachineError
from replay_runner.sandbox.backend import Image
from replay_runner.sandbox.layout import INIT, Layout, system_links

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--as-pid-1", "--new-session"),
    *("--proc", "/proc", "--dev", "/dev", "--chdir", "/", "--cap-drop", "ALL"),
)
# The init serves DNS on port 53. It gets no capability for that, since Ubuntu's profile for
# bubblewrap denies them all. This setting belongs to the sandbox's own network.
_FIRST_OPEN_PORT = "/proc/sys/net/ipv4/ip_unprivileged_port_start"
# With these the init, and it alone, lets root's agent start a sandbox. See images/init/nesting.c.
_FOR_NESTING = (
    *("--cap-add", "CAP_SETFCAP", "--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP"),
    *("--dir", "/.sandbox/proc"),
)
_RESTRICTED_BY_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = """AppArmor restricts user namespaces here, as on Ubuntu 24.04 and later. \
Use `--backend docker`, or load Ubuntu's own profile for /usr/bin/bwrap:
  sudo apt-get install bubblewrap apparmor-profiles
  sudo cp -n /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
Then check with `replay doctor --backend local`"""


def _namespace_remedy() -> str:
    with contextlib.suppress(OSError):
        if _RESTRICTED_BY_APPARMOR.read_text().strip() == "1":
            return _APPARMOR_REMEDY
    return (
        "The local backend needs unprivileged user namespaces: allow them for bwrap, "
        "or use `--backend docker`"
    )


class LocalBackend:
    name = "local"
    sandbox_id = ""
    has_strays = False
    bridge = None

    def __init__(self, why_not_docker: str = "") -> None:
        self.why_not_docker = why_not_docker
        """What kept an engine that answers from being used."""
        if sys.platform != "linux":
            raise MachineError("the local backend needs Linux. Use `--backend docker`.")
        program = shutil.which("bwrap")
        if program is None:
            raise MachineError(
                "the local backend needs bubblewrap, and `bwrap` is not on PATH. "
                "Install it (Debian and Ubuntu: apt-get install bubblewrap)."
            )
        self._program = program
        self._process: subprocess.Popen[bytes] | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115

    def find_image(self, reference: str) -> Image:
        raise InputError(f"the local backend cannot run {reference}. Use `--backend docker`.")

    def start(self, layout: Layout) -> None:
        with tempfile.TemporaryFile(buffering=0) as zero:
            os.pwrite(zero.fileno(), b"0", 0)
            self._process = subprocess.Popen(
                self._command(layout, zero.fileno()),
                env={},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[zero.fileno()],
                start_new_session=True,
            )

    def _command(self, layout: Layout, zero: int) -> list[str]:
        command = [self._program, *_ISOLATION, "--hostname", layout.hostname]
        command += ["--file", str(zero), _FIRST_OPEN_PORT]
        for path, target in system_links().items():
            command += ["--symlink", target, path]
        sealed = ["/", "/dev"]
        for mount in layout.all_mounts():
            if mount.source:
                command += ["--bind" if mount.writable else "--ro-bind", mount.source, mount.target]
            else:
                command += ["--size", str(layout.memory_mb << 20), "--tmpfs", mount.target]
                sealed += [] if mount.writable else [mount.target]
        # When root runs us, the agent owns these files even with no capabilities. For any other
        # user a cover is not needed, and would keep a sandbox of the agent's from mounting /proc.
        if os.stat("/proc/sys").st_uid == os.getuid() or not layout.allows_nesting:
            command += ["--ro-bind", "/proc/sys", "/proc/sys"]
        if layout.allows_nesting and not os.getuid():
            command += _FOR_NESTING
        for path in sealed:
            command += ["--remount-ro", path]
        return [*command, INIT, *["--nesting"] * layout.allows_nesting]

    def failure(self) -> str | None:
        if self._process is None or self._process.poll() is None:
            return None
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip()
        if "namespace" in said or "uid map" in said or "RTM_NEW" in said:
            said += f". {_namespace_remedy()}"
        return said or f"bubblewrap ended with status {self._process.returncode}"

    def stop(self) -> None:
        """Waits for the init, which exits as soon as it finds the runner gone, or else kills it."""
        if self._process:
            try:
                self._process.wait(5)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        self._errors.close()
