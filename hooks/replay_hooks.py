"""Optional hooks that tell Replay Runner what the wire cannot show.

Outside a recording or a replay they only call your function, and tell the gateway about it if
REPLAY_GATEWAY_URL names one. This module needs only the standard library, and may be copied into
a project.
"""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import enum
import functools
import http.client
import inspect
import json
import os
import random
import re
import sys
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar, overload
from urllib.parse import urlsplit

__all__ = [
    "NotRecorded", "approval", "checkpoint", "episode", "escalation", "metadata", "parser_error",
    "policy_block", "tool",
]  # fmt: skip

_OBJECT_DEPTH = 3
_MADE_FROM_TEXT = ("decimal", "fractions", "datetime", "uuid", "pathlib", "ipaddress")
_NEW_ENTROPY_STREAM = 0x5252
_HOST = "hooks.replay.invalid"
_SIGN_OF_A_SANDBOX = "/.sandbox/run/control.sock"
_GATEWAY_TIMEOUT = 2
_GATEWAY_REST = 10

_run_id: ContextVar[str] = ContextVar("run_id", default="")
_reports: ContextVar[tuple[dict[str, Any], ...]] = ContextVar("reports", default=())
_Function = TypeVar("_Function", bound=Callable[..., Any])


class NotRecorded(RuntimeError):
    """A replay has no result for this call. The function was not run."""


class _Plain:
    """An object that is larger than this one has state outside its attributes."""


@functools.cache
def _is_active() -> bool:
    return os.path.exists(_SIGN_OF_A_SANDBOX)


def _describe(value: Any, depth: int = _OBJECT_DEPTH, within: tuple[Any, ...] = ()) -> Any:
    """As JSON data. Never a repr, which would hold an address that differs in each run."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if (id(value), depth) in within:
        return "<itself>"
    describe = functools.partial(_describe, depth=depth, within=(*within, (id(value), depth)))
    if isinstance(value, dict):
        members = {describe(key): describe(item) for key, item in value.items()}
        if len(members) < len(value):
            raise TypeError("two keys of a dict read the same as JSON. Use strings as keys.")
        return members
    if isinstance(value, (list, tuple)):
        return [describe(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(describe, value), key=str)
    if hasattr(value, "model_dump"):
        is_class = isinstance(value, type)
        return f"<class {value.__qualname__}>" if is_class else value.model_dump(mode="json")
    kinds = type(value).__mro__[:-1]
    is_data = hasattr(value, "__dataclass_fields__")
    if not is_data and any("__str__" in vars(kind) for kind in kinds):
        return str(value)
    slots = (name for kind in kinds for name in vars(kind).get("__slots__", ()))
    names = [*getattr(value, "__dict__", ()), *slots] if depth else []
    fields = {
        name: describe(getattr(value, name, None), depth=depth if is_data else depth - 1)
        for name in names
        if not name.startswith("__")
    }
    return fields or f"<{type(value).__qualname__}>"


def _post(path: str, document: dict[str, Any]) -> dict[str, Any]:
    connection = http.client.HTTPConnection(_HOST, timeout=None)
    try:
        body = json.dumps(_describe(document)).encode()
        connection.request("POST", f"/v1/{path}", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer: dict[str, Any] = json.load(response)
    finally:
        connection.close()
    if response.status != 200:
        raise NotRecorded(answer.get("message", response.reason))
    return answer


class _Gateway:
    """Reports to `replay gateway`. Whatever goes wrong here, the agent does not notice."""

    _resting_until = 0.0

    def __init__(self, url: str) -> None:
        self._url = url
        self._headers = {"Content-Type": "application/json"}
        if run_id := _run_id.get():
            self._headers["X-Replay-Run-Id"] = run_id
        elif tracing := sys.modules.get("opentelemetry.trace"):
            span = tracing.get_current_span().get_span_context()
            if span.is_valid:
                self._headers["traceparent"] = f"00-{span.trace_id:032x}-{span.span_id:016x}-01"

    @classmethod
    def find(cls) -> _Gateway | None:
        url = os.environ.get("REPLAY_GATEWAY_URL")
        return cls(url) if url and not _is_active() else None

    def post(self, path: str, document: Callable[[], dict[str, Any]]) -> Any:
        """Returns the id that a call is given, if any."""
        if time.monotonic() < _Gateway._resting_until:
            return None
        try:
            url, body = urlsplit(self._url), json.dumps(_describe(document())).encode()
            kind = (
                http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            )
            with contextlib.closing(kind(url.netloc, timeout=_GATEWAY_TIMEOUT)) as connection:
                target = f"{url.path.rstrip('/')}/hooks/v1/{path}"
                connection.request("POST", target, body, self._headers)
                return json.load(connection.getresponse()).get("id")
        except ConnectionError:
            return None
        except OSError:  # it does not answer, and every further call would wait as long
            _Gateway._resting_until = time.monotonic() + _GATEWAY_REST
        except Exception:
            return None

    def finish(self, call_id: Any, result: Any, error: BaseException | None = None) -> None:
        def report() -> Any:
            try:
                outcome = _outcome(result) if error is None else {"error": _failure(error)}
                return json.loads(json.dumps(_describe({"id": call_id, **outcome})))
            except Exception:  # the gateway marks a gap
                return {"id": call_id}

        if call_id is not None:
            self.post("result", report)

    def call(
        self, path: str, document: Callable[[], dict[str, Any]], run: Callable[[], Any]
    ) -> Any:
        call_id = self.post(path, document)
        try:
            result = run()
        except BaseException as error:
            self.finish(call_id, None, error)
            raise
        self.finish(call_id, result)
        return result

    async def call_async(
        self, path: str, document: Callable[[], dict[str, Any]], run: Callable[[], Any]
    ) -> Any:
        call_id = await _on_own_thread(self.post, path, document)
        try:
            result = await run()
        except BaseException as error:
            self.finish(call_id, None, error)  # a cancelled task cannot wait
            raise
        await _on_own_thread(self.finish, call_id, result)
        return result


@contextlib.contextmanager
def episode(run_id: str | None) -> Iterator[None]:
    """Names the gateway's episode for the hooks inside. An exception marks it as failed."""
    token = _run_id.set(str(run_id or ""))
    gateway, error = _Gateway.find(), ""
    try:
        yield
    except BaseException as raised:
        is_exit = isinstance(raised, SystemExit) and not raised.code
        error = "" if is_exit or isinstance(raised, GeneratorExit) else type(raised).__name__
        raise
    finally:
        with contextlib.suppress(ValueError):  # a generator may end in another context
            _run_id.reset(token)
        if gateway:
            gateway.post("end", lambda: {"error": error})


