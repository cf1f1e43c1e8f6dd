"""Hides the modules that a template has loaded until a fork imports them.

While the template loads, each module's own imports are noted. Importing a module in a fork then
shows that module and all that it would have imported: in sys.modules, and on their packages.
What this module imports goes unnoted, so it imports only what Python has loaded already.
"""

from __future__ import annotations

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable
    from typing import Any

_IMPORTLIB: Any = sys.modules["_frozen_importlib"]


def _names_in(module: object) -> dict[str, Any]:
    """A module's attributes. A lazy module would load itself if it were asked for them."""
    try:
        names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return names


class Modules:
    """The modules that were loaded ahead, and the finder that shows them."""

    def __init__(self, loaded_by_python: set[str]) -> None:
        self._loaded_by_python = loaded_by_python
        self._imports: dict[str, set[str]] = {}
        self._running: list[str] = []
        """The modules whose code is running, the innermost last."""
        self._placed = set(sys.modules)
        self._bound_late: set[str] = set()
        """The modules that became attributes of their packages after those had loaded."""
        self._hidden: dict[str, Any] = {}
        self._attributes: dict[str, tuple[dict[str, Any], str]] = {}
        self._shown: set[str] = set()
        self._leading: list[str] = []
        """The modules that were asked for directly."""
        self._all_imports: dict[str, str] = {}
        """For each of the first such, all that it shows. A fork copies each page whose objects it
        touches, so it reads these names from one text."""
        self._is_watching = False

    def watch(self) -> None:
        """Shows every module, and notes imports until `hide`."""
        self._show(set(self._hidden))
        self._shown.clear()
        self._is_watching = True
        self._real = plain_import, find_and_load = builtins.__import__, _IMPORTLIB._find_and_load

        def noting_import(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = plain_import(name, globals, locals, fromlist, level)
            if self._is_watching and self._running:
                self._note_statement(name, module, fromlist or (), level)
            return module

        def noting_load(name: str, importer: Any) -> Any:
            if not self._is_watching:
                return find_and_load(name, importer)
            self._note(name)
            if name in sys.modules:
                return find_and_load(name, importer)
            self._placed.add(name)
            module = self.on_behalf_of(name, find_and_load, name, importer)
            if name.rpartition(".")[0] not in self._running:
                self._bound_late.add(name)
            return module

        self._ours = noting_import
        vars(builtins)["__import__"], _IMPORTLIB._find_and_load = noting_import, noting_load

    def on_behalf_of(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function, whose imports then count as this module's."""
        self._note_placed()
        self._running.append(name)
        try:
            return function(*arguments)
        finally:
            self._note_placed()
            self._running.pop()

    def _note(self, name: str) -> None:
        if self._running:
            self._imports.setdefault(self._running[-1], set()).add(name)
        else:
            self._leading.append(name)

    def _note_statement(self, name: str, module: Any, wanted: Iterable[str], level: int) -> None:
        """Notes an import statement, which loads nothing where another module came first."""
        names = _names_in(module)
        name = names.get("__name__", "") if level else name
        self._note(name)
        for part in names.get("__all__", ()) if "*" in wanted else wanted:
            if part in names and sys.modules.get(f"{name}.{part}") is names[part]:
                self._note(f"{name}.{part}")

    def _note_placed(self) -> None:
        """Notes the modules that the running one has put into sys.modules with no import."""
        for name in reversed(list(sys.modules)) if len(self._running) < 2 else self._newest():
            if name not in self._placed:
                self._placed.add(name)
                self._note(name)

    def _newest(self) -> list[str]:
        newest = []
        for name in reversed(sys.modules):
            if name in self._placed and name != self._running[-1]:  # which moves to the end
                break
            newest.append(name)
        return newest

    def hide(self) -> None:
        """Leaves only the modules that Python has when it begins a script."""
        self._is_watching = False
        _IMPORTLIB._find_and_load = self._real[1]
        if builtins.__import__ is self._ours:  # or else a library has wrapped ours
            builtins.__import__ = self._real[0]
        self._shown = self._with_imports(self._loaded_by_python)
        leading = self._all_imports or dict.fromkeys(self._leading, "")
        self._all_imports = {name: "\0".join(self._with_imports([name])) for name in leading}
        modules = dict(sys.modules)
        self._hidden = {name: sys.modules.pop(name) for name in modules if name not in self._shown}
        for name in self._bound_late & self._hidden.keys():
            package, _, part = name.rpartition(".")
            names = _names_in(modules.get(package))
            if part in names and names[part] is modules[name]:
                del names[part]
                self._attributes[name] = names, part

    def _with_imports(self, names: Iterable[str]) -> set[str]:
        """Returns these modules with their packages and imports, less what is shown already."""
        found: set[str] = set()
        waiting = set(names)
        while waiting:
            found |= waiting
            more = {name.rpartition(".")[0] for name in waiting}
            waiting = more.union(*[self._imports.get(name, ()) for name in waiting])
            waiting = waiting - found - self._shown
        return found

    def _show(self, found: set[str]) -> None:
        modules = {n: self._hidden[n] for n in found if n in self._hidden and n not in sys.modules}
        for name in self._attributes.keys() & modules.keys():
            package, part = self._attributes[name]
            package[part] = modules[name]
        sys.modules.update(modules)  # at once, since another thread may be importing too
        self._shown |= found

    def show_when_imported(self, on_shown: Callable[[Collection[str]], None]) -> None:
        self._on_shown = on_shown
        finder: Any = self
        sys.meta_path.insert(0, finder)

    def find_spec(self, name: str, *_: object) -> Any:
        # Whoever only looks for a module is given its real spec, by the finders that follow.
        caller = sys._getframe(1).f_back
        if not caller or caller.f_code.co_name != "_find_and_load_unlocked" or name in self._shown:
            return None
        return _IMPORTLIB.ModuleSpec(name, self) if name in self._hidden else None

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, stand_in: Any) -> None:
        name = stand_in.__name__
        known = self._all_imports.get(name)
        found = set(known.split("\0")) - self._shown if known else self._with_imports([name])
        self._show(found)
        self._on_shown(found)
        sys.modules[name] = self._hidden[name]
