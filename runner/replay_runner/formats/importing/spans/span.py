"""A span, whichever file it came from."""

from dataclasses import dataclass, field
from typing import Any, Literal

from replay_runner.base.loose_json import Object, parse


class NotUnderstood(Exception):
    """Content in a shape that no reader knows in full. The text names what was found."""


class SeveralChoices(NotUnderstood):
    """An answer can be rebuilt with one choice only, and another copy of it may have them joined."""

    def __init__(self) -> None:
        super().__init__("several choices")


@dataclass(eq=False)
class Span:
    trace_id: str
    id: str
    parent: str
    name: str
    start: float
    end: float
    attributes: Object
    resource: Object = field(default_factory=dict)
    events: list[tuple[str, Object]] = field(default_factory=list)
    """Its own events and the log records that name it: each one's name and fields."""
    error: str = ""
    has_dropped_attributes: bool = False

    def first(self, *names: str) -> Any:
        """The first of these attributes that is set, and that the instrumentation did not mask."""
        values = (self.attributes.get(name) for name in names)
        return next((value for value in values if value not in (None, "", MASK)), None)

    def tree(self, prefix: str) -> list[Object]:
        """The list that was flattened into `prefix.0.a.b`, `prefix.1.a.b` and so on."""
        root: Object = {}
        for key, value in self.attributes.items():
            if key.startswith(f"{prefix}.") and key.count(".") < 16:
                *parents, leaf = key[len(prefix) + 1 :].split(".")
                node = root
                for name in parents:
                    if not isinstance(node.get(name), dict):
                        node[name] = {}
                    node = node[name]
                node.setdefault(leaf, value)
        items = _with_lists(root)
        return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []

    @property
    def kind(self) -> Literal["model", "tool", ""]:
        stated = self.first("openinference.span.kind", "langfuse.observation.type")
        operation = self.first(
            "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind", "ai.operationId"
        )
        words = {str(stated).lower(), str(operation).lower()}
        if words & {"tool", "retriever", "execute_tool", "ai.toolcall"}:
            return "tool"
        if words & _NO_CALLS:
            return ""
        if str(operation).endswith((".doGenerate", ".doStream")):
            return "model"
        if words & {"llm", "generation", "chat", "generate_content", "text_completion"}:
            return "model"
        return "model" if not (stated or operation) and self.first("gen_ai.request.model") else ""


MASK = "__REDACTED__"
# Langfuse calls any span a generation that names a model.
_NO_CALLS = {
    "embedding", "embeddings", "ai.embed", "ai.embed.doembed", "ai.embedmany", "ai.embedmany.doembed",
    "invoke_agent", "create_agent", "invoke_workflow",
}  # fmt: skip


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _with_lists(value) for key, value in node.items()}


def unwrapped(value: Any) -> Any:
    """A structure that was written as JSON text, perhaps more than once."""
    inner = value
    while isinstance(inner, str) and inner.lstrip()[:1] in ("{", "[", '"'):
        inner = parse(inner)
    return inner if isinstance(inner, dict | list) else value
