"""Checks a server against a contract: in a sandbox, or where it already runs."""

import asyncio
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.engine import environment, mounts, snapshots
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox import backends
from replay_runner.sandbox.backend import Backend
from replay_runner.sandbox.layout import Layout, Mount
from replay_runner.sandbox.spec import RunSpec
from replay_runner.sandbox.workspace import restore
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.redaction.project_words import ProjectWords
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.stand_ins import StandIns
from replay_runner.trace.snapshot import Content
from replay_runner.workflows.contracts import files, git_copy
from replay_runner.workflows.contracts.format import (
    PLACEHOLDER,
    Contract,
    File,
    Session,
    is_contract,
)
from replay_runner.workflows.contracts.outbound import Recording
from replay_runner.workflows.contracts.report import Report, Tally
from replay_runner.workflows.contracts.running import RunningServer, bearer_token
from replay_runner.workflows.contracts.sandboxed import SandboxedServer
from replay_runner.workflows.contracts.trial import Trial
from replay_runner.workflows.contracts.values import Values

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")


def _redactor(project: Project, command: Sequence[str], words: ProjectWords) -> Redactor:
    redactor = Redactor(os.urandom(32), project.config.redact)
    redactor.words = words
    redactor.learn_variables(os.environ.items())
    redactor.learn_command(command)
    return redactor


def _tally(contract: Contract) -> Tally:
    tally = Tally(contract)
    for name, tool in contract.tools.items():
        if tool.definition is None:
            tally.not_checked(f"changes to the definition of `{name}`: no trace holds it")
        if "agent" in tool.approval:
            tally.not_checked(f"the agent's own approval of `{name}`: `replay run` checks that")
    return tally


def check_running(
    project: Project,
    contract: Contract,
    url: str,
    tools: Sequence[str],
    timeout: float,
    token_variable: str | None = None,
) -> Report:
    if unknown := sorted(set(tools) - contract.tools.keys()):
        raise InputError(
            f"the contract has no tool `{unknown[0]}`. Give --tool one of: "
            f"{', '.join(contract.tools)}."
        )
    token = "" if token_variable is None else bearer_token(token_variable)
    server, tally, allowed = RunningServer(url, token), _tally(contract), set()
    for place, call in contract.calls():
        if call.tool not in tools:
            tally.not_checked(f"calls of `{call.tool}`: it was not named with --tool")
        elif PLACEHOLDER in json.dumps([call.arguments, [q.answer for q in call.questions]]):
            tally.not_checked(f"calls of `{call.tool}` that held a secret")
        else:
            allowed.add(place)
    tally.not_checked(
        "the server's own requests and files, so whether a read-only or declined call writes"
    )
    tally.not_checked("the values in results: a running server's data is not the recorded data")
    for index in sorted({0, *(place.session for place in allowed)}):
        asyncio.run(Trial(contract, index, server, tally, timeout).run(allowed))
    redactor = _redactor(project, [url], ProjectWords())
    redactor.learn_variables([("BEARER_TOKEN", token)])  # whatever its own variable is called
    return tally.report("", redactor.text)


