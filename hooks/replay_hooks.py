"""Optional hooks that tell Replay Runner what the wire cannot show.

Outside a recording or a replay they only call your function, and tell the gateway about it if
REPLAY_GATEWAY_URL names one. This module needs only the standard library, and may be copied into
a project.
"""

from __future__ import annotations

import array
import asyncio
import builtins
import contextlib
import dis
import enum
import functools
import gc
import hashlib
import http.client
import inspect
import io
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
import weakref
import zlib
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import islice
from types import (
    BuiltinFunctionType,
    CodeType,
    CoroutineType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeVar, overload
from urllib.parse import urlsplit

__all__ = [
    "NotRecorded", "approval", "checkpoint", "episode", "escalation", "metadata", "parser_error",
    "policy_block", "tool",
]  # fmt: skip

_VERSION = 3
_OBJECT_DEPTH = 3
"""Of a result, and of the arguments in version 1."""
_MOST_BYTES = 4 << 20
_MOST_LEVELS = 40
_MOST_LISTED = 5000
_MOST_PROBED = 200
_CLIENT_DEPTH = 4
_CLASS = "<class>"
_SCALARS = (str, int, float, bool, bytes, type(None))
_STANDARD_LIBRARY = os.path.dirname(contextlib.__file__) + os.sep
_OF_DATA_CLASSES = frozenset(
    ["__dataclass_fields__", "__attrs_attrs__", "model_dump", "__fields__"]
)
_OF_RESOURCES = frozenset([
    "_asyncio", "_contextvars", "_ctypes", "_io", "_queue", "_random", "_socket", "_ssl", "_thread",
    "asyncio", "concurrent", "logging", "mmap", "multiprocessing", "os", "queue", "select",
    "selectors", "sqlite3", "ssl", "subprocess", "tempfile", "threading", "weakref",
])  # fmt: skip
_VIEWS = re.compile(r"mappingproxy|dict_\w+|(list|tuple|set)_\w*iterator|map|filter|zip")
_DESTINATION = re.compile(
    r"(^|_)(ur[il]|host(name)?|port|endpoint|dsn|region(_name)?|db(name)?|database|bucket"
    r"|user(name)?|account|project|organization|namespace|path)$"
)
_SENT_WITH_EACH = re.compile(r"_?(?:(?:default|custom|extra)_|add)?(headers|params|query)")
# These follow from a library's version, or from the request.
_NOISY_HEADER = re.compile(
    r"accept-encoding|connection|date|traceparent|tracestate|baggage|x-stainless-.*|x-fern-.*"
    r"|.*(user-agent|api-client|request-id|correlation-id|sdk-version|client-version)"
)
_CREDENTIAL = re.compile(r"auth|key|token|secret|cookie|pass|sig|session|credential|jwt|csrf|xsrf")
_OF_A_CLOCK = re.compile(
    r"(^|_)(time|at|since|until|deadline|start(ed)?|began|t0|(time)?stamp|expir(es|y)|elapsed"
    r"|last_(call(ed)?|request|refill|check(ed)?|seen|used|updated?|run))$"
)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}")
_SOME_ADDRESSES = id(object()), id(type("OnTheHeap", (), {})), threading.get_ident()
_NEAR = 1 << 34
_CHANGES_A_FILE = frozenset([
    "open", "os.chmod", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink",
    "os.truncate", "sqlite3.connect",
])  # fmt: skip
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MADE_FROM_TEXT = ("decimal", "fractions", "datetime", "uuid", "pathlib", "ipaddress")
_NEW_ENTROPY_STREAM = 0x5252
_HOST = "hooks.replay.invalid"
_SIGN_OF_A_SANDBOX = "/.sandbox/run/control.sock"
_GATEWAY_TIMEOUT = 2
_GATEWAY_REST = 10

_run_id: ContextVar[str] = ContextVar("run_id", default="")
_reports: ContextVar[tuple[dict[str, Any], ...]] = ContextVar("reports", default=())
_Function = TypeVar("_Function", bound=Callable[..., Any])

_own_packages = {"__main__"}
"""Those with a hooked tool. They are the agent's own code, even where they are installed."""
_lock = threading.RLock()
_changed: dict[int, tuple[Any, dict[Any, _Change]]] = {}
"""By an object's id: what keeps track of its life, and what hooked functions changed in it."""
_changing: list[_Call] = []
_running: dict[int, dict[str, Any]] = {}
"""The reports of the calls that run now in a recording."""
_started_by: dict[int, int] = {}
_said: dict[tuple[str, int], int] = {}
_local = threading.local()


class NotRecorded(RuntimeError):
    """A replay has no result for this call. The function was not run."""


class _Plain:
    """An object that is larger than this one has state outside its attributes."""


@functools.cache
def _is_active() -> bool:
    return os.path.exists(_SIGN_OF_A_SANDBOX)


def _describe(value: Any, depth: int = _OBJECT_DEPTH, within: tuple[Any, ...] = ()) -> Any:
    """A result as JSON data. Never a repr, which would hold an address that differs in each run."""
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


# What a call is given. None of the agent's code runs here: no property, `__str__` or iterator.


