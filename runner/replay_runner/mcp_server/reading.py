"""The tools that read the store. Their docstrings are what an assistant is told of them."""

import asyncio
import math
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from pydantic import Field

from replay_runner.base.errors import InputError
from replay_runner.mcp_server import answers
from replay_runner.player import texts, web
from replay_runner.player.catalogue import Catalogue, Filter
from replay_runner.player.trace_cache import TraceCache
from replay_runner.trace.store import Store
from replay_runner.views import Document

Run = Annotated[str, Field(description="A run's id, a unique start of one, or `last`.")]
Step = Annotated[int, Field(ge=1, description="A step's number, as list_steps gives it.")]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of the page before.")]
Limit = Annotated[int, Field(ge=1, le=100)]
Path = Annotated[
    str, Field(description="One field to read whole, in pages: `response.text`, `messages.3.text`.")
]

_OF_A_RUN = (
    "id", "created", "role", "standing", "parent", "variation", "tags", "steps", "outcome",
    "verdict", "flags", "task", "command", "models", "usage", "problem",
)  # fmt: skip
_OF_A_ROW = "step", "kind", "title", "detail", "error", "answered_by"
_STEP_SIZE = 8000
_BESIDE_A_PAGE = 2500


def given(document: Document, names: tuple[str, ...]) -> Document:
    """Returns those of the named fields that say something."""
    return {name: document[name] for name in names if document.get(name)}


class Reading:
    def __init__(self, store: Store, cache: TraceCache) -> None:
        self._store, self._cache, self._catalogue = store, cache, Catalogue(store)

    async def list_runs(
        self,
        query: Annotated[
            str, Field(description="Words that must be in the id, task, command, tags or model.")
        ] = "",
        kind: Literal["", "recording", "replay", "fork", "accepted", "minimized"] = "",
        outcome: Literal["", "ok", "failed", "incomplete"] = "",
        offset: Offset = 0,
        limit: Limit = 20,
    ) -> Document:
        """List the recorded runs and their replays, newest first.

        `outcome` is only the exit status. `flags` counts signs of trouble, such as a duplicated
        write, and a replay has the `verdict` of its comparison with its `parent`.
        """
        wanted = Filter(text=query, role=kind, outcome=outcome)
        found = await asyncio.to_thread(self._catalogue.search, wanted, offset, limit, math.inf)
        runs = answers.page("runs", (given(r, _OF_A_RUN) for r in found["episodes"]), offset, limit)
        end = offset + len(runs["runs"])
        return runs | {
            "next_offset": end if end < found["total"] else None,
            "total": found["total"],
        }

    async def list_steps(
        self,
        run: Run,
        kind: Annotated[
            str, Field(description="Only steps of one kind: llm, http, command, file, git, sql…")
        ] = "",
        offset: Offset = 0,
        limit: Limit = 50,
    ) -> Document:
        """List a run's steps in order, one line each, with its task and how it ended."""
        episode = await self._cache.episode(run)
        steps = episode.numbers
        if kind:
            rows = await web.in_slices(map(episode.row, steps))
            steps = [row["step"] for row in rows if row["kind"] == kind]
        listed = (given(episode.row(step), _OF_A_ROW) for step in steps[offset:])
        names = "id", "task", "outcome", "failures", "lacks"
        about = dict(answers.shortened(given(episode.about(), names), _BESIDE_A_PAGE))
        return about | {"total": len(steps)} | answers.page("steps", listed, offset, limit)

    async def _matches(
        self, text: str, runs: list[str], unreadable: list[str]
    ) -> AsyncIterator[Document]:
        for run in runs:
            try:
                episode = await self._cache.episode(run)
                steps = episode.numbers
                found = await web.in_slices(texts.find(episode.words(n), text) for n in steps)
            except InputError:
                if len(runs) == 1:
                    raise
                unreadable.append(run)
                continue
            for step, match in zip(steps, found, strict=True):
                if match:
                    yield {"run": episode.trace.id, "step": step, "text": "".join(match.values())}

    async def search_runs(
        self,
        text: Annotated[str, Field(min_length=1, description="Exact text, in any case.")],
        run: Annotated[str, Field(description="One run. By default, all but replays.")] = "",
        offset: Offset = 0,
        limit: Limit = 20,
    ) -> Document:
        """Find the steps whose prompts, answers, bodies, commands, output or files hold a text."""
        runs = [run]
        if not run:
            summaries = await asyncio.to_thread(self._store.summaries)
            runs = [summary.id for summary in reversed(summaries) if summary.role != "replay"]
        found: list[Document] = []
        unreadable: list[str] = []
        async for match in self._matches(text, runs, unreadable):
            found.append(match)
            if len(found) > offset + limit:
                break
        matches = answers.page("matches", found[offset:], offset, limit)
        if unreadable:
            matches["unreadable_runs"] = answers.shortened(unreadable, _BESIDE_A_PAGE)
        return matches

    async def read_step(
        self, run: Run, step: Step, field: Path = "", offset: Offset = 0
    ) -> Document:
        """Read one step: a request with its answer, a command with its output, a diff or a commit.

        Long values are cut, and `field` gives the rest. read_context decodes a model call.
        """
        document = (await self._cache.episode(run)).step(step)
        if field:
            return answers.part(document, field, offset)
        kept = {k: v for k, v in document.items() if k != "row" and v not in (None, "", [], ())}
        return dict(answers.shortened(kept, _STEP_SIZE))

    async def read_context(
        self, run: Run, step: Step, field: Path = "", offset: Offset = 0, limit: Limit = 20
    ) -> Document:
        """Read what the model saw, thought and answered in the last model call up to a step.

        `messages` come in pages. Each has a `state`: kept, added, changed, shortened, or dropped
        since the conversation's previous call. Long values are cut, and `field` gives the rest.
        """
        episode = await self._cache.episode(run)
        if not (context := episode.context(step)):
            raise InputError(f"{episode.trace.id} has made no model call by step {step}.")
        if field:
            return answers.part(context, field, offset)
        names = "step", "previous_step", "model", "thinking", "text", "tool_calls", "usage", "error"
        offered = [tool["name"] for tool in context["tools"] if tool["state"] != "dropped"]
        about = answers.shortened(given(context, names) | {"tools": offered}, _BESIDE_A_PAGE)
        messages = (
            {"index": index} | {k: v for k, v in message.items() if k not in ("diff", "images")}
            for index, message in enumerate(context["messages"][offset:], offset)
        )
        total = {"total": len(context["messages"])}
        return dict(about) | total | answers.page("messages", messages, offset, limit)

    async def get_flags(self, run: Run, offset: Offset = 0, limit: Limit = 50) -> Document:
        """List a run's signs of trouble, each with its step. Look here first.

        They are duplicated writes, repeated calls, tool errors, cut-off answers, and a task or a
        system message that fell out of the context. They are hints, and no verdict.
        """
        flags = await self._cache.flags(run)
        return {"total": len(flags)} | answers.page("flags", flags[offset:], offset, limit)
