"""Loads the libraries, then forks an agent for each request of the init."""

from __future__ import annotations

import _socket
import atexit
import contextlib
import ctypes
import gc
import importlib
import json
import os
import struct
import sys
from importlib.machinery import PathFinder
from typing import Any

from . import watching
from .draws import Draws
from .hiding import Modules
from .leading import LeadingImports

_ORDERS = "REPLAY_TEMPLATE"
_CHANNEL = 3
_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3")
_DESCRIPTORS = struct.Struct("4i")


class Unsafe(Exception):
    """A fork would not behave like a process of its own."""


def _leave_no_sign() -> None:
    """Takes this package off the path, and loads the sitecustomize that it has hidden."""
    ours, _, theirs = os.environ.pop("PYTHONPATH").partition(":")
    if theirs:
        os.environ["PYTHONPATH"] = theirs
    sys.path.remove(ours)
    package = sys.modules.pop("sitecustomize")
    with contextlib.suppress(ImportError):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", package)


def _environment() -> dict[str, str]:
    return dict(os.environ)


class Template:
    def __init__(self, orders: dict[str, Any], modules: Modules) -> None:
        self._ahead = modules
        self._native = ctypes.PyDLL(None)
        self._draws = Draws(self._native, is_pinned=orders["pinned"])
        self._channel = _socket.socket(fileno=_CHANNEL)
        self._workspace = orders["workspace"] + "/"
        self._given, self._folder = orders["environment"], os.getcwd()
        self._fixed_words = len(orders["command"]) - len(sys.argv) + 1
        self._arguments = watching.Arguments(sys.argv)
        self._read: set[str] = set()
        self._guarded: set[str] = set()
        self._is_guarding = False
        self._files = watching.open_files()

    def _is_own(self, path: str) -> bool:
        inside = "/" + (path + "/").removeprefix(self._workspace)
        is_installed = any(part in inside for part in _INSTALLED)
        return (path + "/").startswith(self._workspace) and not is_installed

    def _on_read(self, name: str) -> None:
        self._read.add(name)
        if self._is_guarding:
            self._guarded.add(name)

    def load(self, orders: dict[str, Any], loaded_by_python: set[str]) -> None:
        def pass_variables() -> bool:
            self._is_guarding = bool(orders["eager"])
            return self._is_guarding

        atexit.register(self._spare_libraries, loaded_by_python)  # so it is the last to run
        imports = LeadingImports(self._is_own, pass_variables, self._ahead)
        script, module = sys.argv[0], orders["command"][self._fixed_words - 1]
        folder = os.getcwd() if script == "-m" else os.path.dirname(os.path.realpath(script))
        ours = {name for name in sys.modules.keys() - loaded_by_python if "." not in name}
        for name in ours - set(sys.builtin_module_names):
            if (spec := PathFinder.find_spec(name, [folder])) and spec.origin:
                raise Unsafe(f"its {name}.py hides a module of Python's")
        self._folders = [] if getattr(sys.flags, "safe_path", False) else [folder]
        with self._loading():
            imports.of_module(module) if script == "-m" else imports.of_script(script)
        self._draws.mark()
        self._check()

    def _load_more(self, names: list[str]) -> None:
        """Imports the modules that the libraries import only when they are first used."""
        self._ahead.watch()
        self._files, self._is_guarding = watching.open_files(), True
        with self._loading():
            for name in names:
                with contextlib.suppress(ImportError):
                    importlib.import_module(name)
                self._draws.postpone(name)
        self._check()

    @contextlib.contextmanager
    def _loading(self) -> Any:
        sys.argv, before = self._arguments, list(sys.path)
        sys.path[:0] = self._folders
        with watching.variables_read(self._on_read):
            yield
        if sys.path[: len(self._folders)] != self._folders or len(sys.path) < len(before):
            raise Unsafe("a library changes sys.path as it is imported")
        del sys.path[: len(self._folders)]  # Python puts it back after the fork

    def _check(self) -> None:
        for name, module in list(sys.modules.items()):
            path = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(path, str) and self._is_own(path):
                raise Unsafe(f"a library imports the agent's own module {name}")
        if not self._draws.can_follow_random():
            raise Unsafe("a library seeds `random` as it is imported")
        if left := watching.open_files() - self._files:
            raise Unsafe(f"a library keeps {min(left)} open once it is imported")
        if watching.has_threads():
            raise Unsafe("a library starts a thread as it is imported")

    def serve(self) -> None:
        """Returns only in a process that is to be the agent."""
        while True:
            self._announce()
            orders = self._fork_on_request()
            if "load" not in orders:
                break
            self._load_more(orders["load"])
        self._channel.close()
        if self._guarded:
            watching.guard_variables(self._guarded, self._guarded & self._set_here.keys())
        if orders.get("note_imports"):
            sys.meta_path.insert(0, watching.ImportNotes(self._is_own))
        self._ahead.show_when_imported(self._draws.pass_over)

    def _announce(self) -> None:
        now = _environment()
        names = {*now, *self._given} - {_ORDERS}
        self._set_here = {n: now.get(n) for n in names if now.get(n) != self._given.get(n)}
        sys.stdout.flush()
        self._modules = dict(sys.modules)
        self._ahead.hide()
        gc.collect()
        gc.freeze()  # or each fork's collector would copy every page
        report = {
            "fixed_words": self._fixed_words,
            "variables": sorted(self._read),
            "arguments": self._arguments.was_read,
        }
        self._channel.send(json.dumps(report).encode())

    def _spare_libraries(self, loaded_by_python: set[str]) -> None:
        """Finalises only the agent's objects. Taking the libraries' apart would cost as much as the run."""
        gc.collect()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._modules))
        for name in self._modules.keys() - loaded_by_python:
            sys.modules.pop(name, None)

    def _fork_on_request(self) -> dict[str, Any]:
        while True:
            words, extra, _, _ = self._channel.recvmsg(256, _socket.CMSG_SPACE(_DESCRIPTORS.size))
            descriptors = _DESCRIPTORS.unpack(extra[0][2])
            if not (agent := self._native.replay_fork()):
                return self._become_agent([int(word) for word in words.split()], descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            self._channel.send(str(agent).encode())

    def _become_agent(self, numbers: list[int], descriptors: tuple[int, ...]) -> dict[str, Any]:
        *streams, request = descriptors
        strings = os.fsdecode(os.pread(request, os.fstat(request).st_size, 0)).split("\0")[3:-1]
        command, variables = strings[: numbers[0]], strings[numbers[0] :]
        os.setsid()
        os.chdir(self._folder)  # a reset may have made it anew
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for descriptor in descriptors:
            os.close(descriptor)

        self._given = dict(entry.partition("=")[::2] for entry in variables)
        orders: dict[str, Any] = json.loads(self._given.pop(_ORDERS, "{}"))
        os.environ.clear()
        wanted = {**self._given, **self._set_here}
        os.environ.update({name: value for name, value in wanted.items() if value is not None})
        old = len(self._arguments) - 1
        if hasattr(sys, "orig_argv"):
            sys.orig_argv[len(sys.orig_argv) - old :] = command[self._fixed_words :]
        self._arguments[1:] = command[self._fixed_words :]
        sys.argv = list.copy(self._arguments)
        self._draws.reseed()
        return orders


def serve(loaded_by_python: set[str], modules: Modules) -> None:
    orders = json.loads(os.environ.pop(_ORDERS))
    _leave_no_sign()
    if os.getppid() != 1 or not (sys.argv[0] == "-m" or os.path.isfile(sys.argv[0])):
        raise Unsafe("its command is not Python with a module, or with a script that exists")
    template = Template(orders, modules)
    template.load(orders, loaded_by_python)
    template.serve()