class _Holder:
    """A container or an object, as it was at one moment. A member is a `_Holder` or a JSON scalar.

    A key is an index, a name, or a tuple where the member has no place of its own, as in a set.
    """

    __slots__ = ("id", "is_list", "members", "name")

    def __init__(self, identity: Any, name: str = "", is_list: bool = False) -> None:
        self.id, self.name, self.is_list = identity, name, is_list
        self.members: dict[Any, Any] = {}


class _Class:
    """How the objects of one class are read."""

    def __init__(self, kind: type) -> None:
        self.name, self.bases = kind.__qualname__, kind.__mro__
        self.packages = [str(base.__module__).partition(".")[0] for base in self.bases]
        names = {name: part for base in reversed(self.bases) for name, part in vars(base).items()}
        self.slots = {n: part for n, part in names.items() if type(part) is MemberDescriptorType}
        stores = (vars(base).get("__dict__") for base in self.bases)
        native = (GetSetDescriptorType, MemberDescriptorType)
        self.store = next((store for store in stores if type(store) in native), None)
        self.has_native_text = type(names["__str__"]) is type(object.__str__) and (
            names["__str__"] is not object.__str__
        )
        self.fields = names.get("_fields") if issubclass(kind, tuple) else None
        self.is_data = not _OF_DATA_CLASSES.isdisjoint(names)
        self.is_resource = not _OF_RESOURCES.isdisjoint(self.packages)
        module = sys.modules.get(kind.__module__)
        file = str(vars(module).get("__file__")) if type(module) is ModuleType else ""
        is_installed = file == "None" or "-packages/" in file or file.startswith(_STANDARD_LIBRARY)
        self.is_own = self.packages[0] in _own_packages or not is_installed

    def attributes(self, value: Any) -> dict[str, Any]:
        found = dict(self.store.__get__(value)) if self.store else {}
        for name, slot in self.slots.items():
            with contextlib.suppress(AttributeError):  # it is not set
                found[name] = slot.__get__(value)
        for name in ("__pydantic_extra__", "__pydantic_private__"):
            found |= found.get(name) or {}
        return {n: part for n, part in found.items() if type(n) is str and not n.startswith("__")}


def _plain_text(value: Any) -> str:
    if issubclass(type(value), str):
        return str.__str__(value)
    if type(value) is bytes:
        return value.decode("latin-1")
    return str(value) if type(value) in _SCALARS else f"<{type(value).__qualname__}>"


def _is_version_3() -> bool:
    """Whether to describe a client's headers and a lambda's values, which earlier traces lack."""
    return not _is_active() or _version() > 2


def _digest(data: str | bytes) -> str:
    data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return f"<{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()}>"


def _text(data: Any) -> str:
    return json.dumps(data, sort_keys=True)


def _short(text: str) -> str:
    text = _ADDRESS.sub(" at <address>", text) if " at 0x" in text else text
    return _digest(text) if len(text) > _MOST_BYTES else text


def _number(number: int) -> int | str:
    if number.bit_length() > 10_000:  # Python refuses to spell it in decimal
        return _digest(hex(number))
    is_near = number > _NEAR and any(abs(number - place) < _NEAR for place in _SOME_ADDRESSES)
    return "<address>" if is_near and not number % 8 else number


def _is_a_reading(name: str, value: Any) -> bool:
    """Whether an attribute holds a time on the monotonic clock, which has no origin to judge it by."""
    is_fine = type(value) is float and 1 < value < 1e9 and round(value, 4) != value
    return is_fine and bool(_OF_A_CLOCK.search(name))