class SandboxCheck:
    """Checks each session in a sandbox of its own, with a new copy of the working tree."""

    def __init__(
        self, project: Project, store: Path, command: Sequence[str], backend_name: str | None
    ) -> None:
        self._project, self._settings = project, project.config.sandbox
        if not (self._settings.image or shutil.which(command[0])):
            raise InputError(
                f"the command `{command[0]}` was not found, or is not executable. "
                "Give the server's command as separate words, after `--`."
            )
        self.backend_name = backend_name or self._settings.backend
        backend = self._backend()
        self.backend_name = backend.name
        self._image = backend.find_image(self._settings.image) if self._settings.image else None
        tree = mounts.workspace_tree(project, store)
        read = snapshots.read(tree)
        self._redactor = _redactor(project, command, snapshots.words_of(read, project.root))
        self._contents = list(snapshots.redacted_tree(read, tree, self._redactor))
        variables = environment.to_record(os.environ, project.root, self._image)
        self._variables = {name: self._redactor.text(value) for name, value in variables.items()}
        self._command = [self._redactor.text(word) for word in command]
        self._visible = mounts.needed(project, tree, command, variables, in_image=bool(self._image))
        # Mounted as for a replay, which also covers the pipes and sockets that lead to the host.
        self._shown = mounts.for_replay(
            project, project.root, self._visible, store, in_image=bool(self._image)
        )

    def _backend(self) -> Backend:
        return backends.choose(self.backend_name, needs_image=bool(self._settings.image))

    def run(self, contract: Contract, timeout: float, *, shape_only: bool = False) -> Report:
        tally = _tally(contract)
        if shape_only:
            tally.not_checked("the values in results and files: --shape-only was given")
        elif contract.format == 1:
            tally.not_checked(
                "the values in results and files: make the contract again to hold them"
            )
        elif any(session.calls[-1].files_after is None for session in contract.sessions):
            tally.not_checked("the server's files: it ran outside the recording")
        elif any(session.files_elsewhere is None for session in contract.sessions):
            tally.not_checked("files outside the project and in caches: the recording lacks them")
        self._shape_only = shape_only or contract.format == 1
        for index in range(len(contract.sessions)):
            with SandboxSession(forwarding=False) as sandbox_session:
                sandbox_session.complete(
                    self._try_session(sandbox_session, contract, index, tally, timeout)
                )
        return tally.report(self.backend_name, self._redactor.text)

    async def _try_session(
        self,
        sandbox_session: SandboxSession,
        contract: Contract,
        index: int,
        tally: Tally,
        timeout: float,
    ) -> None:
        root, session = self._project.root, self._sparing_the_server(contract.sessions[index])
        sessions = (*contract.sessions[:index], session, *contract.sessions[index + 1 :])
        contract = contract.model_copy(update={"sessions": sessions})
        if session.files_before:
            paths = ", ".join(file.path for file in session.files_before)
            tally.not_checked(f"the current content of {paths}: the recorded state was put back")
        shapes = {placeholder.encode(): shape for placeholder, shape in session.shapes.items()}
        stand_ins = StandIns(self._redactor.vault, shapes)
        # The recording's folder had no contract in it, and a tool may list that folder.
        current = (content for content in self._contents if not is_contract(content[1]))
        contents = list(files.as_recorded(current, session.files_before))
        layout = self._prepare(sandbox_session, session, contents, stand_ins)
        variables = {k: stand_ins.text(v) for k, v in (self._variables | session.variables).items()}
        spec = RunSpec(
            stand_ins.texts(self._command), environment.in_sandbox(variables),
            str(root), os.getcwd(), clock_start=session.started,
        )  # fmt: skip
        later = set(session.written_later)
        given = [data for item, data in contents if item.path not in later]
        given += (file.content.read() for file in session.files_elsewhere or ())
        recording = Recording(session, self._project.config.match, lambda: given)
        server = SandboxedServer(
            sandbox_session, spec, self._settings.timeout, recording, self._redactor
        )
        server.answerer.stand_ins = stand_ins
        places = {session.home: layout.home} if len(session.home) > 1 else {}
        values = Values(recording.comparer, self._redactor, places | {session.workspace: str(root)})
        trial = Trial(contract, index, server, tally, timeout, values, shape_only=self._shape_only)
        trial.substitutions[session.workspace] = str(root)
        async with sandbox_session.open(self._backend(), layout, server.answerer):
            elsewhere = session.files_elsewhere or ()
            await server.put(
                [f.model_copy(update={"path": values.path_of(f.path)}) for f in elsewhere]
            )
            await trial.run({place for place, _ in contract.calls()})

    def _sparing_the_server(self, session: Session) -> Session:
        """Leaves the server's script out of the recorded files: today's is checked, not an agent's edit."""
        named = {os.path.relpath(word, self._project.root) for word in self._command if word}
        code = {
            item.path for item, _ in self._contents
            if item.path in named and (item.mode & 0o100 or item.path.endswith(_SCRIPTS))
        }  # fmt: skip

        def spared(before: Sequence[File]) -> dict[str, tuple[File, ...]]:
            return {"files_before": tuple(file for file in before if file.path not in code)}

        calls = tuple(call.model_copy(update=spared(call.files_before)) for call in session.calls)
        return session.model_copy(update={"calls": calls, **spared(session.files_before)})

    def _prepare(
        self,
        sandbox_session: SandboxSession,
        session: Session,
        contents: Sequence[Content],
        stand_ins: StandIns,
    ) -> Layout:
        root, tree, shown = self._project.root, Tree(sandbox_session.private_workspace), self._shown
        tree.root.mkdir()
        restore.restore([(item, stand_ins.file(data)) for item, data in contents], tree)
        git_copy.copy(root, tree.root, session)
        for mount in shown:
            if Path(mount.target).is_relative_to(root) and mount.source != os.devnull:
                place = os.path.relpath(mount.target, root)
                restore.mount_point(tree, place, is_folder=not os.path.isfile(mount.source))
        return Layout(
            sandbox_session.run_folder,
            self._variables["HOME"],
            (
                *shown,
                Mount(str(root), str(tree.root), writable=True),
            ),
            self._settings.memory_mb,
            self._settings.processes,
            self._image.digest if self._image else "",
        )
