"""What a trace holds. These models are format 2: see docs/trace-format.md before changing one."""

from typing import Literal

from replay_mocks.exchange import Body, Exchange, Model
from replay_mocks.matching.rules import Rules
from replay_runner.trace.git import RefChange, Repository
from replay_runner.trace.streams import Signal, Streams

FORMAT = 2
EVIDENCE = 1
"""What a new recording's `evidence` is."""
EXHAUSTED = "the agent waited for more than the recording holds"
"""The `error` of an exchange that a replay had to end by itself."""
INBOUND = "inbound"
"""The `protocol` of a connection that a caller made to the agent, and that could not be read."""
ANOTHER_PROCESS = "another process"
"""The `written_by` of a change whose author was not seen."""


class Header(Model):
    format: int = FORMAT
    min_reader: int = FORMAT
    id: str


class Limits(Model):
    memory_mb: int
    processes: int
    timeout: float


class Variation(Model):
    """What a fork changed."""

    at: int
    factor: str = ""
    description: str = ""
    live: bool = False
    """Model calls from that step on went to the real endpoint."""


class Pin(Model):
    """A program or a large input, which a replay takes from the machine that it runs on."""

    path: str
    """With no link in it."""
    digest: str
    called: str = ""
    """For a program, the path by which it was started."""
    stamp: str = ""
    """Its inode, size and times. While they are the same, it need not be read again."""


class Used(Model):
    """What a run used. A recording knows all of it only at its end."""

    snapshot: Body = Body()
    """The manifest of the files that the trace holds. Those outside the workspace are absolute."""
    seen: Body = Body()
    """The status of each path that the run looked at, and the order of each listing."""
    runtime: tuple[str, ...] = ()
    """The host paths that a replay mounts read-only."""
    pins: tuple[Pin, ...] = ()
    repositories: tuple[Repository, ...] = ()
    installed_as: str = ""
    """The name of the program that the agent was or became, if that is an installed one."""
    readings: Body = Body()
    """What the run's programs read from their clocks."""


class Inputs(Used):
    """Completes the `run` entry of a recording. A reader puts its fields in place of those."""

    kind: Literal["inputs"] = "inputs"
    min_reader: int = FORMAT
    """The header is written before the run, which may then hold what needs a later reader."""
    variables: dict[str, str] = {}
    """Those of which the `run` entry has only the name, and that the run turned out to use."""


class Run(Used):
    """The first entry: how the agent was started."""

    kind: Literal["run"] = "run"
    role: Literal["recording", "replay", "accepted", "minimized"] = "recording"
    parent: str = ""
    """For a replay, the trace replayed. For an accepted one, the baseline that it succeeds."""
    accepted_from: str = ""
    name: str = ""
    """What a baseline and its successors are called, where that is not the id."""
    code: Literal["recorded", "current"] = "current"
    created: float
    clock_start: float
    """The agent's clock at time 0, as Unix time. In a replay it is the recording's."""
    utc_offset: float = 0
    tags: tuple[str, ...] = ()
    meta: dict[str, str] = {}
    runner_version: str = ""
    command: tuple[str, ...]
    workspace: str
    cwd: str
    environment: dict[str, str] = {}
    backend: str = ""
    image: str = ""
    image_digest: str = ""
    umask: int = 0o022
    mounts: tuple[str, ...] = ()
    """Those of `runtime` that replay.toml asked for."""
    hostname: str = ""
    streams: Streams = Streams()
    descriptors: tuple[int, ...] = ()
    """The other descriptors that the agent inherited: those up to 9, and any whose number it was told."""
    outputs: tuple[tuple[int, int], ...] = ()
    """Those of them that it could write to, each with the lowest one that has the same file."""
    sockets: tuple[int, ...] = ()
    """Those of them that were sockets."""
    evidence: int = 0
    """From 1, it also holds short waits, who sent and wrote, the contents that files lost, datagrams
    and every kind of write to those descriptors, and a row's unnamed passwords are redacted."""
    sees_other_writes: bool = False
    """It holds writes to those, to shared memory and to caches, set times, and removed files."""
    watched: bool = False
    """Its commands, its commits and its writes outside the workspace were looked for."""
    limits: Limits
    packages: dict[str, str] = {}
    git_commit: str = ""
    rules: Rules = Rules()
    redaction: dict[str, tuple[str, ...]] = {}
    entropy_scheme: int = 0
    """0 if entropy was not pinned."""
    seed: Body = Body()
    secret_salt: Body = Body()
    """`seed` and `secret_salt` are sealed. They are blobs so that they can be erased."""
    source: str = ""
    """What saw the run, where it was not our sandbox: `gateway`, or an imported file's format."""
    lacks: tuple[str, ...] = ()
    """What that source could not see: keys of `outside.LACKS`."""
    forked: bool = False
    """The agent was forked from a process that had its libraries loaded."""
    variation: Variation | None = None


