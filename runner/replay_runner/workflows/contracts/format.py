"""What a contract file holds. These models read every format: see docs/contracts.md first."""

import base64
import json
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from replay_mocks.codecs import versioned
from replay_mocks.exchange import Headers, Model
from replay_runner.base.errors import InputError

FORMAT = 2
PLACEHOLDER = "REPLAY_SECRET_"
ELICITATION = "elicitation/create"

type Json = dict[str, Any]
type Shape = dict[str, tuple[str, ...]]
"""The types found at each path of a result."""


def _inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts or "\0" in path:
        raise ValueError("the path must be inside the workspace")
    return path


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL character cannot be passed to a program")
    return text


type _Text = Annotated[str, AfterValidator(_without_nul)]


class _Part(Model):
    # People edit contracts, and a misspelt key must not switch a check off.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Data(_Part):
    text: str = ""
    base64: str = ""

    @classmethod
    def of(cls, data: bytes) -> Self:
        try:
            return cls(text=data.decode())
        except UnicodeDecodeError:
            return cls(base64=base64.b64encode(data).decode())

    def read(self) -> bytes:
        return base64.b64decode(self.base64, validate=True) or self.text.encode()

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        self.read()
        return self


class AnyFile(_Part):
    """A file that may lie outside the workspace, so it is only ever written from inside a sandbox."""

    path: Annotated[_Text, Field(min_length=1)]
    type: Literal["file", "folder", "link", "absent"]
    executable: bool = False
    content: Data = Data()


class File(AnyFile):
    path: Annotated[str, AfterValidator(_inside)]


class Outbound(_Part):
    """A request that the server made, and what it was answered."""

    during: tuple[int, ...] = ()
    """The numbers of the calls that were in progress."""
    at: float = 0
    method: str
    url: str
    address: str = ""
    headers: Headers = ()
    body: Data = Data()
    status: int | None = None
    """None if no answer came."""
    response_headers: Headers = ()
    response_encoding: str = ""
    response_body: Data = Data()
    dropped: bool = False


class Question(_Part):
    """A request from the server to the client."""

    method: str
    message: str = ""
    answer: Json | None = None


class Failure(_Part):
    code: int | None = None
    """A JSON-RPC error's code; None for a result with `isError`."""
    message: str


class Handle(_Part):
    """An id in a result, which a later call passes back."""

    value: Annotated[str, Field(min_length=1)]
    path: str
    position: int


class LaterListing(_Part):
    """A tool that the server did not offer in this form until earlier calls had changed its list."""

    definition: Json | None = None
    """None if the agent called it without seeing it listed."""


class Call(_Part):
    number: int
    tool: str
    arguments: Json = {}
    as_task: bool = False
    """Whether the client asked for a task, as in 2025-11-25. A stateless server decides by itself."""
    listed_later: LaterListing | None = None
    files_before: tuple[File, ...] = ()
    """What the agent and its other tools had written since the call before."""
    approved_in_agent: bool = False
    questions: tuple[Question, ...] = ()
    result_shape: Shape | None = None
    error: Failure | None = None
    """With no shape and no error, the agent left a question unanswered or a task unfinished."""
    handles: tuple[Handle, ...] = ()
    at: float = 0
    ended_at: float = 0
    result: Json | None = None
    """Its `content` and `structuredContent`. Format 1 has none."""
    ran_git: bool = False
    """Its result may then depend on the repository, which a contract does not hold."""
    files_after: tuple[AnyFile, ...] | None = None
    """What the server had written by its end. None if that is unknown, or a later call overlaps it."""

    @property
    def is_guarded(self) -> bool:
        return any(question.method == ELICITATION for question in self.questions)

    @property
    def is_finished(self) -> bool:
        return self.result_shape is not None or self.error is not None


class Session(_Part):
    """One client's conversation with one server process."""

    trace: str
    protocol_version: str
    client_capabilities: Json = {}
    workspace: Annotated[str, Field(min_length=2)]
    started: Annotated[float, Field(ge=0, lt=9e9)]
    ended: float
    utc_offset: float = 0
    git_commit: str = ""
    variables: dict[_Text, _Text] = {}
    shapes: dict[str, str] = {}
    """By placeholder, the shape of each secret that this session mentions."""
    files_before: tuple[File, ...] = ()
    """The paths that the run changed, as they were before it."""
    home: _Text = ""
    files_elsewhere: tuple[AnyFile, ...] | None = None
    """The same for paths outside the workspace. None if writes there and in caches are unknown."""
    unwatched: tuple[str, ...] = ()
    """The files and folders in which the server wrote more than a trace holds."""
    written_later: tuple[str, ...] = ()
    """What the run wrote after the last call. An id in those files was not given to the server."""
    calls: Annotated[tuple[Call, ...], Field(min_length=1)]
    requests: tuple[Outbound, ...] = ()
    unreachable: dict[str, str] = {}
    """How each connection or lookup that never worked had failed."""


class Tool(_Part):
    definition: Json | None = None
    """As the server listed it; None if no agent asked for the list or the tool was not in it."""
    calls: int
    traces: int
    approval: tuple[Literal["server", "agent"], ...] = ()
    result_shape: Shape = {}
    errors: tuple[Failure, ...] = ()


class Place(NamedTuple):
    """Names one recorded call."""

    trace: str
    session: int
    call: int


class Contract(_Part):
    format: int
    server: str
    traces: tuple[str, ...]
    tools: dict[str, Tool]
    unused_tools: tuple[str, ...] = ()
    sessions: Annotated[tuple[Session, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _tools_and_calls_agree(self) -> Self:
        if odd := {call.tool for _, call in self.calls()} ^ self.tools.keys():
            raise ValueError(f"`{min(odd)}` must be both under `tools` and in a session's `calls`")
        return self

    def calls(self, tool: str | None = None) -> Iterator[tuple[Place, Call]]:
        for index, session in enumerate(self.sessions):
            for call in session.calls:
                if tool in (None, call.tool):
                    yield Place(session.trace, index, call.number), call


def is_contract(data: bytes) -> bool:
    return data.lstrip()[:1] == b"{" and all(
        key in data for key in (b'"format"', b'"sessions"', b'"protocol_version"')
    )


def save(contract: Contract, path: Path) -> None:
    text = json.dumps(contract.model_dump(exclude_defaults=True), indent=2, ensure_ascii=False)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        # A lone surrogate becomes its JSON escape.
        draft.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
        draft.replace(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from None
    finally:
        if draft.exists():
            draft.unlink()


def load(path: Path) -> Contract:
    try:
        return versioned.load(
            path, Contract, FORMAT, noun="a contract",
            remedy="Correct it, or make it again with `replay contract make`.",
            upgrade="Upgrade replay-runner.",
        )  # fmt: skip
    except versioned.FileError as error:
        raise InputError(str(error)) from None
