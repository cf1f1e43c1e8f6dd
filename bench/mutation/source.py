"""A Python file whose nodes can be replaced as text, so that the rest of it stays as it is."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

_SIMPLE = ast.Expr, ast.Assign, ast.AugAssign, ast.Raise, ast.Return, ast.Break, ast.Continue


@dataclass(frozen=True)
class Change:
    text: str
    """The whole file afterwards."""
    nodes: tuple[ast.AST, ...] = ()
    """What was changed, unless the change is meant to keep the meaning."""


class Source:
    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self._bytes = text.encode()  # columns count bytes
        self._starts = [0, *itertools.accumulate(map(len, self._bytes.splitlines(keepends=True)))]
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def _span(self, node: ast.AST) -> tuple[int, int]:
        return (
            self._starts[node.lineno - 1] + node.col_offset,
            self._starts[node.end_lineno - 1] + node.end_col_offset,
        )

    def text_of(self, node: ast.AST) -> str:
        return self._bytes[slice(*self._span(node))].decode()

    def replaced(self, texts: dict[ast.AST, str]) -> str:
        result = self._bytes
        for node in sorted(texts, key=self._span, reverse=True):
            start, end = self._span(node)
            result = result[:start] + texts[node].encode() + result[end:]
        return result.decode()

    def change(self, node: ast.AST, text: str) -> Change:
        return Change(self.replaced({node: text}), (node,))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node := self.parents.get(node):
            yield node

    def nodes[T: ast.AST](self, *kinds: type[T]) -> list[T]:
        """In the file's order, without docstrings and other strings that stand alone."""
        found = [node for node in ast.walk(self.tree) if isinstance(node, kinds)]
        return sorted((node for node in found if not self._is_docstring(node)), key=self._span)

    def _is_docstring(self, node: ast.AST) -> bool:
        statement = node if isinstance(node, ast.Expr) else self.parents[node]
        return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)

    def constants(self, *kinds: type) -> list[ast.Constant]:
        return [node for node in self.nodes(ast.Constant) if type(node.value) in kinds]

    def simple_statements(self) -> list[ast.stmt]:
        return self.nodes(*_SIMPLE)

    def neighbours(self) -> list[tuple[ast.stmt, ast.stmt]]:
        """Each two statements that follow one another in a block. Definitions are left out."""
        movable = self.nodes(*_SIMPLE, ast.If, ast.For, ast.While, ast.With)
        return [
            pair
            for node in ast.walk(self.tree)
            for part in ("body", "orelse", "finalbody")
            if isinstance(block := getattr(node, part, None), list)
            for pair in itertools.pairwise(block)
            if all(statement in movable for statement in pair)
        ]

    def swapped(self, first: ast.stmt, second: ast.stmt) -> str:
        return self.replaced({first: self.text_of(second), second: self.text_of(first)})


def lines(statement: ast.stmt, *texts: str) -> str:
    """Joins texts that are to stand in the statement's place, each on a line of its own."""
    return ("\n" + " " * statement.col_offset).join(texts)
