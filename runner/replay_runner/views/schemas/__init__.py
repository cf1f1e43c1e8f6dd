"""The JSON Schemas that are shipped. `scripts/generate` writes them."""

from pathlib import Path

NAMES = ("config", "report")


def path_of(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.schema.json")