class _Snapshot:
    """All that can be reached from a value. It is read without recursion, each object once."""

    def __init__(self, value: Any) -> None:
        self.holders: dict[Any, _Holder] = {}
        self.objects: dict[Any, Any] = {}
        self._classes: dict[int, _Class] = {}
        self._unread: list[tuple[_Holder, Any]] = []
        self.root = self._part(value)
        while self._unread:
            holder, value = self._unread.pop()
            with contextlib.suppress(Exception):  # it is then known by its class alone
                holder.members = self._members(holder, value)

    def _class(self, value: Any) -> _Class:
        key = id(type(value))
        return self._classes.get(key) or self._classes.setdefault(key, _Class(type(value)))

    def _part(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return _short(value)
        if value is None or kind is float or kind is bool:
            return value
        if kind is int:
            return _number(value)
        key = id(value)
        if key not in self.holders:
            is_plain = kind is dict or kind is list
            try:
                if not is_plain and (scalar := self._scalar(value)) is not None:
                    return scalar
            except Exception:
                return f"<{kind.__qualname__}>"
            is_list = issubclass(kind, (list, tuple, set, frozenset, deque))
            name = "" if is_list or issubclass(kind, dict) else kind.__qualname__
            self.holders[key], self.objects[key] = _Holder(key, name, is_list), value
            self._unread.append((self.holders[key], value))
        return self.holders[key]

    def _scalar(self, value: Any) -> Any:
        """Returns the scalar that stands for a value, or None if it has members."""
        kind, about = type(value), self._class(value)
        for base, convert in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
            if issubclass(kind, base):
                return self._part(convert(value))
        if issubclass(kind, enum.Enum):
            return f"{kind.__name__}.{value._name_ or value._value_}"
        if issubclass(kind, bytes):
            return _of_bytes(value)
        if issubclass(kind, type):
            return f"<class {value.__qualname__}>"
        if kind in (FunctionType, BuiltinFunctionType, GeneratorType, CoroutineType):
            return None if _nameless_code(value) and _is_version_3() else _of_function(value)
        if issubclass(kind, ModuleType):
            return f"<module {about.store and about.store.__get__(value).get('__name__')}>"
        for ancestor, package in zip(about.bases, about.packages):
            if package in _MADE_FROM_TEXT:
                return _short(ancestor.__str__(value))  # type: ignore[call-arg]
        # Such a class is there to keep its value out of logs.
        return f"<{about.name}>" if "Secret" in about.name and not about.is_own else None

    def _members(self, holder: _Holder, value: Any) -> dict[Any, Any]:
        kind, part = type(value), self._part
        members: dict[Any, Any] = {}
        if issubclass(kind, dict):
            for key, item in list(dict.items(value)):
                name = key if type(key) is str else part(key)
                name = name if isinstance(name, (str, _Holder)) else _text(name)
                if isinstance(name, str) and name not in members:
                    members[name] = part(item)
                else:  # JSON has no name for it
                    members[id(key),] = entry = _Holder((holder.id, id(key)), is_list=True)
                    entry.members = {0: name, 1: part(item)}
        elif issubclass(kind, (set, frozenset)):
            items = list((set if issubclass(kind, set) else frozenset).__iter__(value))
            for item in map(part, items):
                members[item.id if isinstance(item, _Holder) else _text(item),] = item
        elif holder.is_list:
            base: Any = next(base for base in (list, tuple, deque) if issubclass(kind, base))
            members = dict(enumerate(map(part, list(base.__iter__(value)))))
        else:
            named = self._attributes(value).items()
            return {n: "<clock reading>" if _is_a_reading(n, v) else part(v) for n, v in named}
        if kind is not dict and kind is not list and self._class(value).is_own:
            members |= {f".{n}": part(v) for n, v in self._class(value).attributes(value).items()}
        return members

    def _attributes(self, value: Any) -> dict[str, Any]:
        kind, about = type(value), self._class(value)
        if kind in (FunctionType, GeneratorType):
            return {"<code>": _of_function(value), **_values_in(value)}
        if kind is MethodType:
            return {"method": value.__func__, "of": value.__self__}
        if kind in (io.BytesIO, io.StringIO):
            return {"content": value.getvalue()}
        if kind in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom):
            return {"name": value.name} if isinstance(value.name, str) else {}
        if issubclass(kind, (bytearray, memoryview, array.array)):
            return {"content": memoryview(value).tobytes()}
        if about.packages[0] == "numpy" and hasattr(kind, "tolist"):
            is_listed = value.size < _MOST_LISTED or value.dtype.hasobject
            content = repr(value.tolist()) if is_listed else _digest(value.tobytes())
            return {"shape": f"{value.dtype} {value.shape}", "content": content}
        if about.packages[0] == "pandas" and hasattr(kind, "to_csv"):
            return {"content": value.to_csv()}
        if about.packages[0] == "builtins" and _VIEWS.fullmatch(about.name):
            return {f"of {n}": source for n, source in enumerate(gc.get_referents(value))}
        found = about.attributes(value)
        if issubclass(kind, BaseException):
            found["args"] = vars(BaseException)["args"].__get__(value)
        if about.is_resource:
            return {n: v for n, v in found.items() if about.is_own and not n.startswith("_")}
        if about.is_own or kind in (functools.partial, SimpleNamespace):
            return found
        if about.is_data:  # its private parts are not in a result that a replay makes again
            return {name: part for name, part in found.items() if not name.startswith("_")}
        if not found and about.has_native_text:
            return {"text": str(value)}
        if self._holds_a_resource(found):
            return self._settings(found)
        return {name: part for name, part in found.items() if "cache" not in name}

    def _named_parts(self, value: Any) -> dict[Any, Any]:
        """The first few parts of a dict or of a library's object."""
        about = self._class(value)
        if issubclass(type(value), dict):
            return dict(list(islice(dict.items(value), _MOST_PROBED)))
        if type(about.fields) is tuple:
            return dict(zip(about.fields, tuple.__iter__(value)))
        if about.is_own or about.is_resource or about.packages[0] == "builtins":
            return {}
        return {} if issubclass(type(value), type) else about.attributes(value)

    def _holds_a_resource(self, attributes: dict[str, Any]) -> bool:
        parts = list(attributes.values())
        for part in islice(parts, _MOST_PROBED):  # which grows meanwhile
            if self._class(part).is_resource:
                return True
            parts += (p for p in self._named_parts(part).values() if type(p) not in _SCALARS)
        return False

    def _settings(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """What says where a client leads. The rest changes as it is used, and by whom."""
        found = {n: v for n, v in attributes.items() if n[:1] != "_" and type(v) in (str, bool)}
        level, seen = [("", attributes)], set()
        for _ in range(_CLIENT_DEPTH):
            named = [(at, n, v) for at, parts in level for n, v in parts.items() if type(n) is str]
            level = []
            for at, name, value in named:
                if type(value) not in _SCALARS and id(value) not in seen:
                    seen.add(id(value))
                    level.append((f"{at}{name}/", self._named_parts(value)))
                is_plain = type(value) in (str, int) or issubclass(type(value), os.PathLike)
                if is_plain and _DESTINATION.search(name):
                    found[at + name] = value
                if (sent := _SENT_WITH_EACH.fullmatch(name)) and _is_version_3():
                    found |= {f"{at}{sent[1]}/{n}": v for n, v in self._sent(value).items()}
        return found

    def _sent(self, value: Any) -> dict[str, str]:
        """A client's headers or query. Of a credential, which may be rotated, only its presence."""
        found: dict[str, list[str]] = {}
        for name, text in self._pairs(value):
            if not _NOISY_HEADER.fullmatch(name := name.lower()):
                found.setdefault(name, []).append("" if _CREDENTIAL.search(name) else text)
        return {name: ", ".join(texts) for name, texts in found.items()}

    def _pairs(self, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
        """Yields the names and values in a dict, a list of rows, or a library's class around one."""
        kind, about = type(value), self._class(value)
        rows: list[Any] = []
        if issubclass(kind, dict):
            rows = [
                (name, *items) if type(items) in (list, tuple) else (name, items)
                for name, items in list(dict.items(value))
            ]
        elif kind in (list, tuple):
            rows = list(value)
        elif about.packages[0] == "multidict":
            rows = list(value.items())
        elif not (about.is_own or depth):
            for part in about.attributes(value).values():
                yield from self._pairs(part, 1)
        for row in (row for row in rows if type(row) is tuple and row):
            name, *texts = (_plain_text(part) for part in row)
            # Where case does not count, a row has its name twice.
            yield name, ", ".join(texts[len(texts) > 1 and texts[0].lower() == name.lower() :])

    def paths(self) -> dict[Any, list[Any]]:
        """For each holder, its parent's id and its key there."""
        found: dict[Any, list[Any]] = {self.root.id: []}
        waiting = [self.root]
        for holder in waiting:
            for key, part in holder.members.items():
                if isinstance(part, _Holder) and part.id not in found and type(key) is not tuple:
                    found[part.id] = [holder.id, key]
                    waiting.append(part)
        return found


def _of_code(code: CodeType) -> str:
    """Returns a digest of what code does, in which its place and its variables' names have no part."""
    constants = [
        _of_code(each) if isinstance(each, CodeType)
        else sorted(map(repr, each)) if isinstance(each, frozenset) else each
        for each in code.co_consts
    ]  # fmt: skip
    return f"{zlib.crc32(repr((code.co_code, code.co_names, constants)).encode()):08x}"


def _nameless_code(function: Any) -> CodeType | None:
    """Returns the code of a lambda or a generator expression, which is written in the call."""
    code = (
        function.gi_code if type(function) is GeneratorType else getattr(function, "__code__", None)
    )
    return code if code and code.co_name.startswith("<") else None


def _of_function(function: Any) -> str:
    digest = f" {_of_code(code)}" if (code := _nameless_code(function)) else ""
    return f"<{type(function).__name__} {function.__qualname__}{digest}>"


def _values_in(function: Any) -> dict[str, Any]:
    """Returns the values that a lambda or a generator expression uses, by place, as names may change."""
    if not (code := _nameless_code(function)):
        return {}
    found: dict[str, Any] = {}
    if type(function) is GeneratorType:
        frame = function.gi_frame
        found, outer = (dict(frame.f_locals), frame.f_globals) if frame else ({}, {})
    else:
        outer, defaults = function.__globals__, function.__defaults__ or ()
        found |= zip(reversed(code.co_varnames[: code.co_argcount]), reversed(defaults))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it is not set yet
                found[name] = cell.cell_contents
    read = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    found |= {name: outer[name] for name in read if name in outer}
    # Without its name, nothing would tell a secret or a reading of the clock.
    return {
        f"<{place}>": value
        for place, (name, value) in enumerate(found.items())
        if not (
            _is_a_reading(name, value)
            or (_CREDENTIAL.search(name.lower()) and type(value) is not int)
        )
    }


def _of_bytes(data: bytes) -> str:
    try:  # as text where it is text, so that a secret in it is redacted
        return _short(f"<bytes> {bytes.decode(data)}")
    except UnicodeDecodeError:
        return _digest(data)


class _Shown(NamedTuple):
    data: Any
    size: int
    height: int = 0


class _Change(NamedTuple):
    """What a hooked function did to one member. None stands for its absence."""

    before: _Shown | None
    left: str | None
    """As JSON."""


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, _Holder):
        return isinstance(other, _Holder) and one.id == other.id
    return type(one) is type(other) and one == other


class _Description:
    """A snapshot as JSON data, less the changes that hooked functions have made.

    A replay does not make those changes. So a member that is still as a function left it is
    described as it was before, in a recording and in its replays alike.
    """

    def __init__(self, snapshot: _Snapshot) -> None:
        self._done: dict[Any, _Shown] = {}
        self._far: dict[Any, int] = {}
        self.members: dict[Any, dict[Any, _Shown]] = {}
        """By holder, as they are described."""
        self.undone: dict[Any, dict[Any, _Shown | None]] = {}
        """By holder, the members that are described as they were, as they really are."""
        self.data = self._of(snapshot.root, 0).data

    def _of(self, part: Any, depth: int) -> _Shown:
        if type(part) is not _Holder:
            return _Shown(part, len(part) + 4 if type(part) is str else 8)
        if part.id not in self._done:
            if depth > _MOST_LEVELS:
                return _Shown(self._digest_of_far(part), 100)
            self._done[part.id] = _Shown("<itself>", 10)
            members = {key: self._of(member, depth + 1) for key, member in part.members.items()}
            for key, change in _changes_to(part.id).items():
                now = members.get(key)
                if (now and _text(now.data)) == change.left:
                    self.undone.setdefault(part.id, {})[key] = members.pop(key, None)
                    members |= {key: change.before} if change.before else {}
            self.members[part.id] = members
            self._done[part.id] = _joined(part, _bounded(members), may_shrink=depth > 1)
        return self._done[part.id]

    def _digest_of_far(self, start: _Holder) -> str:
        def numbered(part: Any) -> Any:
            if type(part) is not _Holder:
                return part
            if part.id not in self._far:
                self._far[part.id] = len(self._far)
                waiting.append(part)
            return [self._far[part.id]]

        waiting: list[_Holder] = []
        rows = [numbered(start)]
        for holder in waiting:
            members = dict(holder.members)
            for key, (before, left) in _changes_to(holder.id).items():
                now = members.get(key)
                if not isinstance(now, _Holder) and left == (
                    _text(now) if key in members else None
                ):
                    members.pop(key, None)
                    members |= {key: before.data} if before else {}
            pairs = (["" if type(k) is tuple else k, numbered(v)] for k, v in members.items())
            rows.append([holder.name, *sorted(map(_text, pairs))])
        return _digest(_text(rows))


def _shrunk(shown: _Shown) -> _Shown:
    return _Shown(_digest(_text(shown.data)), 100)


def _bounded(members: dict[Any, _Shown]) -> dict[Any, _Shown]:
    """Puts digests in place of the largest members, so that the others stay readable."""
    over = sum(member.size for member in members.values()) - _MOST_BYTES
    large = [k for k, m in members.items() if m.size > _MOST_BYTES // 64 or m.height > _MOST_LEVELS]
    members = dict(members) if large else members
    for key in sorted(large, key=lambda key: (-members[key].size, str(key))):
        if over > 0 or members[key].height > _MOST_LEVELS + 2:
            over -= members[key].size - 100
            members[key] = _shrunk(members[key])
    return members


def _joined(holder: _Holder, members: dict[Any, _Shown], *, may_shrink: bool) -> _Shown:
    named = {key: member.data for key, member in members.items() if type(key) is str}
    others = sorted((m.data for key, m in members.items() if type(key) is tuple), key=_text)
    data: Any = named | ({"<others>": others} if others else {})
    if holder.is_list:
        data = [members[key].data for key in sorted(key for key in members if type(key) is int)]
        data += [*others, named] if named else others
    elif holder.name:
        data = {**data, _CLASS: holder.name} if data else f"<{holder.name}>"
    size = 2 + sum(map(len, named)) + sum(member.size for member in members.values())
    shown = _Shown(data, size, 1 + max((member.height for member in members.values()), default=0))
    return _shrunk(shown) if may_shrink and size > 2 * _MOST_BYTES else shown


def _without_classes(data: Any, path: str, classes: dict[str, str]) -> Any:
    """Moves the names of classes aside, so that an object reads like the dict of its attributes."""
    if type(data) is list:
        return [
            _without_classes(item, f"{path}/{n}", classes) if type(item) in (list, dict) else item
            for n, item in enumerate(data)
        ]
    if type(data) is not dict:
        return data
    if _CLASS in data:
        classes[path[1:]] = data[_CLASS]
    return {k: _without_classes(v, f"{path}/{k}", classes) for k, v in data.items() if k != _CLASS}


def _changes_to(identity: Any) -> dict[Any, _Change]:
    return _changed[identity][1] if identity in _changed else {}


def _note_change(value: Any, key: Any, change: _Change) -> None:
    if id(value) not in _changed:
        try:
            kept: Any = weakref.ref(value)
        except TypeError:
            kept = [value]
        _changed[id(value)] = kept, {}
    _changed[id(value)][1][key] = change


def _snapshot(value: Any) -> _Snapshot:
    """Takes a snapshot, and notes what the running functions have changed in it. Needs `_lock`."""
    for identity, (kept, _) in list(_changed.items()):
        # Two references are the list's and the argument's.
        if sys.getrefcount(kept[0]) <= 2 if type(kept) is list else kept() is None:
            del _changed[identity]
    snapshot = _Snapshot(value)
    for call in list(_changing):
        call.note_changes(snapshot)
    return snapshot


class _Call:
    """A hook's event, and the changes that its function makes to the objects that it is given."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._before: dict[Any, _Holder] = {}
        self._touched: dict[tuple[Any, Any], None] = {}

    def described(self, version: int = _VERSION) -> dict[str, Any]:
        if version == 1:
            return {key: _describe(part) for key, part in self._document.items() if key != "self"}
        classes: dict[str, str] = {}
        with _lock:
            data = _without_classes(_Description(_snapshot(self._document)).data, "", classes)
        return {**data, **({"classes": classes} if classes else {}), "version": version}

    @property
    def is_small(self) -> bool:
        return sum(len(holder.members) for holder in self._before.values()) < _MOST_LISTED

    def begin(self) -> None:
        """Takes what changes from now on for the function's work."""
        with _lock:
            if self not in _changing:
                snapshot = _snapshot(self._document)
                # Not the objects themselves, which the function may want to be finalised.
                self._before, self._shown = snapshot.holders, _Description(snapshot)
                _changing.append(self)

    def pause(self) -> None:
        with _lock:
            if self in _changing:
                _snapshot(self._document)
                _changing.remove(self)

    def _differences(self, snapshot: _Snapshot) -> Iterator[tuple[_Holder, Any]]:
        for identity, old in self._before.items():
            new = snapshot.holders.get(identity)
            if new and (new.name, new.is_list) == (old.name, old.is_list):
                undone = self._shown.undone.get(identity, {})
                for key in {**old.members, **new.members, **undone}:
                    if not _same(old.members.get(key, old), new.members.get(key, old)):
                        self._touched[identity, key] = None
                    if key in undone or (identity, key) in self._touched:
                        yield new, key

    def note_changes(self, snapshot: _Snapshot) -> None:
        differences = list(self._differences(snapshot))
        # Scalars first, since an object's description depends on the changes within it.
        for are_holders in (False, True):
            due = [
                (holder, key)
                for holder, key in differences
                if isinstance(holder.members.get(key), _Holder) == are_holders
            ]
            description = _Description(snapshot) if due else self._shown
            for holder, key in due:
                before = self._member(self._shown.members, self._before[holder.id], key)
                now = self._member(description.members, holder, key)
                now = description.undone.get(holder.id, {}).get(key, now)
                change = _Change(before, now and _text(now.data))
                _note_change(snapshot.objects[holder.id], key, change)

    @staticmethod
    def _member(members: dict[Any, dict[Any, _Shown]], holder: _Holder, key: Any) -> _Shown | None:
        if holder.id in members:
            return members[holder.id].get(key)
        part = holder.members.get(key, holder)  # it is too far in to have been described
        return None if isinstance(part, _Holder) else _Shown(part, 8)

    def end(self, result: Any = None) -> dict[str, Any]:
        """Returns the changes that a replay must know of, to describe its own objects alike.

        The agent may come to the same value by itself, as when both make a client on first use.
        And a result may hold a changed object, which a replay makes as it was left.
        """
        with _lock:
            self.pause()
            given = list(islice(self._touched, _MOST_LISTED))
            changes = _listed({"given": self._document}, given) if given else []
            changes += _listed({"result": result}, None) if _changed else []
        return {"changes": changes} if changes else {}

    def learn(self, changes: list[Any], result: Any) -> None:
        """In a replay, takes over what `end` returned in the recording."""
        with _lock:
            snapshots = {"given": _snapshot({"given": self._document})}
            snapshots["result"] = _snapshot({"result": result})
            for path, key, size, before, left in changes:
                holder = (snapshot := snapshots[path[0]]).root
                for step in path:
                    holder = holder.members.get(step) if isinstance(holder, _Holder) else None
                if isinstance(holder, _Holder):
                    was = next((_Shown(data, *size) for data in before.values()), None)
                    change = _Change(was, next(map(_text, left.values()), None))
                    key = tuple(key) if type(key) is list else key
                    _note_change(snapshot.objects[holder.id], key, change)


def _listed(root: dict[str, Any], wanted: list[tuple[Any, Any]] | None) -> list[Any]:
    """Lists changes by their paths. Each value is under its name, by which a secret is told."""
    paths, listed = _snapshot(root).paths(), []
    for identity, key in wanted or [(each, key) for each in paths for key in _changes_to(each)]:
        change = _changes_to(identity).get(key)
        if not change or identity not in paths or (type(key) is tuple and type(key[0]) is int):
            continue
        if wanted and type(key) is int and change.left is None:  # a replay's list may be shorter
            continue
        path: list[Any] = []
        while paths[identity] and len(path) <= _MOST_LEVELS:
            identity, step = paths[identity]
            path.insert(0, step)
        before = {str(key): change.before.data} if change.before else {}
        left = {} if change.left is None else {str(key): json.loads(change.left)}
        if not paths[identity]:
            listed.append([path, key, change.before and change.before[1:], before, left])
    return listed


def _post(path: str, document: dict[str, Any], call: int = 0) -> dict[str, Any]:
    """`call` is the one for which the sender works. A replay does not compare its header."""
    connection = http.client.HTTPConnection(_HOST, timeout=None)
    headers = {"Content-Type": "application/json", "Baggage": f"replay.call={call}"}
    was_posting, _local.is_posting = getattr(_local, "is_posting", False), True
    try:
        connection.request("POST", f"/v1/{path}", json.dumps(document).encode(), headers)
        response = connection.getresponse()
        answer: dict[str, Any] = json.load(response)
    finally:
        connection.close()
        _local.is_posting = was_posting
    if response.status != 200:
        raise NotRecorded(answer.get("message", response.reason))
    if path in ("tool", "approval") and "run" not in answer:
        raise NotRecorded(f"a rule under [match] ignores {_HOST}, so this {path} has no answer")
    return answer


@functools.cache
def _version() -> int:
    """The form in which events are described. A replay needs the one that its trace holds."""
    try:
        return int(_post("version", {"version": _VERSION}).get("version", _VERSION))
    except NotRecorded:  # a runner that knows only one
        return 1


# Whose a write or a request is. All of this happens only in a recording, while a function runs.


def _working_for() -> int:
    """The id of the call for which this task or thread works, or 0 for the agent itself."""
    if reports := _reports.get():
        return int(reports[-1]["id"])
    if (lent := getattr(_local, "lent_to", None)) is not None:
        return int(lent)
    return _started_by.get(threading.get_ident(), 0) if _started_by else 0


def _say_whose(port: int = 0, **more: Any) -> None:
    """Tells the recorder whose work follows on this thread, or on the connection from a port."""
    if not _running or getattr(_local, "is_posting", False):
        return
    call, key = _working_for(), ("port", port) if port else ("thread", threading.get_native_id())
    if _said.get(key) != call or more:
        _said[key] = call
        with contextlib.suppress(Exception):
            _post("working", {"port": port, **more}, call)


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _running and event in _CHANGES_A_FILE and (event != "open" or arguments[2] & _WRITING):
        _say_whose()


def _sending(send: Callable[..., Any]) -> Callable[..., Any]:
    def say_and_send(self: socket.socket, *args: Any, **kwargs: Any) -> Any:
        if _running and self.family != socket.AF_UNIX and self.type == socket.SOCK_STREAM:
            with contextlib.suppress(OSError):
                _say_whose(self.getsockname()[1])
        return send(self, *args, **kwargs)

    return say_and_send


def _starting(start: Callable[..., Any]) -> Callable[..., Any]:
    def start_for_caller(self: threading.Thread) -> Any:
        if call := _working_for():
            _local.has_handed_on = True
            run, own = self.run, vars(self)

            def run_for_call() -> None:
                _started_by[threading.get_ident()] = call
                try:
                    run()
                finally:
                    del _started_by[threading.get_ident()], own["run"]

            if "run" not in own:
                own["run"] = run_for_call
        return start(self)

    return start_for_caller


def _submitting(submit: Callable[..., Any]) -> Callable[..., Any]:
    def submit_for_caller(self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        call, _local.has_handed_on = _working_for(), True

        def work(*args: Any, **kwargs: Any) -> Any:
            _local.lent_to = call
            if function is not _post:
                _say_whose()
            return function(*args, **kwargs)

        is_of_threads = type(self).__name__ != "InterpreterPoolExecutor"  # which pickles its work
        return submit(self, work if is_of_threads else function, *args, **kwargs)

    return submit_for_caller


def _spawning(spawn: Callable[..., Any]) -> Callable[..., Any]:
    def spawn_and_note(self: Any, *args: Any, **kwargs: Any) -> None:
        spawn(self, *args, **kwargs)
        for report in () if _working_for() else list(_running.values()):
            report["beside"].setdefault("processes", []).append(self.pid)

    return spawn_and_note


@functools.cache
def _watch_the_process() -> None:
    wrappers: list[tuple[Any, str, Any]] = [
        *((socket.socket, name, _sending) for name in ("send", "sendall", "sendmsg")),
        (threading.Thread, "start", _starting),
        (ThreadPoolExecutor, "submit", _submitting),
        (subprocess.Popen, "__init__", _spawning),
    ]
    if ssl := sys.modules.get("ssl"):
        wrappers += ((ssl.SSLSocket, name, _sending) for name in ("send", "write"))
    for kind, name, wrap in wrappers:
        setattr(kind, name, functools.wraps(getattr(kind, name))(wrap(getattr(kind, name))))
    sys.addaudithook(_on_audit)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _said.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class _Steps:
    """Awaits a hooked coroutine, and tells its own steps from those of the tasks beside it."""

    def __init__(self, coroutine: Any, call: _Call) -> None:
        self._coroutine, self._call = coroutine, call

    def __await__(self) -> Generator[Any, Any, Any]:
        call, resume, given = self._call, self._coroutine.send, None
        works_alone = call.is_small  # each pause reads all that it was given
        while True:
            if not _said.get(("thread", threading.get_native_id())):
                _say_whose()
            call.begin()
            tasks, _local.has_handed_on = asyncio.all_tasks() if works_alone else set(), False
            try:
                awaited = resume(given)
            except StopIteration as stop:
                return stop.value
            works_alone = works_alone and not _local.has_handed_on and asyncio.all_tasks() <= tasks
            works_alone = works_alone and 1 < len(tasks) < _MOST_PROBED
            if works_alone:
                call.pause()
            try:
                resume, given = self._coroutine.send, (yield awaited)
            except GeneratorExit:
                self._coroutine.close()
                raise
            except BaseException as error:
                resume, given = self._coroutine.throw, error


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
            url, body = urlsplit(self._url), json.dumps(document()).encode()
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

    def finish(
        self, call_id: Any, call: _Call, result: Any, error: BaseException | None = None
    ) -> Callable[[], Any]:
        """Ends a call, and returns what reports it."""
        changes = call.end(result) if call_id is not None else {}

        def report() -> Any:
            try:
                outcome = _outcome(result) if error is None else {"error": _failure(error)}
                return json.loads(json.dumps({"id": call_id, **outcome, **changes}))
            except Exception:  # the gateway marks a gap
                return {"id": call_id}

        return lambda: call_id is not None and self.post("result", report)

    def call(self, path: str, call: _Call, run: Callable[[], Any]) -> Any:
        if (call_id := self.post(path, call.described)) is not None:
            call.begin()
        try:
            result = run()
        except BaseException as error:
            self.finish(call_id, call, None, error)()
            raise
        self.finish(call_id, call, result)()
        return result

    async def call_async(self, path: str, call: _Call, run: Callable[[], Any]) -> Any:
        document = call.described()
        if (call_id := await _on_own_thread(self.post, path, lambda: document)) is None:
            return await run()
        call.begin()
        try:
            result = await _Steps(run(), call)
        except BaseException as error:
            self.finish(call_id, call, None, error)()  # a cancelled task cannot wait
            raise
        await _on_own_thread(self.finish(call_id, call, result))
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
def _reporting(answer: dict[str, Any], call: _Call) -> Iterator[Callable[[Any], None]]:
    """Reports how the function that runs inside ends. It yields what takes the result."""
    for name in ("stdin", "stdout"):
        if getattr(sys, name) and not isinstance(getattr(sys, name), _Console):
            setattr(sys, name, _Console(getattr(sys, name)))
    report: dict[str, Any] = {"id": answer["id"], "beside": _other_callers()}
    token = _reports.set((*_reports.get(), report))
    state = random.getstate()
    results: list[Any] = []
    if answer.get("watched"):
        with _lock:
            _watch_the_process()
        _running[answer["id"]] = report
        threads = (thread for thread in threading.enumerate() if thread.ident not in _started_by)
        _say_whose(threads=[thread.native_id for thread in threads])
    call.begin()

    def finish(**more: Any) -> None:
        if random.getstate() != state:
            more["random"] = random.getstate()
        _post("result", report | more)

    try:
        yield results.append
    except Exception as error:
        finish(**call.end(), error=_any_failure(error))
        raise
    else:
        finish(**call.end(results[0]), **_any_outcome(results[0]))
    finally:
        call.pause()
        _running.pop(answer["id"], None)
        _reports.reset(token)
        _leave_draws_behind()


def _recorded_value(answer: dict[str, Any], call: _Call) -> Any:
    _leave_draws_behind()
    if "random" in answer:
        version, words, gauss = answer["random"]
        random.setstate((version, tuple(words), gauss))
    print(answer.get("printed", ""), end="")
    for _ in range(answer.get("lines_read", 0)):
        sys.stdin.readline()
    try:
        result = None if "error" in answer else _typed(answer["result"], answer.get("types"))
    except Exception as error:
        raise NotRecorded(
            f"a replay cannot make this function's result again ({type(error).__name__}: {error}). "
            "Have it return JSON data, a dataclass or a pydantic model, and record again."
        ) from None
    if "changes" in answer:
        call.learn(answer["changes"], result)
    if "error" in answer:
        raise _rebuilt(answer["error"])
    return result


def _failure(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    return {
        "type": kind.__qualname__,
        "module": kind.__module__,
        "message": str(error),
        "args": _describe(error.args),
        "attributes": _describe(vars(error)),
    }


def _any_failure(error: BaseException) -> dict[str, Any]:
    """Describes an exception for a recording, whose agent must get it even if JSON cannot hold it."""
    try:
        return dict(json.loads(json.dumps(_failure(error))))
    except Exception:
        kind = type(error)
        return {"type": kind.__qualname__, "module": kind.__module__, "message": str(error)}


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
    def prepared(args: Any, kwargs: Any) -> tuple[_Gateway | None, _Call | None]:
        gateway = _Gateway.find()
        try:
            return gateway, _Call(describe(*args, **kwargs)) if gateway or _is_active() else None
        except TypeError:  # the arguments do not fit
            if _is_active():
                raise
            return None, None

    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        gateway, call = prepared(args, kwargs)
        if not call:
            return function(*args, **kwargs)
        if gateway:
            return gateway.call(path, call, functools.partial(function, *args, **kwargs))
        answer = _post(path, call.described(_version()), _working_for())
        if not answer["run"]:
            return _recorded_value(answer, call)
        with _reporting(answer, call) as keep:
            keep(result := function(*args, **kwargs))
        return result

    @functools.wraps(function)
    async def hooked_async(*args: Any, **kwargs: Any) -> Any:
        gateway, call = prepared(args, kwargs)
        if not call:
            return await function(*args, **kwargs)
        if gateway:
            run = functools.partial(function, *args, **kwargs)
            return await gateway.call_async(path, call, run)
        # On a thread, because a replay may hold this answer until other tasks have gone on.
        answer = await _on_own_thread(_post, path, call.described(_version()), _working_for())
        if not answer["run"]:
            return _recorded_value(answer, call)
        with _reporting(answer, call) as keep:
            keep(result := await _Steps(function(*args, **kwargs), call))
        return result

    return hooked_async if inspect.iscoroutinefunction(function) else hooked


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
    _own_packages.add(str(getattr(function, "__module__", "")).partition(".")[0])

    def describe(*args: Any, **kwargs: Any) -> dict[str, Any]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {k: v for k, v in bound.arguments.items() if k not in ("self", "cls")}
        document = {"name": name or function.__name__, "arguments": arguments, "guarded": guarded}
        selves = [bound.arguments[k] for k in ("self", "cls") if k in bound.arguments]
        if not selves and not inspect.isroutine(function):  # a partial, or a callable object
            selves = [function]
        selves = [function.__self__] if inspect.ismethod(function) else selves
        return document | ({"self": selves[0]} if selves else {})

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
    call = _Call({"name": name, "details": details})
    if gateway := _Gateway.find():
        gateway.post(kind, call.described)
    if not _is_active():
        return
    try:
        _post(kind, call.described(_version()), _working_for())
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
