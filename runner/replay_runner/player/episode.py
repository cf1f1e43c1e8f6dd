"""One trace, opened for playing. Only the steps that are asked for are decoded."""

import shlex
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from replay_mocks.protocols.wire import first_lines
from replay_runner.audit.custody import is_being_written
from replay_runner.calls.providers import responses_socket
from replay_runner.calls.providers.shape import Message, ModelCall
from replay_runner.calls.providers.stored import Fetches
from replay_runner.player import rows, sessions
from replay_runner.player.agents import Agents
from replay_runner.player.context import context_of
from replay_runner.player.headline import outcome_of, task_of, was_cut_short
from replay_runner.player.outline import Outline
from replay_runner.player.source import Sources
from replay_runner.player.terminal import shown_stream
from replay_runner.player.texts import readable
from replay_runner.player.web import NotFound
from replay_runner.trace.events import Command, Event, Exit, FileChange, Http, Stream
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict.words import as_text
from replay_runner.views import Document
from replay_runner.views.causes import Causes
from replay_runner.views.changes import changes_since
from replay_runner.views.conversation import Conversations, Turn, content_of
from replay_runner.views.diffs import Diffs, unified
from replay_runner.views.documents import attempts, event_document, run_document
from replay_runner.views.file_edits import FileEdits
from replay_runner.views.flags import Flag, Watcher
from replay_runner.views.tools import Annotations
from replay_runner.views.trace import lacks_in_words

_STDERR_SHOWN = 2000
_LINES_SHOWN = 201
"""Of a database's answer: its columns, and 200 rows."""
_EFFECTS = "command", "file", "git"


