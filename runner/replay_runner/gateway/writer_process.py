"""The process that redacts episodes and writes them. No traffic ever waits for it."""

import asyncio
import os
import pickle
import signal
import socket
import sys
import traceback

from replay_runner.base.errors import InputError
from replay_runner.base.ipc import FramedStream
from replay_runner.gateway.draft import Draft, Unreadable
from replay_runner.gateway.orders import Discard, Order, Seal, Write, WriterConfig, WriteResult

_NICENESS = 10


class WriterProcess:
    def __init__(self, writer_config: WriterConfig) -> None:
        self._config = writer_config
        self._drafts: dict[int, Draft] = {}
        self._gaps: dict[int, dict[str, list[int]]] = {}
        """For each episode and cause, the steps that are missing."""

    def obey(self, order: Order) -> WriteResult:
        serial = order.episode_header.serial
        try:
            return self._carry_out(order)
        except Unreadable as error:
            cause, result = str(error), WriteResult()
        except (OSError, InputError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            result = WriteResult(error=cause)
        except Exception as error:
            # Without its text, which may quote the traffic.
            traceback.print_tb(error.__traceback__)
            cause = f"{type(error).__name__}, a bug in Replay Runner"
            result = WriteResult(error=cause)
        gaps = self._gaps.setdefault(serial, {})
        if isinstance(order, Write) and order.raw:
            gaps.setdefault(cause, []).append(order.raw.step)
        if serial in self._drafts and self._drafts[serial].is_unsafe:
            self._drafts.pop(serial).discard()
            gap = "its earlier steps were deleted, as a secret in them could not be erased"
            gaps[f"{gap} ({cause})"] = []
        return result

    def _carry_out(self, order: Order) -> WriteResult:
        serial = order.episode_header.serial
        if isinstance(order, Discard):
            self._gaps.pop(serial, None)
            if discarded := self._drafts.pop(serial, None):
                discarded.discard()
            return WriteResult()
        if serial not in self._drafts:
            self._drafts[serial] = Draft(self._config, order.episode_header)
        draft = self._drafts[serial]
        if isinstance(order, Seal):
            own = (_gap(cause, steps) for cause, steps in self._gaps.get(serial, {}).items())
            draft.seal(gaps := (*order.gaps, *own), order.failure)
            del self._drafts[serial]
            self._gaps.pop(serial, None)
            return WriteResult(draft.writer.id, gaps=gaps)
        if order.raw:
            draft.write(order.raw)
        draft.writer.rest()
        return WriteResult(draft.writer.id)


def _gap(cause: str, steps: list[int]) -> str:
    if not steps:
        return cause
    listed = ", ".join(map(str, sorted(steps)[:20])) + (" and more" if len(steps) > 20 else "")
    return f"{'step' if len(steps) == 1 else 'steps'} {listed} could not be recorded: {cause}"


async def _serve(channel: socket.socket) -> None:
    ended = asyncio.Event()
    writer: WriterProcess | None = None

    def on_frame(_line: bytes, data: bytes) -> None:
        nonlocal writer
        if writer is None:
            writer = WriterProcess(pickle.loads(data))
        else:
            stream.send(b"", pickle.dumps(writer.obey(pickle.loads(data))))
            stream.flush()

    stream = FramedStream(on_frame, ended.set)
    await asyncio.get_running_loop().create_unix_connection(lambda: stream, sock=channel)
    await ended.wait()


if __name__ == "__main__":
    # A service manager signals every process at once, and the gateway has more for us to write.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    os.nice(_NICENESS)
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