def _rebuilt(error: dict[str, Any]) -> BaseException:
    """Of the recorded type, where that is loaded. Its constructor is not run."""
    kind: Any = sys.modules.get(error.get("module", ""), builtins)
    for name in error["type"].split("."):
        kind = getattr(kind, name, None)
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        kind = type(error["type"].rpartition(".")[2], (Exception,), {})
    exception: BaseException = kind.__new__(kind)
    exception.args = tuple(error.get("args", ()))
    vars(exception).update(error.get("attributes", {}))
    try:
        if str(exception) == error["message"]:
            return exception
    except Exception:  # its __str__ needs state that JSON could not hold
        pass
    members = {"__str__": lambda _: error["message"], "__module__": kind.__module__}
    twin: Any = type(kind.__name__, (kind,), members)
    stand_in: BaseException = twin.__new__(twin)
    stand_in.args = exception.args
    vars(stand_in).update(vars(exception))
    return stand_in


class _Console:
    """Notes what a hooked function prints and reads, since a replay must do the same for it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Any:
        return iter(self.readline, "")

    def write(self, text: str) -> Any:
        for report in _reports.get():
            report["printed"] = report.get("printed", "") + text
        return self._stream.write(text)

    def readline(self, *size: int) -> Any:
        for report in _reports.get():
            report["lines_read"] = report.get("lines_read", 0) + 1
        return self._stream.readline(*size)


def _leave_draws_behind() -> None:
    """What the agent draws next must not depend on whether the function ran."""
    with contextlib.suppress(OSError):
        os.getrandom(0, _NEW_ENTROPY_STREAM)


def _other_callers() -> dict[str, Any]:
    """Those whose requests are surely not this function's."""
    others: dict[str, Any] = {"main_thread": threading.current_thread() != threading.main_thread()}
    with contextlib.suppress(RuntimeError):
        names = (task.get_name() for task in asyncio.all_tasks() - {asyncio.current_task()})
        others["tasks"] = sorted(int(name[5:]) for name in names if re.fullmatch(r"Task-\d+", name))
    return others


