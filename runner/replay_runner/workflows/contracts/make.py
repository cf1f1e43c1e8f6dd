"""Draws a contract from traces. Whatever it copies was redacted when it was recorded."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from replay_mocks import hooks, placeholders
from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange
from replay_mocks.matching.provenance import request_text
from replay_mocks.mcp import calls as mcp
from replay_mocks.mcp import protocol
from replay_mocks.protocols import is_http, server_launched_by, wire_protocol_of
from replay_runner.base.errors import InputError
from replay_runner.base.loose_json import mapping
from replay_runner.engine import trust
from replay_runner.engine.answerer import CONNECT_ERRORS, LOOKUP_ERRORS
from replay_runner.engine.redactors import shapes_of
from replay_runner.sandbox.workspace.seen import Seen, parents
from replay_runner.trace.events import ANOTHER_PROCESS, Command, Connection, FileChange, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.secret_notes import only_named
from replay_runner.workflows.contracts import results
from replay_runner.workflows.contracts.format import (
    FORMAT,
    PLACEHOLDER,
    AnyFile,
    Call,
    Contract,
    Data,
    File,
    Handle,
    Json,
    Outbound,
    Question,
    Session,
    Tool,
)
from replay_runner.workflows.contracts.listings import Listings

_SHORTEST_SETTING = 8
_OF_A_USE = ("tools/call", "tasks/get", "tasks/result", "tasks/update", "tasks/cancel")


@dataclass
class _Use:
    """One use of a tool. A task, or a stateless server's need for input, takes several requests."""

    rounds: list[mcp.Call]

    @property
    def name(self) -> str:
        return str(self.rounds[0].params.get("name"))

    @property
    def arguments(self) -> Json:
        return mapping(self.rounds[0].params.get("arguments"))

    @property
    def task(self) -> Any:
        last = next(call for call in reversed(self.rounds) if call.method == "tools/call")
        return protocol.task_of(last.reply)

    @property
    def is_stateless(self) -> bool:
        return protocol.stated_version(self.rounds[0].params) is not None

    @property
    def as_task(self) -> bool:
        """Whether the use ran as a task, or was refused as one. A server with no tasks just runs it."""
        is_refused = "task" in self.rounds[0].params and bool(results.failure_of(self.reply))
        return not self.is_stateless and (self.task is not None or is_refused)

    @property
    def reply(self) -> jsonrpc.Message:
        """The final reply. Empty for a task whose result was never fetched."""
        if self.task is None:
            return self.rounds[-1].reply or {}
        if self.is_stateless:
            if any(call.method == "tasks/cancel" for call in self.rounds):
                return {}
            polls = (call.reply or {} for call in self.rounds if call.method == "tasks/get")
            return next(filter(None, map(protocol.task_outcome, polls)), {})
        ends = [call for call in self.rounds if call.method == "tasks/result"]
        return (ends[-1].reply or {}) if ends else {}

    def is_continued_by(self, call: mcp.Call) -> bool:
        if call.method != "tools/call":
            return self.task is not None and call.params.get("taskId") == self.task
        state = self.rounds[-1].result.get("requestState")
        return (
            protocol.needs_input(self.reply)
            and call.params.get("name") == self.name
            and mapping(call.params.get("arguments")) == self.arguments
            and call.params.get("requestState") == state
            and (state is not None or "inputResponses" in call.params)
        )

    def is_open_at(self, at: float) -> bool:
        spans = [(call.exchange.at, call.exchange.finished_at) for call in self.rounds]
        if self.task is not None:  # it also works between the polls
            spans = [(spans[0][0], max(end for _, end in spans))]
        return any(start <= at <= end for start, end in spans)


def _uses(calls: Sequence[mcp.Call]) -> list[_Use]:
    uses: list[_Use] = []
    for call in calls:
        if not call.reply or call.method not in _OF_A_USE:
            continue
        if earlier := next((use for use in reversed(uses) if use.is_continued_by(call)), None):
            earlier.rounds.append(call)
        elif call.method == "tools/call":
            uses.append(_Use([call]))
    return uses


def _question(request: Json, answer: Any) -> Question:
    return Question(
        method=str(request.get("method")),
        message=str(jsonrpc.params(request).get("message", "")),
        answer=answer if isinstance(answer, dict) else None,
    )


