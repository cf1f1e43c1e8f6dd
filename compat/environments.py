"""Makes the virtual environments that the agents run in, one for each requirements file."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

REQUIREMENTS = Path(__file__).parent / "requirements"
FOLDER = Path(__file__).resolve().parent.parent / ".venvs"
READY = "REPLAY_COMPAT_ENVIRONMENTS"
"""May name a folder of environments that are installed already, each named as its requirements."""
_SITE = "lib/python3*/site-packages"
_DEBIAN_PACKAGES = {"node": "nodejs"}


class SetupError(Exception):
    pass


def _starts(program: str) -> bool:
    found = shutil.which(program)
    return bool(found) and not subprocess.run([found, "--version"], capture_output=True).returncode


def _ready(prefix: Path, requirements: Path) -> Path:
    """Returns the environment, once it is known to hold the pinned versions."""
    sites = list(map(str, prefix.glob(_SITE)))
    for name, version in re.findall(r"(?m)^([\w.-]+).*==(\S+)", requirements.read_text()):
        if version not in [
            found.version for found in metadata.distributions(name=name, path=sites)
        ]:
            raise SetupError(
                f"{prefix} lacks {name} {version}. Install {requirements} there, or unset {READY}."
            )
    return prefix


def _install_commands(prefix, requirements, version):
    # A sandbox cannot write bytecode beside the sources, so it is compiled here; pip always does.
    python = prefix / "bin/python"
    base = f"python{version}" if version else sys.executable
    if _starts("uv"):
        return [
            ["uv", "venv", "--no-project", "--python", base, prefix],
            ["uv", "pip", "install", "--compile-bytecode", "--python", python, "-r", requirements],
        ]
    if not _starts(base):
        raise SetupError(
            f"{requirements} needs Python {version}. Put {base} on PATH (conda-forge has it), "
            "or name only the other agents."
        )
    return [
        [base, "-m", "venv", prefix],
        [python, "-m", "pip", "install", "-r", requirements],
    ]


def prepare(name, python_version=""):
    """Returns the environment's folder. It is made anew when its requirements have changed."""
    requirements, prefix = REQUIREMENTS / f"{name}.txt", FOLDER / f"compat-{name}"
    if ready := os.environ.get(READY):
        return _ready(Path(ready, name).absolute(), requirements)
    installed = prefix / "requirements.txt"
    is_usable = installed.exists() and (prefix / "bin/python").exists()
    if is_usable and installed.read_text() == requirements.read_text():
        return prefix
    print(f"installing {requirements.name} into {prefix}", file=sys.stderr)
    if prefix.exists():
        shutil.rmtree(prefix)
    for command in _install_commands(prefix, requirements, python_version):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SetupError(
                f"{requirements} could not be installed. Check that pip can reach its index, "
                f"then run this again. The installer said:\n{done.stderr.strip()}"
            )
    shutil.copy(requirements, installed)
    return prefix


def package_version(prefix, package):
    [found] = metadata.distributions(name=package, path=list(map(str, prefix.glob(_SITE))))
    return found.version


def program_version(program):
    if not shutil.which(program):
        raise SetupError(
            f"{program} is not on PATH. Install it (Debian's package is "
            f"{_DEBIAN_PACKAGES.get(program, program)}), or name only the agents that do without it."
        )
    banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    if not (version := re.search(r"\d+(\.\d+)+", banner)):
        raise SetupError(f"`{program} --version` names no version. Install {program} again.")
    return version[0]