class Http(Exchange):
    kind: Literal["http"] = "http"
    answered_from: int = 0
    """In a replay, the recorded step whose answer it got."""
    answered_by: Literal["", "variation", "override", "repeat", "model", "server"] = ""
    """In a fork or a live sweep: what gave the answer, where it is not the recorded one in its turn."""
    borrowed: bool = False
    """In an accepted or minimized trace: this answer was recorded for a different request."""
    inbound: bool = False
    """A request to an agent that is a server. The response is the agent's reply."""
    caller: str = ""
    version: str = ""
    """Of such a request in a recording: the address and port that it came from, and its HTTP version."""
    where: str = ""
    """As a `Step` has it."""


class Step(Model):
    step: int = 0
    at: float = 0
    where: str = ""
    """The line of the agent's own Python code that made it, as `agent.py:42`, if that is known.
    The path is relative to the workspace. No verdict depends on it."""


class Stream(Step):
    kind: Literal["stdin", "stdout", "stderr"]
    body: Body


class Writer(Model):
    """The worker thread or asyncio task that wrote a path last. Each is named as in `senders`."""

    name: str
    after_step: int = 0
    """The last request that had begun by then."""
    is_only: bool = False
    """No other wrote that path."""
    awaited_by: tuple[str, int] | None = None
    """Who waited for it throughout the write, with the last request by the end of that wait."""
    released_by: tuple[tuple[str, int], ...] = ()
    """Who had started it or ended its wait, and who that one's, each with the last request by then."""


class FileChange(Step):
    """A path's state after the run, where that is not its state before."""

    kind: Literal["file"] = "file"
    path: str
    """Relative in the workspace, and absolute outside it."""
    change: Literal["created", "changed", "deleted"]
    type: Literal["file", "folder", "link"] = "file"
    mode: int = 0
    """A file's or a folder's permissions. Format 1 has none for a folder."""
    body: Body = Body()
    after_step: int = 0
    """The last step that had begun when the path was last written."""
    written_at: float = 0
    """When that was, if a main thread did it."""
    writer: Writer | None = None
    growth: tuple[tuple[int, int], ...] | None = None
    """If it was watched: each request that may write before which it had grown, and by how many bytes.
    A SQLite database has 1 for any commits."""
    process: int = 0
    program: str = ""
    written_by: str = ""
    """An MCP server or hooked tool. This is then the state when it answered `after_step`."""

    @property
    def executable(self) -> bool:
        return bool(self.mode & 0o100)


