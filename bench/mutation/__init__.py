"""Edits agents, and holds each replay's verdict against what the world saw of a bare run."""

from bench.mutation.command import main

__all__ = ["main"]
