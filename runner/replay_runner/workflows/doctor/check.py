"""One line of the doctor's report."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str

    @classmethod
    def of(cls, name: str, problems: list[str], otherwise: str) -> "Check":
        return cls(name, "failed", "; ".join(problems)) if problems else cls(name, "ok", otherwise)