class Command(Step):
    """A program that the agent, or a program below it, started."""

    kind: Literal["command"] = "command"
    arguments: tuple[str, ...]
    path: str = ""
    """The file that was executed."""
    folder: str = ""
    process: int = 0
    parent_step: int = 0
    """The command that started it; 0 for the agent."""
    status: int | None = None
    """None if a signal ended it, or it outlived the agent."""
    replaced: bool = False
    """It executed another program, whose status is its own."""
    ended_at: float = 0
    output: Body = Body()
    """The start of what it, and the programs below it, wrote for the agent to read."""
    parallel: bool = False
    """Several threads or processes wrote that output side by side."""
    line_writers: tuple[int, ...] = ()
    """If so, for each line the id of the process whose main thread ended it, or else 0."""
    changed: tuple[str, ...] = ()
    """The paths that it wrote, made or removed."""
    owner: int = 0
    """The nearest child that the agent talked to, which may be an MCP server: itself, or one above."""


type Outcome = Literal[
    "refused", "timed out", "unreachable", "name not found", "lookup failed",
    "certificate rejected", "opaque", "blocked",
]  # fmt: skip


class Sent(Model):
    """A message from a client, in a protocol other than HTTP."""

    text: str
    """What may hold a password is a fingerprint in it."""
    at: float = 0
    is_setup: bool = False
    """Each connection of a pool sends it again."""
    may_be_tools: bool = False
    """It may have been sent for a hooked function."""


class Connection(Step):
    """A connection that carried no HTTP. `opaque`: it worked, in a protocol we cannot replay."""

    kind: Literal["connection"] = "connection"
    address: str
    protocol: str = "tcp"
    outcome: Outcome
    detail: str = ""
    process: int = 0
    program: str = ""
    owner: int = 0
    sent: tuple[Sent, ...] | None = None
    """What the client sent on an opaque one. None if that was not seen."""
    is_encrypted: bool = False
    """The client went on in TLS after those messages."""
    caller: tuple[int, int] = (0, 0)
    """The thread and the task that opened it."""
    ended_at: float = 0


type StoppedBy = Literal[
    "", "time", "memory", "processes", "interrupt", "deadlock", "replay", "end"
]


class Exit(Step):
    kind: Literal["exit"] = "exit"
    status: int
    """128 plus the signal, if one ended the agent."""
    signal: int = 0
    """That signal, which tells it from an agent that exited with the same status."""
    exception: str = ""
    stopped_by: StoppedBy = ""
    """`replay`: it is a server, and the replay had no more to send it. `end`: it made a request
    after the last one of a minimized trace."""
    left_running: tuple[str, ...] = ()
    """The programs that outlived the agent, and were ended."""


type FactName = Literal[
    "own port", "reachable", "stdin closed", "secret", "container", "given", "unwatched", "gap",
    "failure", "base url", "not held", "own sandbox", "process", "address", "certificate", "cue",
    "output closed", "lock refused", "shape", "as recorded", "no key", "observations", "rotated",
    "hung up", "chosen port", "made and removed", "time set", "server exit", "senders",
    "removed content", "overwritten content", "handshake", "datagrams", "unseen write",
    "open content", "open file", "looks",
]  # fmt: skip


class Fact(Model):
    """Something that a replay needs to know, and that is not a step."""

    kind: Literal["fact"] = "fact"
    name: FactName
    value: str = ""
    at: float = 0
    body: Body = Body()


class Erasure(Model):
    """A tombstone. Each erased blob maps to its replacement, or to "" if it has none."""

    kind: Literal["erasure"] = "erasure"
    blobs: dict[str, str]
    reason: str
    actor: str = ""
    created: float


type Event = Http | Stream | FileChange | Connection | Command | RefChange | Signal | Exit
type Entry = Run | Inputs | Event | Fact

ENTRY_MODELS: dict[str, type[Entry]] = {
    "run": Run,
    "http": Http,
    "stdin": Stream,
    "stdout": Stream,
    "stderr": Stream,
    "file": FileChange,
    "connection": Connection,
    "command": Command,
    "git": RefChange,
    "signal": Signal,
    "inputs": Inputs,
    "exit": Exit,
    "fact": Fact,
}
STEP_KINDS = ENTRY_MODELS.keys() - {"run", "inputs", "fact"}
