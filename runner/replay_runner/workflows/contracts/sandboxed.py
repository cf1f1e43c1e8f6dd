"""The real server as a sandbox's main process, spoken to over its standard input and output."""

import asyncio
import hashlib
import json
import os
from collections.abc import Iterable, Sequence

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_runner.engine.recording import server_writes
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox.spec import RunSpec
from replay_runner.trace.events import Exit
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.workflows.contracts import files
from replay_runner.workflows.contracts.client import Effects, NoReply, Server
from replay_runner.workflows.contracts.format import AnyFile, Data
from replay_runner.workflows.contracts.outbound import OutboundAnswerer, Recording

_STDERR_KEPT = 1 << 14
_LINES_SHOWN = 3


class SandboxedServer(Server):
    def __init__(
        self,
        sandbox_session: SandboxSession,
        spec: RunSpec,
        lifetime: float,
        recording: Recording,
        redactor: Redactor,
    ) -> None:
        self._sandbox_session, self._spec, self._lifetime = sandbox_session, spec, lifetime
        self.recording = recording
        self.answerer = OutboundAnswerer(recording, redactor, self._on_output)
        self._watch = files.Watch(sandbox_session.private_workspace)
        self._digests: dict[str, bytes | None] = {}
        self._began = 0.0

    async def start(self) -> None:
        self._inbox: asyncio.Queue[Message | None] = asyncio.Queue()
        self._line, self._stderr = bytearray(), b""
        is_launched = asyncio.Event()

        async def launched() -> None:
            is_launched.set()

        def ended(_: object) -> None:
            is_launched.set()
            self._inbox.put_nowait(None)

        self.answerer.start_clock()
        self._run = asyncio.create_task(
            self._sandbox_session.run(self._spec, self._lifetime, [launched])
        )
        self._run.add_done_callback(ended)
        await is_launched.wait()

    async def stop(self) -> None:
        if not self._run.done():
            self._sandbox_session.sandbox.kill()
        await self._ending()

    async def _ending(self) -> Exit:
        ending = await self._run
        if ending.stopped_by == "interrupt":
            raise KeyboardInterrupt
        return ending

    def _on_output(self, stream: int, data: bytes) -> None:
        if stream != 1:
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
            return
        self._line += data
        if b"\n" in data:
            *lines, self._line = self._line.split(b"\n")
            for line in lines:
                # As in the SDKs, a message with other text before it is lost.
                for message in jsonrpc.in_body(self.answerer.log.redactor.clean(bytes(line))):
                    self._inbox.put_nowait(message)

    async def send(self, message: Message) -> None:
        line = self.answerer.stand_ins.data(json.dumps(message).encode())
        self._sandbox_session.sandbox.write_input(line + b"\n")

    async def receive(self) -> Message:
        if message := await self._inbox.get():
            return message
        ending = await self._ending()
        limit = f", at its {ending.stopped_by} limit" if ending.stopped_by else ""
        last = os.fsdecode(self._stderr).strip().splitlines()[-_LINES_SHOWN:]
        lines = [f"the server ended with status {ending.status}{limit}", *last]
        raise NoReply("a crash", "\n".join(lines))

    async def effects(self) -> Effects:
        await self._sandbox_session.sandbox.catch_up()
        if self.answerer.attempts:
            # A proxy that has died never answers, but it does end the run.
            synced = asyncio.create_task(self._sandbox_session.peers["proxy"].sync())
            await asyncio.wait([synced, self._run], return_when=asyncio.FIRST_COMPLETED)
            synced.cancel()
        await self._sandbox_session.sandbox.fetch_files()
        effects, self.answerer.effects = self.answerer.effects, Effects()
        effects.files = self._watch.changed(self.answerer.touched) + await self._changed_elsewhere()
        effects.began, effects.ended = self._began, self.answerer.log.now()
        return effects

    async def _changed_elsewhere(self) -> list[str]:
        """Goes by content, since the sandbox's scratch folders cannot be seen from here."""
        is_known, changed = self.recording.session.files_elsewhere is not None, []
        touched = list(self.answerer.touched_elsewhere)[-server_writes.MOST_WATCHED :]
        for path in touched if is_known else ():
            kind, _, data = await self._get(path)
            digest = hashlib.sha256(data).digest() if kind == "file" else None
            if digest != self._digests.get(path):
                changed.append(path)
            self._digests[path] = digest
        return sorted(changed)

    async def _get(self, path: str) -> tuple[str, int, bytes]:
        return await self._sandbox_session.sandbox.get_file(
            os.path.join(self._spec.workspace, path)
        )

    async def read(self, path: str) -> AnyFile | None:
        kind, mode, data = await self._get(path)
        is_left_out = server_writes.is_elsewhere(path) and (
            len(data) > server_writes.LARGEST_FILE or cannot_be_redacted(path, data)
        )
        if kind == "unreadable" or is_left_out:
            return None
        redactor = self.answerer.log.redactor
        redactor.scan_file(path, data, is_written=True)
        file = {"path": path, "type": kind, "executable": kind == "file" and bool(mode & 0o100)}
        return AnyFile.model_validate(file | {"content": Data.of(redactor.clean_file(data))})

    def attribute_to(self, call: int, *, is_recorded: bool) -> None:
        self.answerer.call, self._began = call, self.answerer.log.now()
        self.answerer.recording = self.recording if is_recorded else self.recording.fresh()

    def unsent_writes(self) -> Iterable[tuple[str, tuple[int, ...]]]:
        return self.recording.unsent_writes()

    async def put(self, written: Sequence[AnyFile]) -> None:
        """Writes the files from inside the sandbox, where no link can lead to the host."""
        for file in written:
            path = os.path.join(self._spec.workspace, file.path)
            data = self.answerer.stand_ins.file(file.content.read())
            await self._sandbox_session.sandbox.put_file(path, file.type, files.mode_of(file), data)
            self._digests[file.path] = (
                hashlib.sha256(data).digest() if file.type == "file" else None
            )
        await self._sandbox_session.sandbox.fetch_files()
        self._watch.changed(file.path for file in written if not file.path.startswith("/"))
