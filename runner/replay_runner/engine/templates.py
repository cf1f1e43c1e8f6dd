"""Decides when an agent may be forked from a template, and keeps a session's template fit for that.

Invariants:
- A template serves only agents with its command, its code, and the variables that it has read.
- A library that is seen to do anything as it is imported sends its agent back to starting afresh.
"""

import asyncio
import contextlib
import dataclasses
import json
import os
import re
import shutil
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.engine.commands import REPORTS, Report
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox import sitecustomize
from replay_runner.sandbox.layout import RUN_FOLDER, Layout
from replay_runner.sandbox.observer import Attempt, Spawn
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.sitecustomize.watching import EVERY_VARIABLE, NOTES
from replay_runner.sandbox.spec import RunSpec, Start
from replay_runner.trace.snapshot import Item

_ORDERS = "REPLAY_TEMPLATE"
_LOAD_TIMEOUT = 120
_MOST_WASTED = 2
_PYTHON = re.compile(r"python[\d.]*")
_INTERPRETER = re.compile(r"python[\d.]*|node|bun|ruby|perl|(ba|da|z)?sh")
_SHEBANG = re.compile(rb"#!(\S*/env )?\S*\bpython[\d.]*\s")
# The interpreter and the C library read these before any import, where we cannot see it.
_START_VARIABLES = re.compile(r"(PYTHON|PYENV_|LD_|LC_|OPENSSL_|GLIBC_|MALLOC_).*|LANG|TZ")
_CODE_OR_SETTINGS = re.compile(r"(.*\.(py[co]?|so|pth|zip|toml|cfg|ini)|(.*/)?\.[^/]*)", re.DOTALL)


@dataclass
class _Experience:
    """What templates have shown so far about one kind of agent."""

    is_eager: bool = True
    """Whether to load also what is imported only after the agent could have set variables."""
    lazy_imports: list[str] | None = None
    wasted: int = 0
    obstacle: str = ""


@dataclass
class _Loaded:
    kind: Hashable
    spec: RunSpec
    fixed_words: int
    variables: Sequence[str]
    reads_arguments: bool
    has_lazy_imports: bool = False
    forks: int = 0
    commands: Sequence[Report] = ()
    process: int = 0

    def serves(self, kind: Hashable, spec: RunSpec) -> bool:
        old, new = self.spec.environment, spec.environment
        names = {*old, *new} if EVERY_VARIABLE in self.variables else self.variables
        words = None if self.reads_arguments else self.fixed_words
        return (
            kind == self.kind
            and spec.command[:words] == self.spec.command[:words]
            and all(old.get(name) == new.get(name) for name in names)
        )


@dataclass
class _ImportObserver:
    """Ends a template that does anything but load."""

    sandbox: Sandbox
    home: str
    side_effects: list[str] = field(default_factory=list)
    errors: bytes = b""

    def _saw(self, deed: str) -> None:
        self.side_effects.append(f"a library {deed} as it is imported")
        self.sandbox.kill()

    def on_output(self, stream: int, data: bytes) -> None:
        if stream == 1:
            self._saw("prints")
        self.errors = (self.errors + data)[-4096:]

    def on_lookup(self, lookup: int, name: str) -> None:
        self._saw(f"looks up {name}")

    def on_connect(self, attempt: Attempt) -> None:
        self._saw(f"connects to {attempt.address}")

    def on_blocked(self, address: str, protocol: str, process: int, program: str) -> None:
        self._saw(f"sends to {address}")

    def on_own_port(self, port: int) -> None:
        self._saw(f"uses port {port}")

    def on_touch(self, path: str, process: int, program: str, thread: int) -> None:
        is_scratch = path.startswith(("/tmp/", "/var/tmp/")) and not path.startswith(self.home)
        if "__pycache__" not in path and not is_scratch:
            self._saw(f"writes {path}")

    def on_spawn(self, child: Spawn) -> None:
        self.sandbox.decide_spawn(child.id, "leave")

    def on_input_taken(self) -> None: ...
    def on_abandoned(self, attempt_id: int) -> None: ...
    def on_owner(self, process: int, tap: int) -> None: ...


def program_of(command: Sequence[str]) -> tuple[str, ...]:
    """The start of a command, without the arguments that are the agent's own."""
    if not command or not _INTERPRETER.fullmatch(os.path.basename(command[0])):
        return tuple(command[:1])
    script = next((n for n, word in enumerate(command) if n and word[:1] != "-"), len(command))
    return tuple(command[: script + 1])


def _is_python(spec: RunSpec, layout: Layout) -> bool:
    program = spec.command[0]
    if _PYTHON.fullmatch(os.path.basename(program)):
        return True
    folders = [""] if "/" in program else spec.environment.get("PATH", "").split(":")
    for place in (Path(os.path.normpath(Path(spec.cwd, f, program))) for f in folders):
        for mount in reversed(layout.mounts):
            if mount.source and place.is_relative_to(mount.target):
                on_host = Path(mount.source, place.relative_to(mount.target))
                if on_host.is_file():
                    with contextlib.suppress(OSError), on_host.open("rb") as file:
                        return bool(_SHEBANG.match(file.readline(256)))
    return False


def _with_orders(spec: RunSpec, start: Start, **orders: object) -> RunSpec:
    variables = {**spec.environment, _ORDERS: json.dumps(orders)}
    if start == Start.AS_TEMPLATE:
        theirs = spec.environment.get("PYTHONPATH")
        variables["PYTHONPATH"] = f"{RUN_FOLDER}/template" + (f":{theirs}" if theirs else "")
    return dataclasses.replace(spec, environment=variables, start=start)