def _questions(use: _Use) -> Iterator[Question]:
    # A task shows its open questions in each poll, until an update answers them.
    updates = (call.params for call in use.rounds if call.method == "tasks/update")
    of_task = {k: v for update in updates for k, v in mapping(update.get("inputResponses")).items()}
    shown: set[str] = set()
    for call, following in zip(use.rounds, [*use.rounds[1:], None], strict=True):
        replies = {jsonrpc.key(reply["id"]): reply.get("result") for reply in call.client_replies}
        for request in filter(jsonrpc.is_request, call.interim):
            if request["method"] != "ping":
                yield _question(request, replies.get(jsonrpc.key(request["id"])))
        answers = mapping(following.params.get("inputResponses")) if following else {}
        for key, request in mapping(call.result.get("inputRequests")).items():
            if call.method == "tools/call":
                yield _question(mapping(request), answers.get(key))
            elif key not in shown:
                shown.add(key)
                yield _question(mapping(request), of_task.get(key))


def _handles(uses: Sequence[_Use]) -> Iterator[tuple[Handle, ...]]:
    passed = [results.words_like_ids(use.arguments) for use in uses]
    last_passed = {word: index for index, words in enumerate(passed) for word in words}
    known: set[str] = set()
    for index, use in enumerate(uses):
        known |= passed[index]
        handles = []
        for path, words in results.ids_in(jsonrpc.result(use.reply)).items():
            for position, word in enumerate(words):
                if word not in known and last_passed.get(word, -1) > index:
                    known.add(word)
                    handles.append(Handle(value=word, path=path, position=position))
        yield tuple(handles)


def _file_after[F: AnyFile](change: FileChange, kind: type[F]) -> F:
    return kind(
        path=change.path, type="absent" if change.change == "deleted" else change.type,
        executable=change.executable, content=Data.of(change.body.read()),
    )  # fmt: skip


def _files_before[F: AnyFile](trace: Trace, paths: set[str], kind: type[F]) -> tuple[F, ...]:
    files = {path: kind(path=path, type="absent") for path in sorted(paths)}
    for item, data in trace.files() if paths else ():
        if item.path in paths:
            is_program = item.type == "file" and bool(item.mode & 0o100)
            files[item.path] = kind(
                path=item.path, type=item.type, executable=is_program, content=Data.of(data)
            )
    return tuple(files.values())


def _outbound(exchange: Exchange, uses: Sequence[_Use], start: float) -> Outbound:
    request, response = exchange.request, exchange.response
    asked = Outbound(
        during=tuple(n for n, use in enumerate(uses, 1) if use.is_open_at(exchange.at)),
        at=round(exchange.at - start, 3), method=request.method, url=request.url,
        address=exchange.address, headers=request.headers, body=Data.of(request.body.read()),
        dropped=exchange.ending == "dropped",
    )  # fmt: skip
    if response is None:
        return asked
    answered = {
        "status": response.status, "response_headers": response.headers,
        "response_encoding": response.encoding, "response_body": Data.of(response.body.read()),
    }  # fmt: skip
    return asked.model_copy(update=answered)


def _variables(trace: Trace, exchanges: Sequence[Exchange]) -> dict[str, str]:
    """The secrets' placeholders, and the settings that show in the server's requests."""
    sent = b"\n".join(map(request_text, exchanges)).decode(errors="replace")
    unused = only_named(trace)
    return {
        name: value
        for name, value in sorted(trace.run.environment.items())
        if (PLACEHOLDER in value and name not in unused)
        or (len(value) >= _SHORTEST_SETTING and value[0] != "/" and value in sent)
    }


def _protocol(calls: Sequence[mcp.Call], first: mcp.Call) -> tuple[str, Json]:
    if version := protocol.stated_version(first.params):
        return str(version), mapping(jsonrpc.meta(first.params).get(protocol.CAPABILITIES_KEY))
    for call in calls:
        if call.method == "initialize" and "protocolVersion" in call.result:
            return str(call.result["protocolVersion"]), mapping(call.params.get("capabilities"))
    return "2025-03-26", {}  # what the protocol assumes where no version is named