@contextlib.contextmanager
def _reporting(call_id: int) -> Iterator[dict[str, Any]]:
    for name in ("stdin", "stdout"):
        if getattr(sys, name) and not isinstance(getattr(sys, name), _Console):
            setattr(sys, name, _Console(getattr(sys, name)))
    report: dict[str, Any] = {"id": call_id, "beside": _other_callers()}
    token = _reports.set((*_reports.get(), report))
    state = random.getstate()

    def finish(**more: Any) -> None:
        if random.getstate() != state:
            more["random"] = random.getstate()
        _post("result", report | more)

    try:
        yield report
    except Exception as error:
        finish(error=_failure(error))
        raise
    else:
        finish()
    finally:
        _reports.reset(token)
        _leave_draws_behind()


def _recorded_value(answer: dict[str, Any]) -> Any:
    _leave_draws_behind()
    if "random" in answer:
        version, words, gauss = answer["random"]
        random.setstate((version, tuple(words), gauss))
    print(answer.get("printed", ""), end="")
    for _ in range(answer.get("lines_read", 0)):
        sys.stdin.readline()
    if "error" in answer:
        raise _rebuilt(answer["error"])
    try:
        return _typed(answer["result"], answer.get("types"))
    except Exception as error:
        raise NotRecorded(
            f"a replay cannot make this function's result again ({type(error).__name__}: {error}). "
            "Have it return JSON data, a dataclass or a pydantic model, and record again."
        ) from None


def _failure(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    return {
        "type": kind.__qualname__,
        "module": kind.__module__,
        "message": str(error),
        "args": error.args,
        "attributes": vars(error),
    }


def _members(value: Any, described: Any) -> tuple[str, list[Any]]:
    """Says how a replay makes this value again, and from which parts, in the order of `described`."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return f"member {value.name}", []
    if isinstance(value, dict) and kind.__module__ in ("builtins", "collections"):
        return "pairs" if kind in (dict, OrderedDict, Counter) else "", [*value, *value.values()]
    if kind in (list, tuple) or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return "items", list(value)
    if kind in (set, frozenset):
        return "items", sorted(value, key=lambda item: str(_describe(item)))
    if hasattr(kind, "model_validate_json"):
        return "model", []
    if isinstance(described, dict) and not isinstance(value, dict):
        has_all = (
            hasattr(value, "__dataclass_fields__") or kind.__basicsize__ <= _Plain.__basicsize__
        )
        return "attributes" if has_all else "", [getattr(value, name, None) for name in described]
    return "text" if kind.__module__.partition(".")[0] in _MADE_FROM_TEXT else "", []


def _types(value: Any, described: Any) -> Any:
    """Returns what JSON loses of a value, or None if it loses nothing."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return None
    way, parts = _members(value, described)
    if way == "pairs":
        described = [*map(_describe, value), *described.values()]
    elif way == "attributes":
        described = list(described.values())
    inner = [_types(*pair) for pair in zip(parts, described)] if way and parts else []
    has_other_keys = way == "pairs" and not all(type(key) is str for key in value)
    if kind in (list, dict) and not (any(inner) or has_other_keys):
        return None
    keys = described[: len(value)] if has_other_keys else None
    return [kind.__module__, kind.__qualname__, way, inner, keys]


def _typed(data: Any, types: Any) -> Any:
    """Makes a value again from its JSON data and its `_types`."""
    if not types:
        return data
    module, name, way, inner, keys = types
    kind: Any = functools.reduce(getattr, name.split("."), sys.modules[module])
    if way.startswith("member "):
        return getattr(kind, way.partition(" ")[2])
    if way == "text":
        return getattr(kind, "fromisoformat", kind)(data)
    if way == "model":
        return kind.model_validate_json(json.dumps(data))
    listed = [*(keys or data), *data.values()] if way == "pairs" else data
    parts = list(map(_typed, data.values() if way == "attributes" else listed, inner))
    if not way or len(parts) != len(listed):
        raise TypeError(name)
    if way == "items":
        return getattr(kind, "_make", kind)(parts)
    if way == "pairs":
        return kind(dict(zip(parts, parts[len(data) :])))
    made = object.__new__(kind)
    for attribute, part in zip(data, parts):
        object.__setattr__(made, attribute, part)
    return made


def _outcome(result: Any) -> dict[str, Any]:
    described = _describe(result)
    types = _types(result, described)
    return {"result": json.loads(json.dumps(described)), **({"types": types} if types else {})}


def _any_outcome(result: Any) -> dict[str, Any]:
    """Describes a result for a recording, whose agent must get it even if JSON cannot hold it."""
    try:
        return _outcome(result)
    except Exception:
        kind = type(result)
        return {"result": None, "types": [kind.__module__, kind.__qualname__, "", [], None]}


def _intercepted(function: _Function, path: str, describe: Callable[..., dict[str, Any]]) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if gateway := _Gateway.find():
            parts = (functools.partial(each, *args, **kwargs) for each in (describe, function))
            return gateway.call(path, *parts)
        if not _is_active():
            return function(*args, **kwargs)
        answer = _post(path, describe(*args, **kwargs))
        if not answer["run"]:
            return _recorded_value(answer)
        with _reporting(answer["id"]) as report:
            report |= _any_outcome(result := function(*args, **kwargs))
        return result

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if gateway := _Gateway.find():
            parts = (functools.partial(each, *args, **kwargs) for each in (describe, function))
            return await gateway.call_async(path, *parts)
        if not _is_active():
            return await function(*args, **kwargs)
        # On a thread, because a replay may hold this answer until other tasks have gone on.
        answer = await _on_own_thread(_post, path, describe(*args, **kwargs))
        if not answer["run"]:
            return _recorded_value(answer)
        with _reporting(answer["id"]) as report:
            report |= _any_outcome(result := await function(*args, **kwargs))
        return result

    return call_async if inspect.iscoroutinefunction(function) else call


async def _on_own_thread(function: Callable[..., Any], *args: Any) -> Any:
    """The loop's shared pool is small, and held calls could fill it."""
    pool = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, function, *args)
    finally:
        pool.shutdown(wait=False)


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(*, name: str | None = None, guarded: bool = False) -> Callable[[_Function], _Function]: ...
def tool(function: Any = None, /, *, name: str | None = None, guarded: bool = False) -> Any:
    """Records a function's calls. A replay returns the recorded result, and does not run it.

    A `guarded` tool needs a granted `approval` of its name first.
    """
    if function is None:
        return functools.partial(tool, name=name, guarded=guarded)
    signature = inspect.signature(function)

    def describe(*args: Any, **kwargs: Any) -> dict[str, Any]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {k: v for k, v in bound.arguments.items() if k not in ("self", "cls")}
        return {"name": name or function.__name__, "arguments": arguments, "guarded": guarded}

    return _intercepted(function, "tool", describe)


