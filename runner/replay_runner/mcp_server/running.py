"""The tools that replay, fork and compare. Their docstrings are what an assistant is told of them."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from replay_runner.base.errors import InputError
from replay_runner.mcp_server import answers
from replay_runner.mcp_server.reading import Limit, Offset, Run, Step, given
from replay_runner.player import edits
from replay_runner.player.jobs import Jobs
from replay_runner.player.trace_cache import TraceCache
from replay_runner.verdict.compare import compare
from replay_runner.views import Document
from replay_runner.views.text import strict_json
from replay_runner.workflows.fork.faults import Fault

Code = Annotated[
    Literal["current", "recorded"],
    Field(description="The working tree as it is now, or the files as they were recorded."),
]
Part = Literal["divergences", "effects", "tolerated", "contrasts", "not_compared"]

_PARTS = "divergences", "effects", "tolerated", "contrasts", "not_compared"
_OF_A_REPORT = "verdict", "trace_id", "replay_id", "outcome", "stderr_end", "notes", "secret_notes"
_FIRST_DIVERGENCES = 3
_FIRST_EFFECTS = 10


class ToolCall(BaseModel):
    name: str
    arguments: dict[str, Any] = {}


def _item(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    kept = {name: value for name, value in item.items() if value not in (None, "", [], ())}
    if "recorded" in item:
        kept["recorded"], kept["replayed"] = answers.from_the_change(
            item["recorded"], item["replayed"]
        )
    return kept


class Running:
    def __init__(self, cache: TraceCache, jobs: Jobs) -> None:
        self._cache, self._jobs = cache, jobs

    async def _gist(self, report: Document) -> Document:
        """Returns a report's verdict, its first causes, its writes, and both runs' flags."""
        effects = sorted(report["effects"], key=lambda effect: effect["status"] == "recorded")
        flags = {
            side: Counter(flag["kind"] for flag in await self._cache.flags(report[name]))
            for side, name in (("recorded", "trace_id"), ("replayed", "replay_id"))
        }
        first = report["divergences"][:_FIRST_DIVERGENCES]
        return dict(answers.shortened(given(report, _OF_A_REPORT), 2000)) | {
            "totals": {part: len(report[part]) for part in _PARTS},
            "flags": flags,
            "divergences": [answers.shortened(_item(each), 1800) for each in first],
            "effects": [answers.shortened(_item(each), 350) for each in effects[:_FIRST_EFFECTS]],
        }

    async def _run(self, command: str, run: str, flags: Sequence[str]) -> Document:
        trace = await asyncio.to_thread(self._cache.trace, run)
        job = await self._jobs.start(command, trace, flags)
        report = await self._jobs.report(job["id"])
        if report["verdict"] == "error":
            raise InputError(report["error"])
        return await self._gist(report)

    async def replay_run(self, run: Run, code: Code = "current") -> Document:
        """Run the agent again in a sandbox with no network, answered from a recording, and compare.

        Use it to check a change. `diverged` means that the agent now does something else, as a
        fix should: read the `divergences`, and the `effects`, which are the writes that it tried
        (recorded, changed, new or missing). A request that the recording cannot answer gets an
        error, so the agent may fail after the first divergence. The replay is a new run.
        """
        return await self._run("run", run, [f"--code={code}"])

    async def fork_run(
        self,
        run: Run,
        step: Step,
        answer: Annotated[str | None, Field(description="What the model says.")] = None,
        tool_calls: Annotated[
            tuple[ToolCall, ...], Field(description="The tools that the model calls.")
        ] = (),
        result: Annotated[Any, Field(description="A tool's or request's result.")] = None,
        status: Annotated[int | None, Field(description="A request's HTTP status.")] = None,
        approval: Literal["granted", "denied"] | None = None,
        fault: Fault | None = None,
        code: Code = "recorded",
    ) -> Document:
        """Replay a run offline with another answer at one step, and say what the agent then did.

        Give `answer` or `tool_calls` at a model call, `result` or `status` at a tool or request,
        `approval` at an approval, or a `fault`. No model is asked, and no write is sent.
        """
        edit = {
            "at": step, "answer": answer, "status": status, "approval": approval, "fault": fault,
            "result": result if result is None or isinstance(result, str) else strict_json(result),
            "tool_calls": [{"name": c.name, "arguments": strict_json(c.arguments)} for c in tool_calls],
            "code": code,
        }  # fmt: skip
        return await self._run("fork", run, edits.flags_of(strict_json(edit).encode()))

    def _report(self, recorded: str, replayed: str) -> Document:
        traces = self._cache.trace(recorded), self._cache.trace(replayed)
        for trace in traces:
            trace.verify()
        return compare(*traces).model_dump()

    async def compare_runs(
        self,
        recorded: Run,
        replayed: Run,
        part: Annotated[Part | None, Field(description="One list to read whole, in pages.")] = None,
        offset: Offset = 0,
        limit: Limit = 20,
    ) -> Document:
        """Compare two stored runs, such as a recording and its replay. Nothing is run."""
        report = await asyncio.to_thread(self._report, recorded, replayed)
        if not part:
            return await self._gist(report)
        head = {"verdict": report["verdict"], "total": len(report[part])}
        return head | answers.page(part, map(_item, report[part][offset:]), offset, limit)
