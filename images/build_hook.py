"""Compiles the sandbox's init and preload library when the package is built or installed.

Run it directly to rebuild them in a checkout.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

IMAGES = Path(__file__).resolve().parent
OUTPUT = IMAGES.parent / "runner/replay_runner/sandbox/bin"
COMMON = ["-O2", "-std=gnu11", "-Wall", "-Wextra", "-D_GNU_SOURCE", "-s", f"-I{IMAGES}"]
INIT = ["-static", "-pthread"]
# No libc is linked, so that one library loads under any glibc and under musl.
PRELOAD = [
    *("-shared", "-fPIC", "-nostdlib", "-fvisibility=hidden", "-fno-stack-protector"),
    *("-U_FORTIFY_SOURCE", "-ftls-model=initial-exec", "-fno-delete-null-pointer-checks"),
    *("-Wno-nonnull-compare", "-Wl,--hash-style=both", "-lgcc"),
]


def build() -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if not shutil.which(compiler[0]):
        sys.exit(
            f"Building Replay Runner needs a C compiler, and `{compiler[0]}` was not found. "
            "Install one (Debian and Ubuntu: apt-get install gcc libc6-dev), or set CC."
        )
    OUTPUT.mkdir(parents=True, exist_ok=True)
    for name, folder, flags in (("init", "init", INIT), ("preload.so", "preload", PRELOAD)):
        sources = sorted(map(str, (IMAGES / folder).glob("*.c")))
        # Renamed into place, because a running sandbox may have the old file mapped.
        partial = OUTPUT / f"{name}.{os.getpid()}"
        subprocess.run([*compiler, *COMMON, *sources, *flags, "-o", partial], check=True)
        partial.replace(OUTPUT / name)


if __name__ == "__main__":
    build()
else:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class NativeParts(BuildHookInterface):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            if sys.platform != "linux":  # they are compiled on the engine, with the gateway's image
                return
            build()
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-linux_{platform.machine()}"
            build_data["artifacts"].append("runner/replay_runner/sandbox/bin/*")
