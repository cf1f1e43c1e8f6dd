"""The edits that may change what an agent does. Each operator lists all that it can make of a file."""

import ast
import copy
import re
from collections.abc import Callable, Iterator

from bench.mutation.source import Change, Source, lines

type Operator = Callable[[Source], Iterator[Change]]

_ADDRESS = re.compile(r"://|localhost|\.(com|example|net|org)\b|\d+\.\d+\.\d+\.\d+")
_ADDRESS_NAME = re.compile(r"(?i)(^|_)(host|port|url|endpoint|region)(_|$)")
_PATH = re.compile(r"[\w./-]*[./][\w./-]*\w/?")
_ID = re.compile(r"[0-9a-f-]{36}|[a-z]+-\d{4}")
_OTHER_COMPARISONS = {
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
}


def _says_where_to_connect(source: Source, node: ast.Constant) -> bool:
    parent = source.parents[node]
    if isinstance(parent, ast.JoinedStr):
        return bool(_ADDRESS.search(source.text_of(parent)))
    names = [parent.arg or ""] if isinstance(parent, ast.keyword) else []
    names += map(ast.unparse, getattr(parent, "targets", ()))
    return bool(_ADDRESS.search(str(node.value))) or any(map(_ADDRESS_NAME.search, names))


def _values(source: Source, *kinds: type) -> list[ast.Constant]:
    return [node for node in source.constants(*kinds) if not _says_where_to_connect(source, node)]


def _is_mode(source: Source, node: ast.Constant) -> bool:
    return source.text_of(node).startswith("0o")


def _with_last_word_changed(source: Source, node: ast.Constant) -> Iterator[Change]:
    """Works on the literal as it is written, which may be one part of an f-string."""
    text = source.text_of(node)
    words = list(re.finditer(r"(?<![\\%\w])\w{2,}", text))
    if words:
        yield source.change(node, f"{text[: words[-1].end()]}x{text[words[-1].end() :]}")


def _is_in_raise(source: Source, node: ast.AST) -> bool:
    return any(isinstance(above, ast.Raise) for above in source.ancestors(node))


def number(source: Source) -> Iterator[Change]:
    for node in _values(source, int, float):
        if not _is_mode(source, node):
            yield source.change(node, repr(node.value + 1))
            yield source.change(node, repr(node.value * 3 or 10))


def int_to_float(source: Source) -> Iterator[Change]:
    for node in _values(source, int):
        if not _is_mode(source, node):
            yield source.change(node, repr(float(node.value)))


def string(source: Source) -> Iterator[Change]:
    for node in _values(source, str):
        if not _PATH.fullmatch(node.value) and not _is_in_raise(source, node):
            yield from _with_last_word_changed(source, node)


def path(source: Source) -> Iterator[Change]:
    """Only a name in the path grows, so the path stays in its folder."""
    for node in _values(source, str):
        if _PATH.fullmatch(node.value):
            yield from _with_last_word_changed(source, node)


def mode(source: Source) -> Iterator[Change]:
    for node in _values(source, int):
        if _is_mode(source, node):
            yield source.change(node, oct(node.value ^ 0o004))
            yield source.change(node, oct(node.value ^ 0o040))


def boolean(source: Source) -> Iterator[Change]:
    for node in _values(source, bool):
        yield source.change(node, repr(not node.value))
    for node in source.nodes(ast.BoolOp):
        other = ast.Or() if isinstance(node.op, ast.And) else ast.And()
        yield source.change(node, f"({ast.unparse(ast.BoolOp(other, node.values))})")


def comparison(source: Source) -> Iterator[Change]:
    for node in source.nodes(ast.Compare):
        for other in _OTHER_COMPARISONS[type(node.ops[0])]:
            changed = copy.copy(node)
            changed.ops = [other(), *node.ops[1:]]
            yield source.change(node, ast.unparse(changed))


def drop(source: Source) -> Iterator[Change]:
    for node in source.simple_statements():
        yield source.change(node, "pass")


def duplicate(source: Source) -> Iterator[Change]:
    for node in source.nodes(ast.Expr, ast.Assign, ast.AugAssign):
        if any(isinstance(part, ast.Call) for part in ast.walk(node)):
            yield source.change(node, lines(node, source.text_of(node), source.text_of(node)))


def swap(source: Source) -> Iterator[Change]:
    for pair in source.neighbours():
        yield Change(source.swapped(*pair), pair)


def sleep(source: Source) -> Iterator[Change]:
    for node in source.nodes(ast.Call):
        if ast.unparse(node.func).endswith("sleep") and node.args:
            seconds = node.args[0]
            for text in ("0", "({}) * 3", "({}) + 1"):
                yield source.change(seconds, text.format(source.text_of(seconds)))


def exception_type(source: Source) -> Iterator[Change]:
    raised = [node.exc.func for node in source.nodes(ast.Raise) if isinstance(node.exc, ast.Call)]
    caught = [node.type for node in source.nodes(ast.ExceptHandler) if node.type]
    for node in raised + caught:
        for name in ("RuntimeError", "OSError"):
            yield source.change(node, name)


def exception_message(source: Source) -> Iterator[Change]:
    for node in _values(source, str):
        if _is_in_raise(source, node):
            yield from _with_last_word_changed(source, node)


def fresh_id(source: Source) -> Iterator[Change]:
    for node in _values(source, str):
        if _ID.fullmatch(node.value) and not isinstance(source.parents[node], ast.JoinedStr):
            yield source.change(node, 'str(__import__("uuid").uuid4())')


def setting(text: str) -> Iterator[Change]:
    """Changes one value in a text of NAME=VALUE lines. A new credential is no change of behaviour."""
    for found in re.finditer(r"(?m)^(\w+)=(.*)$", text):
        name, value = found.groups()
        if name.endswith("_API_KEY") or _ADDRESS_NAME.search(name) or _ADDRESS.search(value):
            continue
        other = (
            str(int(value) + 1) if value.isdigit() else {"false": "true"}.get(value, f"{value}x")
        )
        yield Change(text[: found.start(2)] + other + text[found.end(2) :])


OPERATORS: tuple[Operator, ...] = (
    number, int_to_float, string, path, mode, boolean, comparison, drop, duplicate, swap, sleep,
    exception_type, exception_message, fresh_id,
)  # fmt: skip
