"""A project folder, driven through the real command line."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

AGENTS = Path(__file__).parent.parent / "agents"
BIN = Path(sys.executable).parent
NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_LOWERED = """import runpy, sys
from replay_runner.base import limits
assert limits.{0} > {1}
limits.{0} = {1}
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""


def lowered(name, value):
    """A `wrapper` under which a command has a lower limit."""
    return sys.executable, "-c", _LOWERED.format(name, value)


def apart(folder):
    """A `wrapper` for a recording that would harm this machine, as it is a real run.

    Only `folder` is writable and shared. Scratch folders, ports, processes and shared memory are
    the command's own, and go when it ends.
    """
    scratch = [
        word for path in ("/tmp", "/var/tmp") for word in ("--perms", "1777", "--tmpfs", path)
    ]
    repository = AGENTS.parent.parent
    # bubblewrap's own /proc is partly covered, and no sandbox can start under such a one.
    return (
        "unshare", "--map-current-user", "--pid", "--mount-proc", "--kill-child",
        "bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc", *scratch,
        "--ro-bind", repository, repository, "--bind", folder, folder,
        "--unshare-ipc", "--unshare-net",
    )  # fmt: skip


def on_a_small_disk(folder, kilobytes):
    """A tmpfs that only the command sees. What it holds at the end is copied into `folder`."""
    script = """
        folder=$1 size=$2; shift 2
        mount -t tmpfs -o size=${size}k none "$folder" || exit 99
        "$@"; status=$?
        cp -a "$folder" "$folder.kept" && umount "$folder" && cp -a "$folder.kept/." "$folder"
        rm -r "$folder.kept"
        exit $status
    """
    folder.mkdir(exist_ok=True)
    return "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", folder, str(kilobytes)


class Project:
    def __init__(self, root, backend, environment):
        self.root, self.backend = root, backend
        root.mkdir(parents=True)
        home = root.parent / "home"
        home.mkdir(exist_ok=True)
        # Only what a test chooses reaches the agent, so none of the developer's keys can.
        tools = {
            str(Path(found).parent) for name in ("bwrap", "node") if (found := shutil.which(name))
        }
        self.env = {
            "PATH": ":".join([str(BIN), "/usr/local/bin", "/usr/bin", "/bin", *sorted(tools)]),
            "HOME": str(home),
            "LANG": "C.UTF-8",
            **{name: value for name, value in os.environ.items() if name.startswith("DOCKER_")},
            **NO_TELEMETRY,
            **environment,
        }
        self.write("replay.toml", "")

    @property
    def store(self):
        return self.root / ".replay"

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def add_agent(self, name):
        return Path(shutil.copy(AGENTS / name, self.root))

    def edit(self, name, old, new):
        path = self.root / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def start(self, *arguments, program="replay", wrapper=(), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*wrapper, BIN / program, *map(str, arguments)],
            **{"cwd": self.root, "env": self.env, "text": True, **pipes, **options},
        )

    def cli(self, *arguments, status=0, stdin=None, **options):
        """`status=None` accepts any."""
        if stdin is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(stdin, timeout=200)
            finally:
                process.kill()
        assert status in (None, process.returncode), (
            f"exit {process.returncode}\n{out[:3000]}\n{err}"
        )
        assert "bug in Replay Runner" not in err, err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def record(self, *command, id="run", **options):
        return self.cli("record", "--backend", self.backend, "--id", id, "--", *command, **options)

    def record_python(self, source, **options):
        """The script starts with `from web import *`, the tests' own tiny HTTP client."""
        self.add_agent("web.py")
        self.write("agent.py", "from web import *\n" + textwrap.dedent(source))
        return self.record("python", "agent.py", **options)

    def replay(self, *flags, id="run", status=0):
        done = self.cli(
            id, "--backend", self.backend, "--json", *flags, program="replay-run", status=None
        )
        report = json.loads(done.stdout or "{}")
        gist = {key: report.get(key) for key in ("error", "divergences", "tolerated")}
        assert status in (None, done.returncode), f"{json.dumps(gist)[:3000]}\n{done.stderr}"
        return report

    def diverges(self, *flags, id="run"):
        """Replays the working tree, and returns the divergences."""
        report = self.replay("--code", "current", *flags, id=id, status=1)
        assert report["verdict"] == "diverged"
        return report["divergences"]

    def show(self, id="run", step=None):
        flags = [] if step is None else ["--step", step]
        return json.loads(self.cli("show", id, "--json", *flags).stdout)

    def events(self, *kinds, id="run"):
        return [event for event in self.show(id)["events"] if event["kind"] in kinds]

    def stdout_of(self, id):
        return "".join(event["text"] for event in self.events("stdout", id=id))
