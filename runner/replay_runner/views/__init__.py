"""Traces and reports, rendered as JSON and as text."""

from typing import Any

type Document = dict[str, Any]