def approval(action: str, ask: Callable[[], Any], *, arguments: Any = None, actor: str = "") -> Any:
    """Whether `action` may go ahead. A replay gives the recorded decision, and does not ask.

    `ask` returns whether it is approved, or that and who decided. If `ask` is a coroutine function,
    await the result.
    """

    def decision(answer: Any) -> dict[str, Any]:
        # A hooked tool's pair is a list where the trace has no types for it.
        is_listed = isinstance(answer, list) and len(answer) == 2 and isinstance(answer[0], bool)
        approved, who = answer if is_listed or isinstance(answer, tuple) else (answer, actor)
        if inspect.isawaitable(approved):
            raise TypeError(
                f"nobody has approved {action!r}, since `ask` gave something to await. "
                "Make `ask` an `async def` function, and await the approval."
            )
        return {"approved": bool(approved), "actor": who}

    def describe() -> dict[str, Any]:
        return {"name": action, "arguments": arguments}

    async def decide_async() -> dict[str, Any]:
        return decision(await ask())

    async def approved_async() -> Any:
        return (await _intercepted(decide_async, "approval", describe)())["approved"]

    if inspect.iscoroutinefunction(ask):
        return approved_async()
    return _intercepted(lambda: decision(ask()), "approval", describe)()["approved"]


def _note(kind: str, name: str, details: Any) -> None:
    if gateway := _Gateway.find():
        gateway.post(kind, lambda: {"name": name, "details": details})
    if not _is_active():
        return
    try:
        _post(kind, {"name": name, "details": details})
    except NotRecorded:  # the verdict has it, and the agent has no need of an answer
        return


def checkpoint(name: str, state: Any = None) -> None:
    """A replay must reach it with the same state."""
    _note("checkpoint", name, state)


def policy_block(policy: str, details: Any = None) -> None:
    _note("policy_block", policy, details)


def parser_error(message: str, details: Any = None) -> None:
    _note("parser_error", message, details)


def escalation(reason: str, details: Any = None) -> None:
    """The agent hands the task to a person."""
    _note("escalation", reason, details)


def metadata(**fields: Any) -> None:
    """Audit fields such as `session_id`. They are kept, and not compared."""
    _note("metadata", "", fields)
