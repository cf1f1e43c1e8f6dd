"""This machine's engine, made remote: reached over TCP, by a runner whose files it cannot see."""

import subprocess

from tests.support import images
from tests.support.project import BIN, Project

# The runner then runs as a user with no privileges, in namespaces of its own.
_HIDE = 'mount --bind "$1" "$2" && cd "$3" && shift 3 && exec unshare --map-user=1234 --map-group=1234 "$@"'


def base_image():
    return images.python_base_image(("click", "mitmproxy", "pydantic"))


def reached_through(relay):
    """The runner's variables. With a base image, nothing is pulled."""
    return {"DOCKER_HOST": relay.address, "REPLAY_BASE_IMAGE": base_image()}


def unseen(folder, command, cwd):
    """A command that finds `folder`/real at `folder`/unseen, which is empty for everyone else."""
    for name in ("real/tmp", "unseen"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    hide = ["sh", "-c", _HIDE, "sh", folder / "real", folder / "unseen", cwd]
    return [
        "unshare",
        "--map-root-user",
        "--mount",
        *hide,
        "env",
        f"TMPDIR={folder}/unseen/tmp",
        *command,
    ]


class RemoteProject(Project):
    def __init__(self, folder, environment):
        super().__init__(folder / "real/project", "auto", environment)
        self._folder, self.temporary = folder, folder / "real/tmp"
        self.configure()

    def configure(self, more=""):
        self.write("replay.toml", f'[sandbox]\nimage = "{base_image()}"\n{more}')

    def start(self, *arguments, program="replay", wrapper=(), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*wrapper, BIN / program, *map(str, arguments)]
        return subprocess.Popen(
            unseen(self._folder, command, self._folder / "unseen/project"),
            **{"env": self.env, "text": True, **pipes, **options},
        )