def _calls(
    trace: Trace, uses: Sequence[_Use], changes: Sequence[FileChange], listings: Listings
) -> Iterator[Call]:
    approvals = [hook for hook in hooks.hooks_in(trace.of_type(Http)) if hook.kind == "approval"]
    others = [change for change in changes if change.written_by != uses[0].rounds[0].server]
    others.sort(key=lambda change: change.after_step)
    previous_step = 0
    for number, (use, handles) in enumerate(zip(uses, _handles(uses), strict=True), 1):
        exchange, error = use.rounds[0].exchange, results.failure_of(use.reply)
        written = (c for c in others if previous_step <= c.after_step < exchange.step)
        has_result = use.reply and not (error or protocol.needs_input(use.reply))
        approval = hooks.approval_for(use.name, use.arguments, exchange.at, approvals)
        yield Call(
            number=number, tool=use.name, arguments=use.arguments, as_task=use.as_task,
            files_before=tuple(_file_after(c, File) for c in written), approved_in_agent=approval is not None,
            questions=tuple(_questions(use)), error=error, handles=handles,
            listed_later=listings.later_listing(use.rounds[0]),
            result_shape=results.shape_of(jsonrpc.result(use.reply)) if has_result else None,
        )  # fmt: skip
        previous_step = exchange.step


def _ran_git(starts: Sequence[float], answers: Sequence[float], began: float, ended: float) -> bool:
    """Whether git started for a call. Word of that can overtake the call, but not the answer before it."""
    earlier = bisect_right(answers, began)
    return bisect_left(starts, answers[earlier - 1] if earlier else began) < bisect_right(
        starts, ended
    )


def _with_values(
    calls: Iterable[Call],
    uses: Sequence[_Use],
    written: Sequence[FileChange] | None,
    ran_git: Callable[[float, float], bool],
    start: float,
) -> Iterator[Call]:
    """Adds each call's times, result and files. Of calls that overlap, the last has the files of all."""
    waiting, busy_until = deque(sorted(written or (), key=lambda change: change.at)), 0.0
    for call, use, following in zip(calls, uses, [*uses[1:], None], strict=True):
        began, ended = use.rounds[0].exchange.at, max(c.exchange.finished_at for c in use.rounds)
        busy_until, files = max(busy_until, ended), None
        if written is not None and not (following and following.rounds[0].exchange.at < busy_until):
            latest = {}
            while waiting and waiting[0].at <= busy_until:
                latest[waiting[0].path] = _file_after(waiting[0], AnyFile)
                waiting.popleft()
            files = tuple(latest[path] for path in sorted(latest))
        has_result = call.result_shape is not None
        yield call.model_copy(update={
            "at": round(began - start, 3), "ended_at": round(ended - start, 3), "files_after": files,
            "ran_git": ran_git(began, ended),
            "result": results.values_of(jsonrpc.result(use.reply)) if has_result else None,
        })  # fmt: skip


def _files_elsewhere(trace: Trace, written: Sequence[FileChange]) -> tuple[AnyFile, ...] | None:
    """Returns what lay at the paths outside the workspace that the server wrote, and their folders."""
    if not trace.run.watched or trace.run.image_digest:
        return None
    paths = {change.path for change in written if change.path.startswith("/")}
    seen = Seen.load(trace.run.seen.read()).statuses if paths else {}
    folders = {f for path in paths for f in parents(path) if f in seen and seen[f].is_folder}
    files = (file for file in _files_before(trace, paths, AnyFile) if file.type != "absent")
    return (*(AnyFile(path=folder, type="folder") for folder in sorted(folders)), *files)