def _ranges(numbers: list[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges


def _words_of(message: Message) -> str:
    calls = (f"{call.name} {as_text(call.arguments)}" for call in message.tool_calls)
    return "\n".join(filter(None, [message.reasoning, content_of(message), *calls]))


class Episode:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.outline = outline = Outline(trace)
        self.numbers = outline.numbers
        """Some are left out: a hook's result takes one, and so does a step that has not ended."""
        self._exchange_steps = list(outline.requests)
        sent = ((made["method"], made["url"], step) for step, made in outline.requests.items())
        fetches = Fetches(sent, outline.exchange)
        self._conversations = Conversations.on_demand(
            outline.possible_model_calls(), lambda step: fetches.finished(outline.exchange(step))
        )
        self._annotations = Annotations(trace, outline.possible_sessions())
        self._watched = 0
        self.flags: list[Flag] = []
        """Whole once `watch` has run to its end."""
        self.agents = Agents()
        self._rows: dict[int, Document] = {}
        self._answers: dict[int, ModelCall] = {}
        """The watched calls without their prompts, so that their rows need no second decoding."""
        self._sources = Sources(trace)
        self._has_effects = any(link.kind in _EFFECTS for link in trace.links)
        self._calls: list[tuple[Http, ModelCall]] = []

    def about(self) -> Document:
        trace = self.trace
        failures = [fact.value for fact in trace.facts("failure")]
        status = trace.exit.status if trace.exit and not was_cut_short(trace) else None
        first = [self.outline.exchange(step) for step in self._exchange_steps[:1]]
        return {
            "id": trace.id,
            "head": trace.head,
            "complete": trace.complete,
            "open": not trace.sealed and is_being_written(trace.folder),
            "outcome": outcome_of(trace.complete, status, bool(failures)),
            "failures": failures,
            "steps": len(self.numbers),
            "step_ranges": _ranges(self.numbers),
            "duration": max([0, *self._starts[-1:], self.outline.last_end()]),
            "task": task_of(first, self._conversations),
            "terminal_stream": shown_stream(trace),
            "lacks": lacks_in_words(trace.run.lacks),
            "erasures": [erasure.reason for erasure in trace.erasures],
            "run": run_document(trace),
        }

    @cached_property
    def _starts(self) -> list[float]:
        """The steps' start times, made monotonic: output is stamped before it gets its step."""
        return list(accumulate(self.outline.starts(), max))

    def step_at(self, seconds: float) -> int | None:
        """The last step that had begun by then."""
        begun = bisect_right(self._starts, seconds)
        return self.numbers[begun - 1] if begun else None

    def _annotation(self, event: Event) -> Document:
        return self._annotations.of(event) if isinstance(event, Http) else {}

    def row(self, step: int) -> Document:
        if step not in self._rows:
            event = self.outline.event(step)
            if isinstance(event, Http) and (answer := self._answers.pop(step, None)):
                self._rows[step] = rows.row_of(event, Turn(event, answer), {})
            else:
                turn = self._conversations.turn(step)
                self._rows[step] = rows.row_of(event, turn, self._annotation(event))
        return self._rows[step]

    @cached_property
    def _watcher(self) -> Watcher:
        edits = FileEdits(self.outline.of_kind("command", Command), self._files)
        return Watcher(self._conversations, self.trace.run, edits)

    @cached_property
    def _to_watch(self) -> list[int]:
        return self.outline.possibly_flagged()

    def watch(self) -> Iterator[None]:
        """Finds the flags, a step at a time, so that the caller can do other work between."""
        while self._watched < len(self._to_watch):
            exchange = self.outline.exchange(self._to_watch[self._watched])
            turn = self._conversations.turn(exchange.step)
            self.flags += self._watcher.flags_at(
                exchange, {} if turn else self._annotation(exchange)
            )
            if turn:
                answer = turn.call.model_copy(update={"messages": (), "tools": ()})
                self._answers[turn.step] = answer
                self.agents.add(turn, self._conversations.continued(turn), answer)
                if self._has_effects:
                    self._calls.append((exchange, turn.call))
            self._watched += 1
            yield

    def read_all(self) -> Iterator[None]:
        """Does what `watch` does, and then prices the model calls."""
        yield from self.watch()
        yield from self.agents.price()

    @cached_property
    def _causes(self) -> dict[int, Document]:
        if not (self._has_effects and self.trace.run.watched):
            return {}
        causes, self._calls = Causes(self.trace, self._calls), []
        effects = (e for e in self.trace.events if isinstance(e, Command | FileChange | RefChange))
        return {event.step: causes.of(event) for event in effects}

    def overview(self) -> Document:
        """How the steps belong together. It may be called once `read_all` has run to its end."""
        agents = self.agents
        return {"usage": agents.usage(), "agents": agents.documents(), "causes": self._causes}

    @cached_property
    def _attempts(self) -> dict[int, tuple[int, int]]:
        return attempts(self.outline.possible_attempts())

    @cached_property
    def _files(self) -> list[FileChange]:
        return self.outline.of_kind("file", FileChange)

    @cached_property
    def _files_after(self) -> dict[int, list[Document]]:
        found: dict[int, list[Document]] = {}
        for file in self._files:
            entry = {"step": file.step, "path": file.path, "change": file.change}
            begun = bisect_right(self.numbers, file.after_step)
            found.setdefault(self.numbers[begun - 1] if begun else 0, []).append(entry)
        return found

    @cached_property
    def _originals(self) -> dict[str, bytes]:
        changed = {f.path for f in self._files if f.change != "created"}
        items = [item for item in self.trace.snapshot if item.path in changed]
        return {item.path: data for item, data in self.trace.objects.contents(items)}

    def _last_turn(self, step: int) -> Turn | None:
        """Returns the last model call at or before a step, which must exist."""
        if step not in self.outline:
            raise NotFound(f"trace {self.trace.id} has no step {step}. Its timeline lists them.")
        turn = next(self._conversations.before(step + 1), None)
        since = (s for s in reversed(self._sessions) if (turn.step if turn else 0) < s <= step)
        return next(
            filter(None, (sessions.last_turn(self.outline.exchange(s)) for s in since)), turn
        )

    @cached_property
    def _sessions(self) -> list[int]:
        """The steps that may be WebSocket sessions with a model."""
        asked = ((s, r["url"]) for s, r in self.outline.requests.items() if r["method"] == "GET")
        return [step for step, url in asked if responses_socket.is_its_url(url)]

    def step(self, step: int) -> Document:
        turn = self._last_turn(step)
        document: Document = {
            "row": self.row(step),
            "context_step": turn.step if turn else None,
            "files_written": self._files_after.get(step, []),
        }
        event = self.outline.event(step)
        document |= event_document(event, None, whole=True) | self._annotation(event)
        if where := getattr(event, "where", ""):
            document |= {"where": where, "source": self._sources.around(where)}
        if step in self._attempts:
            document["call"], document["attempt"] = self._attempts[step]
        if isinstance(event, FileChange) and event.type == "file":
            earlier = b"" if event.change == "created" else self._originals.get(event.path)
            document["diff"] = unified(earlier, event.body.read())
        if isinstance(event, Http) and document.get("more_lines"):
            lines = first_lines(event, _LINES_SHOWN + 1)
            document[document["kind"]]["answer"] = list(map(list, lines[:_LINES_SHOWN]))
            document["more_lines"] = len(lines) > _LINES_SHOWN
        if isinstance(event, RefChange):
            document["commits"] = Diffs(self.trace).of_commits(event)
        if isinstance(event, Exit) and event.status:
            written = self.outline.of_kind("stderr", Stream)
            tail = b"".join(piece.body.read() for piece in written)[-_STDERR_SHOWN:]
            document["stderr"] = tail.decode(errors="replace")
        return document | {"kind": document["row"]["kind"]}

    def context(self, step: int) -> Document | None:
        """Returns the context of the last model call at or before the step."""
        turn = self._last_turn(step)
        return context_of(turn, self._conversations) if turn else None

    def words(self, step: int) -> str:
        """What a search reads. A conversation's messages count where they are first seen."""
        event, row = self.outline.event(step), self.row(step)
        if turn := self._conversations.turn(step):
            earlier, call = self._conversations.previous(turn), turn.call
            news = [
                _words_of(change.message)
                for change in changes_since(earlier, turn)
                if change.state in ("added", "changed")
                and not (earlier and change.message.role == "assistant")
            ]
            return "\n".join(
                filter(None, [call.reasoning, _words_of(turn.answer), call.error, *news])
            )
        if isinstance(event, Http):
            bodies = [
                part.body for part in (event.request, event.response, *event.messages) if part
            ]
            texts = [f"{event.request.method} {event.request.url}", *map(readable, bodies)]
        elif isinstance(event, Stream | FileChange):
            texts = [row["title"], readable(event.body)]
        elif isinstance(event, Command):
            texts = [shlex.join(event.arguments), readable(event.output), *event.changed]
        elif isinstance(event, RefChange):
            texts = [event.summary, *(commit.message for commit in event.commits)]
        else:
            texts = [row["title"], row["detail"]]
        return "\n".join(filter(None, texts))
