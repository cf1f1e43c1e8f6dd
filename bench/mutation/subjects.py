"""The agents that are edited: what each starts with, and which of its values are made up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.mutation import services
from compat.catalogue import ENTRIES
from tests.support import project
from tests.support.server import Server

VARIABLES = "(variables)"
"""Stands among an agent's sources for its settings in the environment, written as in .env."""
_AGENTS = Path(__file__).parent / "agents"


@dataclass(frozen=True)
class Subject:
    name: str
    sources: Mapping[str, str]
    """The texts that may be edited, by their path in the project. The first is the script."""
    files: Mapping[str, str] = field(default_factory=dict)
    """What else is there at the start, under project/ and home/."""
    serve: Callable[[Server], None] = services.shop_and_model
    share: int = 10
    """How many edits it gets, relative to the others."""
    status: int = 0
    """The unedited agent's exit status."""
    requirements: str = ""
    """A file in compat/requirements, if the development environment cannot run it."""
    made_up: tuple[str, ...] = ()
    """Patterns for values that it makes up, other than uuids and ISO times."""
    concurrent: tuple[str, ...] = ()
    """The beginnings of the paths that it requests side by side, and so in no set order."""
    random_wait: float = 0
    """The most seconds that its client adds to a back-off by chance."""

    @property
    def command(self) -> tuple[str, str]:
        return "python", next(iter(self.sources))


def _own(
    name: str, settings: Mapping[str, str] = {}, files: Mapping[str, str] = {}, **rest: Any
) -> Subject:
    sources = {f"{name}.py": (_AGENTS / f"{name}.py").read_text(), **settings}
    client = {"project/client.py": (_AGENTS / "client.py").read_text()}
    return Subject(name, sources, {**client, **files}, **rest)


def _compat(name: str, share: int, *, is_in_dev: bool = True, **rest: Any) -> Subject:
    entry = ENTRIES[name]
    scripts = entry.client.script, "shop.py"
    return Subject(
        name,
        {script: (project.AGENTS / "clients" / script).read_text() for script in scripts},
        serve=services.providers_and_shop,
        share=share,
        requirements="" if is_in_dev else entry.requirements,
        concurrent=("/orders/status",),
        **rest,
    )


_DOT_ENV = """\
TEAM=hardware
S3_KEY=reports/january.csv
KEEP_DAYS=90
DRY_RUN=false
OWNER=sales
SHOP_API_KEY=sk-shop-fake-0123456789abcdefghij
"""
_SUBJECTS = [
    _own("refunds", share=12),
    _own(
        "backup",
        files={
            f"project/invoices/{n}.txt": f"Invoice {n}\n" for n in ("2022-1", "2023-2", "2024-3")
        },
        made_up=(r"[a-z0-9_]{8}(?=\.part)",),
    ),
    _own("restock", concurrent=("/stock/",), share=8),
    _own("shipping", share=6),
    _own("triage", status=1, made_up=(r'(?<="duration_ms": )\d+\.\d+',)),
    _own(
        "prices",
        files={
            "home/.config/prices.json": '{"items": ["bolt", "nut", "drill"]}',
            "home/.cache/prices/bolt.json": '{"cents": 40}',
        },
    ),
    _own(
        "reports",
        {".env": _DOT_ENV, VARIABLES: "MODEL=gpt-4o\nREPORT_ROWS=3\nREPORT_THEME=dark\n"},
        {"project/sales.csv": "bolt,40\nnut,120\ndrill,8900\nsaw,2300\nrivet,15\n"},
    ),
    _compat("openai", 3, made_up=(r"(?<=You are )\w+(?=, a)",)),
    _compat("anthropic", 3),
    _compat(
        "boto3",
        4,
        made_up=(
            r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}",
            r"\d{8}T\d{6}Z",
            r"\d{8}(?=/us-east-1/)",
            r"(?<=Signature=)[0-9a-f]{64}",
        ),
        random_wait=1,
    ),
    _compat("langgraph", 1),
    _compat("google-genai", 1, is_in_dev=False, random_wait=1),
    _compat("openai-agents", 1, is_in_dev=False, made_up=(r"\w+day, \d\d \w+ \d{4}, \d\d:\d\d",)),
    _compat("pydantic-ai", 1, is_in_dev=False),
]
SUBJECTS = {subject.name: subject for subject in _SUBJECTS}