def _session(trace: Trace, calls: Sequence[mcp.Call], uses: Sequence[_Use]) -> Session:
    run, exchanges, first = trace.run, trace.of_type(Http), uses[0].rounds[0]
    launches = [e for e in exchanges if server_launched_by(e) and e.address == first.session]
    owners = {launch.origin.connection for launch in launches}
    start = min(exchange.at for exchange in (*launches, calls[0].exchange))
    own = [e for e in exchanges if e.origin.owner in owners and (is_http(e) or wire_protocol_of(e))]
    changes = [
        change
        for change in trace.of_type(FileChange)
        if not change.path.startswith("/") and change.written_by != ANOTHER_PROCESS
    ]
    last_step = uses[-1].rounds[-1].exchange.step
    changed = {c.path for c in changes if c.written_by == first.server or c.after_step < last_step}
    steps = {call.exchange.step for call in calls}
    by_server = (c for c in trace.of_type(FileChange) if c.written_by == first.server)
    written = [c for c in by_server if c.after_step in steps] if launches else None
    commands = (command for command in trace.of_type(Command) if command.owner in owners)
    git_starts = sorted(command.at for command in commands if command.path.endswith("/git"))
    answers = sorted(call.exchange.finished_at for call in calls)
    version, capabilities = _protocol(calls, first)
    reached = {place for e in own for place in (e.address, e.address.rpartition(":")[0])}
    made = _calls(trace, uses, changes, Listings(calls))
    session = Session(
        trace=trace.id, protocol_version=version, client_capabilities=capabilities,
        workspace=run.workspace,
        started=round(run.clock_start + start, 3),
        ended=round(run.clock_start + max(event.at for event in trace.events), 3),
        utc_offset=run.utc_offset, git_commit=run.git_commit, variables=_variables(trace, own),
        files_before=_files_before(trace, changed, File),
        calls=tuple(_with_values(made, uses, written, partial(_ran_git, git_starts, answers), start)),
        home=run.environment.get("HOME", ""),
        files_elsewhere=None if written is None else _files_elsewhere(trace, written),
        unwatched=tuple(fact.value for fact in trace.facts("unwatched")),
        written_later=tuple(sorted({c.path for c in changes} - changed)),
        requests=tuple(_outbound(exchange, uses, start) for exchange in own),
        unreachable={
            c.address: c.outcome for c in trace.of_type(Connection)
            if c.owner in owners and c.address not in reached
            and c.outcome in CONNECT_ERRORS | LOOKUP_ERRORS
        },
    )  # fmt: skip
    mentioned = set(placeholders.ANY.findall(json.dumps(session.model_dump()).encode()))
    shapes = {name.decode(): shape for name, shape in shapes_of(trace).items() if name in mentioned}
    return session.model_copy(update={"shapes": shapes})


def _tool(name: str, definition: Json | None, sessions: Sequence[Session]) -> Tool:
    used = [(s.trace, call) for s in sessions for call in s.calls if call.tool == name]
    calls = [call for _, call in used]
    approval: dict[Literal["server", "agent"], bool] = {
        "server": any(call.is_guarded for call in calls),
        "agent": any(call.approved_in_agent for call in calls),
    }
    errors = {call.error for call in calls if call.error}
    later = (call.listed_later.definition for call in calls if call.listed_later)
    if all(call.listed_later for call in calls):
        definition = next(filter(None, later), definition)
    return Tool(
        definition=definition, calls=len(calls), traces=len({trace for trace, _ in used}),
        approval=tuple(who for who, asked in approval.items() if asked),
        result_shape=results.merged(call.result_shape or {} for call in calls),
        errors=tuple(sorted(errors, key=lambda error: (error.message, str(error.code)))),
    )  # fmt: skip


def _choose_server(calls: Sequence[mcp.Call], wanted: str | None) -> str:
    names = sorted({call.server for call in calls if call.method == "tools/call" and call.reply})
    if not names:
        raise InputError("no MCP tool was called in these traces. Record a run that calls one.")
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    problem = f"no tool of `{wanted}` was called" if wanted else "several servers were called"
    raise InputError(f"{problem}. Give --server with one of: {', '.join(names)}.")


def make(traces: Sequence[Trace], server: str | None = None) -> Contract:
    """Returns the traces' contract, which is the same in whatever order they are named."""
    ordered = sorted({t.id: t for t in traces}.values(), key=lambda t: (t.run.created, t.id))
    for trace in ordered:
        if trace.run.role != "recording":
            raise InputError(
                f"{trace.id} comes from a replay, in which no server ran. "
                "Name a recording, or record the run again."
            )
        trust.require(trace)  # checking the contract runs the commands of its servers
        trace.verify()
    found = [
        (trace, [call for call in mcp.calls_in(trace.of_type(Http)) if not call.was_unauthorized])
        for trace in ordered
    ]
    every_call = [call for _, calls in found for call in calls]
    server = _choose_server(every_call, server)
    sessions = []
    offered: dict[str, Json] = {}
    for trace, calls in found:
        by_session = defaultdict(list)
        for call in calls:
            if call.server == server:
                by_session[call.session].append(call)
        sessions += [_session(trace, c, uses) for c in by_session.values() if (uses := _uses(c))]
        for of_session in by_session.values():
            offered |= Listings(of_session).at_start
    used = sorted({call.tool for session in sessions for call in session.calls})
    return Contract(
        format=FORMAT, server=server, traces=tuple(sorted({s.trace for s in sessions})),
        tools={name: _tool(name, offered.get(name), sessions) for name in used},
        unused_tools=tuple(sorted(offered.keys() - used)), sessions=tuple(sessions),
    )  # fmt: skip
