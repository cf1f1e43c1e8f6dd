"""Compiles the sandbox's init and preload library when the package is built or installed.

Run it directly to rebuild them in a checkout, or into the folder that you name.
"""

import os
import re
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
# Distributions keep the text in different places.
LGPL = (
    "/usr/share/common-licenses/LGPL-2.1",
    "/usr/share/licenses/glibc/COPYING.LIB",
    "/usr/share/licenses/spdx/LGPL-2.1-or-later.txt",
)

# Outline atomics call __getauxval, which only glibc has.
FOR_MACHINE = {"aarch64": ["-mno-outline-atomics"]}


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "cc"))


def build(output: Path = OUTPUT) -> str:
    """Returns the wheel's platform tag. The init is static, and the library names no libc."""
    compiler = _compiler()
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


def _glibc_version(compiler: list[str]) -> str:
    """Returns the release of the glibc that is linked, with its source package, or "" for another libc."""
    listing = [*compiler, "-E", "-dM", "-include", "features.h", "-xc", os.devnull]
    minor = re.search(r"__GLIBC_MINOR__ (\d+)", subprocess.check_output(listing, text=True))
    if not minor:
        return ""
    archive = subprocess.check_output([*compiler, "-print-file-name=libc.a"], text=True).strip()
    if shutil.which("dpkg-query"):
        search = ["dpkg-query", "-S", os.path.realpath(archive)]
        if owner := subprocess.run(search, capture_output=True, text=True).stdout.partition(": ")[
            0
        ]:
            show = ["dpkg-query", "-W", "-f", "${source:Package} ${source:Version}", owner]
            source = subprocess.check_output(show, text=True)
            return f"version 2.{minor[1]},\nfrom the source package {source}"
    return f"version 2.{minor[1]}"


def write_notice(output: Path = OUTPUT) -> None:
    """Puts beside the init what the LGPL asks to go with a program that holds glibc."""
    if not (version := _glibc_version(_compiler())):
        return
    notice = (IMAGES / "glibc-notice.txt").read_text().format(version=version)
    (output / "NOTICE").write_text(notice)
    if text := next(filter(os.path.exists, LGPL), None):
        shutil.copyfile(text, output / "LGPL-2.1")
    else:
        print(f"Do not pass this wheel on: it lacks the LGPL's text, {LGPL[0]}.", file=sys.stderr)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:2]))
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
            write_notice()
            build_data["pure_python"] = False
            build_data["artifacts"].append("runner/replay_runner/sandbox/bin/*")