class Templates:
    def __init__(self) -> None:
        self._experience: dict[Hashable, _Experience] = {}
        self._loaded: _Loaded | None = None
        self._kind: Hashable = None
        self.obstacle = ""
        """Why the agent at hand is not forked."""
        self.same_imports: dict[str, str] = {}
        """For a source file's digest, that of an earlier version which loads the same libraries."""

    def forget_loaded(self) -> None:
        self._loaded = None

    def consider(self, spec: RunSpec, items: Sequence[Item], layout: Layout) -> None:
        """Works out whether an agent may be forked. Call this first, for each agent."""
        own = (item for item in items if _CODE_OR_SETTINGS.fullmatch(item.path))
        code = hash(
            tuple((item.path, self.same_imports.get(item.digest, item.digest)) for item in own)
        )
        at_start = sorted(p for p in spec.environment.items() if _START_VARIABLES.fullmatch(p[0]))
        is_python = _is_python(spec, layout)
        program = program_of(spec.command)
        self._kind = *program, spec.cwd, spec.umask, bool(spec.seed), code, *at_start
        self._known = self._experience.setdefault(self._kind, _Experience())
        if not is_python:
            self._known.obstacle = "its command is not Python with a script or a module"
        if self._loaded and not self._loaded.serves(self._kind, spec):
            self._known.wasted += self._loaded.kind == self._kind and self._loaded.forks < 2
            self._loaded = None
        if self._known.wasted >= _MOST_WASTED:
            self._known.obstacle = "its libraries read arguments or variables that differ by trace"
        self.obstacle = self._known.obstacle

    @property
    def must_load(self) -> bool:
        is_whole = self._loaded and (self._loaded.has_lazy_imports or not self._known.lazy_imports)
        return not (self._known.obstacle or is_whole)

    async def load(self, session: SandboxSession, spec: RunSpec) -> None:
        """Loads a template, or more imports into one. The session must be reset after this."""
        known, before = self._known, self._loaded
        if before:
            request = _with_orders(spec, Start.FROM_TEMPLATE, load=known.lazy_imports)
        else:
            _install(session.run_folder / "template/sitecustomize")
            await session.unless_failed(session.sandbox.send_files())
            request = _with_orders(
                spec, Start.AS_TEMPLATE, workspace=spec.workspace, command=spec.command,
                environment=spec.environment, eager=known.is_eager, pinned=bool(spec.seed),
            )  # fmt: skip
        observer = _ImportObserver(session.sandbox, spec.environment.get("HOME", "/home"))
        commands: list[Report] = []
        for verb in REPORTS:
            session.sandbox.handlers[verb] = partial(_keep_report, commands, verb)
        report, obstacle = await _load(session, request, observer)
        if report and before and commands:
            # Not every agent imports that library, and so not every one runs its commands.
            known.lazy_imports, self._loaded = [], None
        elif report:
            fields = json.loads(report)
            self._loaded = _Loaded(
                self._kind, spec, fields["fixed_words"], fields["variables"], fields["arguments"],
                has_lazy_imports=bool(before), forks=before.forks if before else 0,
                commands=before.commands if before else commands,
                process=before.process if before else session.sandbox.agent_process,
            )  # fmt: skip
        elif before:
            known.lazy_imports = []
            self._loaded = None if observer.side_effects else before
        else:
            self.obstacle = known.obstacle = obstacle

    @property
    def commands(self) -> tuple[Sequence[Report], int]:
        """What the init reported of commands while the template was loaded, and its process id."""
        return (self._loaded.commands, self._loaded.process) if self._loaded else ((), 0)

    def fork_of(self, spec: RunSpec) -> RunSpec:
        assert self._loaded
        self._loaded.forks += 1
        return _with_orders(
            spec, Start.FROM_TEMPLATE, note_imports=self._known.lazy_imports is None
        )

    async def was_faithful(self, sandbox: Sandbox) -> bool:
        """Whether the fork that just ran was faithful. If not, the next template is more careful."""
        _, _, text = await sandbox.get_file(NOTES)
        notes = [line.partition(" ")[::2] for line in text.decode(errors="replace").splitlines()]
        known = self._known
        if any(verb == "set" for verb, _ in notes):
            known.is_eager, known.lazy_imports, self._loaded = False, [], None
            return False
        if known.lazy_imports is None:
            asked = {name for verb, name in notes if verb == "asked"}
            known.lazy_imports = [
                name for verb, name in notes if verb == "lazy" and name.split(".")[0] not in asked
            ]
        return True

    def give_up(self, obstacle: str) -> None:
        self.obstacle = self._known.obstacle = obstacle


def _keep_report(kept: list[Report], verb: str, words: list[str], data: bytes) -> None:
    kept.append((verb, words, data))


def _install(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        for source in Path(sitecustomize.__file__).parent.glob("*.py"):
            shutil.copy(source, folder)


async def _load(
    session: SandboxSession, request: RunSpec, observer: _ImportObserver
) -> tuple[bytes, str]:
    """The template's report, or else why there is none."""
    timer = asyncio.get_running_loop().call_later(_LOAD_TIMEOUT, session.sandbox.kill)
    try:
        ended = await session.unless_failed(session.sandbox.run(request, observer))
    except InputError as error:
        return b"", str(error)
    finally:
        timer.cancel()
    if observer.side_effects:
        return b"", observer.side_effects[0]
    said = os.fsdecode(observer.errors).strip().rpartition("\n")[2]
    return ended.template_report, said or "its libraries could not be loaded"
