"""Runs the imports of libraries that the agent's code begins with, and none of its own code.

The walk follows the agent's own modules in the order in which Python would, and ends at the first
statement that could change what a later import does.
"""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder

from .hiding import Modules

_HARMLESS_CALLS = {
    "getLogger", "get_logger", "getenv", "get", "compile", "resolve", "dirname", "abspath", "join",
    "namedtuple", "frozenset", "int", "float", "str", "dict", "set", "lower", "strip", "dedent",
}  # fmt: skip
_SETS_VARIABLES = (
    "load_dotenv",
    "dotenv.load_dotenv",
    "os.environ.setdefault",
    "os.environ.update",
)


class _End(Exception):
    pass


def _name_of(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _is_harmless(call: ast.Call) -> bool:
    return _name_of(call) in _HARMLESS_CALLS or _name_of(call)[:1].isupper()


def _may_set_variables(statement: ast.AST) -> bool:
    """Whether unseen code may set variables here: a constructor, a decorator or a call in a class."""
    if getattr(statement, "decorator_list", None):
        return True
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return _may_set_variables(statement.args)
    if isinstance(statement, ast.Call) and _name_of(statement) not in _HARMLESS_CALLS:
        return True
    is_stored = isinstance(statement, ast.Subscript) and not isinstance(statement.ctx, ast.Load)
    return is_stored or any(map(_may_set_variables, ast.iter_child_nodes(statement)))


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test).endswith("TYPE_CHECKING") and not statement.orelse
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
        return all(isinstance(t, ast.Name) for t in targets) and all(map(_is_harmless, calls))
    return isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Pass))


def _only_sets_variables(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func) in _SETS_VARIABLES
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return len(targets) == 1 and ast.unparse(targets[0]).startswith("os.environ[")


def outline(source: bytes) -> list[str]:
    """Returns all in a module that a walk goes by. Modules with equal outlines load the same."""
    found = []
    for statement in ast.parse(source).body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            found.append(ast.dump(statement))
        elif not (_only_sets_variables(statement) or _is_inert(statement)):
            return [*found, "end"]
        elif _may_set_variables(statement) and found[-1:] != ["variables"]:
            found.append("variables")
    return found


class LeadingImports:
    def __init__(
        self, is_own: Callable[[str], bool], pass_variables: Callable[[], bool], modules: Modules
    ) -> None:
        """`pass_variables` says whether to go on past a statement that sets variables."""
        self._is_own, self._pass_variables = is_own, pass_variables
        self._modules = modules
        self._own: dict[str, ModuleSpec] = {}

    def of_script(self, path: str) -> None:
        self._until_end(lambda: self._walk(path, ""))

    def of_module(self, name: str) -> None:
        """Runs the leading imports of a module that is started by `python -m`."""
        self._until_end(lambda: self._import_main(name))

    def _until_end(self, walk: Callable[[], None]) -> None:
        try:  # noqa: SIM105
            walk()
        except _End:
            pass

    def _import_main(self, name: str) -> None:
        top = importlib.util.find_spec(name.partition(".")[0])
        if top is None:
            raise _End
        self._enter(top)  # also a library's, since its __main__ must not run here
        self._import(name, ["__main__"])

    def _walk(self, path: str, package: str) -> None:
        with open(path, "rb") as file:
            statements = ast.parse(file.read(), path).body
        for statement in statements:
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    self._import(alias.name, [])
            elif isinstance(statement, ast.ImportFrom):
                name = "." * statement.level + (statement.module or "")
                wanted = [alias.name for alias in statement.names]
                self._import(importlib.util.resolve_name(name, package), wanted)
            elif _only_sets_variables(statement) or _is_inert(statement):
                if _may_set_variables(statement) and not self._pass_variables():
                    raise _End
            else:
                raise _End

    def _import(self, name: str, wanted: list[str]) -> None:
        top, *rest = name.split(".")
        spec = self._own.get(top) or (None if top in sys.modules else importlib.util.find_spec(top))
        places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
        if spec is None or not (top in self._own or any(map(self._is_own, places))):
            module = __import__(name, fromlist=wanted)
            for attribute in wanted:  # some libraries import only when a name is asked for
                self._modules.on_behalf_of(name, getattr, module, attribute, None)
            return
        self._enter(spec)
        for part in rest:
            if (spec := self._child(spec, part)) is None:
                raise _End
        for part in wanted:
            self._child(spec, part)

    def _child(self, parent: ModuleSpec, part: str) -> ModuleSpec | None:
        folders = list(parent.submodule_search_locations or ())
        try:
            spec = PathFinder.find_spec(f"{parent.name}.{part}", folders)
        except KeyError:  # a namespace package, which can be found only in a loaded parent
            raise _End from None
        if spec:
            self._enter(spec)
        return spec

    def _enter(self, spec: ModuleSpec) -> None:
        if spec.name in self._own:
            return
        self._own[spec.name] = spec
        if spec.origin and not spec.origin.endswith(".py"):
            raise _End
        if spec.origin:
            self._walk(spec.origin, spec.parent or "")
