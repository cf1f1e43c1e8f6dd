"""What the jobs of a live sweep share: the budget, the pause after a rate limit, and paid answers.

It is one file of JSON lines, to which each job appends under a lock. It outlives an interrupted
sweep, so that the same sweep finds its answers there and does not pay for them again.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from replay_mocks.exchange import Body, Request, Response
from replay_runner.calls.cost import Cost
from replay_runner.engine.live import budget
from replay_runner.engine.live.budget import Caps


class Ledger:
    def __init__(self, path: Path, caps: Caps) -> None:
        self._path, self._caps = path, caps
        self._read_up_to, self._spent, self._paused_until = 0, Cost(), 0.0
        self._places: dict[str, int] = {}

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[IO[bytes]]:
        with open(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(self._read_up_to)
            for line in file:
                with contextlib.suppress(ValueError):  # a line that a crash cut off
                    self._take(json.loads(line))
                self._read_up_to += len(line)
            yield file

    def _take(self, row: dict[str, Any]) -> None:
        self._spent = self._spent.plus(Cost.model_validate(row.get("cost", {})))
        self._paused_until = max(self._paused_until, row.get("paused_until", 0))
        self._places |= dict.fromkeys(row.get("keys", ()), self._read_up_to)

    @staticmethod
    def _append(file: IO[bytes], **row: object) -> None:
        file.write(b"\n" + json.dumps(row).encode() + b"\n")

    @property
    def spent(self) -> Cost:
        with self._up_to_date():
            return self._spent

    @property
    def paused_until(self) -> float:
        with self._up_to_date():
            return self._paused_until

    def pause(self, until: float) -> None:
        with self._up_to_date() as file:
            self._append(file, paused_until=until)

    def reserve(self, request: Request) -> Cost:
        guessed = budget.guess(request)
        with self._up_to_date() as file:
            self._caps.check(self._spent.plus(guessed))
            self._append(file, cost=guessed.model_dump())
        return guessed

    def release(self, guessed: Cost) -> None:
        """Gives back what was reserved for a call that the provider did not take."""
        with self._up_to_date() as file:
            self._append(file, cost=Cost().plus(guessed, -1).model_dump())

    def settle(
        self, guessed: Cost, request: Request, response: Response, keys: Sequence[str]
    ) -> None:
        """Books a call, and keeps its redacted answer under these keys."""
        answer = response.model_dump(exclude={"body"}) | {"body": os.fsdecode(response.body.read())}
        cost = budget.correction(guessed, request, response)
        with self._up_to_date() as file:
            self._append(file, cost=cost.model_dump(), keys=keys, answer=answer)

    def answer(self, keys: Sequence[str]) -> Response | None:
        with self._up_to_date() as file:
            for key in (key for key in keys if key in self._places):
                file.seek(self._places[key])
                fields = json.loads(file.readline())["answer"]
                return Response.model_validate(fields | {"body": Body(os.fsencode(fields["body"]))})
        return None
