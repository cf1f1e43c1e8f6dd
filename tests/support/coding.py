"""A project that is a git repository, as a coding agent finds it, and fresh clones of one."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path


def run(project, *command):
    """Outside any recording. Returns its output."""
    done = subprocess.run(
        list(map(str, command)), cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def commit_all(project, ignored=()):
    """Makes the project a repository with one commit."""
    project.write(".gitignore", "".join(f"{pattern}\n" for pattern in ignored))
    run(project, "git", "init", "-q", "-b", "main")
    run(project, "git", "config", "user.name", "Dev")
    run(project, "git", "config", "user.email", "dev@example.test")
    run(project, "git", "add", "-A")
    run(project, "git", "commit", "-qm", "Start")


def move_to_a_clone(project, folder, commit="HEAD"):
    """Returns a clone with an empty HOME and a copy of the store. The project and its HOME go.

    The clone is at `commit`, and lacks whatever came after it.
    """
    clone = copy.copy(project)
    clone.root, home = folder / "clone", folder / "home"
    clone.env = project.env | {"HOME": str(home)}
    home.mkdir(parents=True)
    run(project, "git", "update-ref", "HEAD", commit)
    run(project, "git", "clone", "-q", "--no-local", "--single-branch", ".", clone.root)
    shutil.move(project.store, clone.store)
    shutil.rmtree(project.root)
    shutil.rmtree(project.env["HOME"])
    return clone


def add_uv(project):
    """Puts on PATH the uv that scripts/setup used, set to work offline with this Python."""
    fetched = Path(__file__).parents[2] / ".tools/uv/bin/uv"
    program = fetched if fetched.exists() else Path(shutil.which("uv"))
    project.env |= {
        "PATH": f"{project.env['PATH']}:{program.resolve().parent}",
        "UV_OFFLINE": "1",
        "UV_PYTHON": str(Path(sys.executable).resolve()),
    }
