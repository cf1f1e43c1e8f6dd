"""The edits that should change nothing. The oracle still judges each of them."""

import ast
from collections.abc import Iterator

from bench.mutation.operators import Operator
from bench.mutation.source import Change, Source, lines


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _literals(source: Source, *kinds: type) -> list[ast.Constant]:
    """Those that are expressions of their own, unlike the text in an f-string."""
    found = source.constants(*kinds)
    return [node for node in found if not isinstance(source.parents[node], ast.JoinedStr)]


def rename(source: Source) -> Iterator[Change]:
    uses = source.nodes(ast.Name)
    assigned = {node.id for node in uses if isinstance(node.ctx, ast.Store)}
    # These are also bound by something that is no Name node, and callers may know them.
    assigned -= {node.arg for node in source.nodes(ast.arg)}
    assigned -= {node.name for node in source.nodes(ast.FunctionDef, ast.ExceptHandler, ast.alias)}
    for name in sorted(assigned):
        yield Change(source.replaced({node: f"{name}_2" for node in uses if node.id == name}))


def comment(source: Source) -> Iterator[Change]:
    for node in source.simple_statements():
        text = lines(node, "# Checked on 12 March, with 250 orders.", source.text_of(node))
        yield Change(source.replaced({node: text}))


def blank_lines(source: Source) -> Iterator[Change]:
    for node in source.simple_statements():
        yield Change(source.replaced({node: lines(node, "", "", source.text_of(node))}))


def extract_variable(source: Source) -> Iterator[Change]:
    statements = source.simple_statements()
    for node in _literals(source, str, int, float):
        statement = next(above for above in source.ancestors(node) if isinstance(above, ast.stmt))
        if statement in statements:
            rest = source.replaced({node: "extracted"}).splitlines(keepends=True)
            line = f"{' ' * statement.col_offset}extracted = {source.text_of(node)}\n"
            rest.insert(statement.lineno - 1, line)
            yield Change("".join(rest))


def reorder_assignments(source: Source) -> Iterator[Change]:
    def is_plain(node: ast.stmt) -> bool:
        return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)

    def calls(node: ast.stmt) -> bool:
        return any(isinstance(part, ast.Call) for part in ast.walk(node))

    for first, second in source.neighbours():
        is_independent = not _names(first) & _names(second) and not (calls(first) and calls(second))
        if is_plain(first) and is_plain(second) and is_independent:
            yield Change(source.swapped(first, second))


def equivalent_expression(source: Source) -> Iterator[Change]:
    for node in _literals(source, int):
        yield Change(source.replaced({node: f"({node.value + 7} - 7)"}))
    for node in _literals(source, str):
        if middle := len(node.value) // 2:
            halves = f"({node.value[:middle]!r} + {node.value[middle:]!r})"
            yield Change(source.replaced({node: halves}))
    for node in source.nodes(ast.If, ast.While):
        yield Change(source.replaced({node.test: f"bool({source.text_of(node.test)})"}))


REFACTORINGS: tuple[Operator, ...] = (
    rename, comment, blank_lines, extract_variable, reorder_assignments, equivalent_expression,
)  # fmt: skip
