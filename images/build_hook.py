"""Compiles the sandbox's init and preload library when the package is built or installed.

Run it directly to rebuild them in a checkout.
"""

import os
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


# Outline atomics call __getauxval, which only glibc has.
FOR_MACHINE = {"aarch64": ["-mno-outline-atomics"]}


def build(output: Path = OUTPUT) -> str:
    """Returns the wheel's platform tag. The init is static, and the library names no libc."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if not shutil.which(compiler[0]):
        sys.exit(
            f"Building Replay Runner needs a C compiler, and `{compiler[0]}` was not found. "
            "Install one (Debian and Ubuntu: apt-get install gcc libc6-dev), or set CC."
        )
    target = subprocess.check_output([*compiler, "-dumpmachine"], text=True)
    machine = target.partition("-")[0]
    common = [*COMMON, *FOR_MACHINE.get(machine, ())]
    output.mkdir(parents=True, exist_ok=True)
    for name, folder, flags in (("init", "init", INIT), ("preload.so", "preload", PRELOAD)):
        sources = sorted(map(str, (IMAGES / folder).glob("*.c")))
        # Renamed into place, because a running sandbox may have the old file mapped.
        partial = output / f"{name}.{os.getpid()}"
        subprocess.run([*compiler, *common, *sources, *flags, "-o", partial], check=True)
        partial.replace(output / name)
    return f"{'musllinux_1_1' if 'musl' in target else 'manylinux_2_17'}_{machine}"


if __name__ == "__main__":
    build()
else:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class NativeParts(BuildHookInterface):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            for header in IMAGES.glob("*.h"):
                build_data["force_include"][str(header)] = (
                    f"replay_runner/sandbox/images/{header.name}"
                )
            if sys.platform != "linux":  # they are compiled on the engine, with the gateway's image
                return
            build_data["tag"] = f"py3-none-{build()}"
            build_data["pure_python"] = False
            build_data["artifacts"].append("runner/replay_runner/sandbox/bin/*")
